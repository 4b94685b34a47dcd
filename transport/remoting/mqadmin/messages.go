package mqadmin

import (
	"context"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/queuemap"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/record"
	"github.com/ferrymq/ferry/transport/remoting/route"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// searchTime is when a search that has found something stops reading. Clients wait 15 s or more.
const searchTime = 10 * time.Second

// searchPage is the fewest messages that a search asks for at once, since it may pass over some.
const searchPage = 64

// messageCalls looks messages up.
type messageCalls struct {
	broker *broker.Broker
	host   serve.Host
	routes *route.Router
}

// search is a look-up by key or by unique key.
type search struct {
	find         *apipb.FindRequest
	fromMs, toMs int64
	most         int
	// after is the offset of the last message of the page before, in decimal, or empty.
	after string
}

func (c messageCalls) query(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	wanted := search{
		find:   &apipb.FindRequest{Topic: call.Namespace.Topic(fields.Text("topic")), Key: fields.Text("key")},
		fromMs: fields.Int64("beginTimestamp"), toMs: fields.Int64("endTimestamp"), most: int(min(fields.Uint32("maxNum"), limits.Batch)),
	}
	if _, err := admit(call, &fields, access.Consume().Topic(wanted.find.Topic)); err != nil {
		return nil, err
	}
	switch index := call.Request.Fields.Get("indexType"); {
	case fields.Bool("_UNIQUE_KEY_QUERY") || index == "U":
		wanted.find.MessageId, wanted.find.Key = wanted.find.Key, ""
	case index != "" && index != "K":
		return nil, unsupported("Ferry finds messages by key or by unique key, and has no index of type %s", fault.Quote(index))
	}
	lastKey := call.Request.Fields.Get("lastKey") // time@topic@type@key@id@offset
	wanted.after = lastKey[strings.LastIndexByte(lastKey, '@')+1:]
	brokers, distinct := c.routes.Brokers(call, call.Conn)
	if distinct > 1 && !c.isAt(brokers[0].Addresses[0], call.Conn) || !isFirstCopy(call, wanted, brokers) {
		return remoting.NewFrame(remoting.QueryNotFound, nil), nil
	}
	offsets, err := c.offsetsOf(call, wanted)
	if err != nil || len(offsets) == 0 {
		return remoting.NewFrame(remoting.QueryNotFound, nil), err
	}
	body, err := c.read(call, wanted.find.Topic, offsets, brokers)
	if err != nil {
		return nil, err
	}
	return serve.Reply(body, "indexLastUpdateTimestamp", strconv.FormatInt(time.Now().UnixMilli(), 10), "indexLastUpdatePhyoffset", "0"), nil
}

// isAt reports whether an address in a route is this node's.
func (c messageCalls) isAt(address string, conn *serve.Conn) bool {
	return address == c.host.Identity().GetMember().GetAddress() || address == conn.LocalAddr().String()
}

// offsetsOf returns the newest matches. As in RocketMQ, a message that waits for its timer or its
// transaction is in no queue yet, and is not found.
func (c messageCalls) offsetsOf(ctx context.Context, wanted search) (offsets []uint64, _ error) {
	wanted.find.Limit = uint32(max(wanted.most, searchPage))
	for end := time.Now().Add(searchTime); ; {
		page, err := c.broker.FindMessages(ctx, wanted.find)
		if err != nil {
			return nil, err
		}
		for _, found := range page.Found {
			switch at, offset := found.Delivery.VisibleMs, queuemap.PhysicalOffset(found.Delivery.Shard, found.GetTopicOffset()); {
			case found.State != apipb.MessageState_MESSAGE_STATE_VISIBLE || found.Delivery.Topic != wanted.find.Topic:
			case wanted.after == strconv.FormatUint(offset, 10):
				wanted.after = ""
			case wanted.after == "" && at >= wanted.fromMs && at <= wanted.toMs:
				offsets = append(offsets, offset)
			}
		}
		if wanted.find.Page = page.NextPage; page.NextPage == "" || len(offsets) >= wanted.most || len(offsets) > 0 && time.Now().After(end) {
			return offsets[:min(len(offsets), wanted.most)], nil
		}
	}
}

// view reads the message that an offset id names.
func (c messageCalls) view(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	if !fields.Has("topic") {
		return nil, unsupported("an offset id names a message only within its topic, which this client does not send; look it up by its unique key, or use a 5.x client")
	}
	if fields.Int64Or("offset", 0) == -1 {
		return nil, fault.New(apipb.Code_NOT_FOUND, "a delayed or transactional message has no offset when it is sent; look it up by its unique key")
	}
	topic, offset := call.Namespace.Topic(fields.Text("topic")), fields.Uint64("offset")
	if _, err := admit(call, &fields, access.Consume().Topic(topic)); err != nil {
		return nil, err
	}
	brokers, _ := c.routes.Brokers(call, call.Conn)
	body, err := c.read(call, topic, []uint64{offset}, brokers)
	if err == nil && len(body) == 0 {
		err = fault.New(apipb.Code_NOT_FOUND, "topic %s has no message at offset %d; it may have expired, or be in another topic", fault.Quote(topic), offset)
	}
	return serve.Reply(body), err
}

// read returns the records of those offsets that a topic holds, as far as a reply has room.
func (c messageCalls) read(call *serve.Call, topic string, offsets []uint64, brokers []remoting.Broker) ([]byte, error) {
	found, err := c.broker.ReadMessages(call, &forwardpb.ReadRequest{Topic: topic, TopicOffsets: offsets})
	if err != nil {
		return nil, err
	}
	// Tools say that a group has consumed a message only if its store host is its queue's broker.
	writer := record.For(call)
	if host, err := netip.ParseAddrPort(brokers[0].Addresses[0]); err == nil {
		writer.StoreHost = host
	}
	for _, delivery := range found.Deliveries {
		delivery.Attempt = 0 // A dead letter then shows the attempts that it had.
	}
	return writer.Body(found.Deliveries...)
}
