package produce

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/record"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// pushTimeout bounds the wait for a requester to confirm a reply. Another node waits 1 s for this one.
const pushTimeout = 750 * time.Millisecond

// Producers implements broker.ClassicProducers.
type Producers struct{ Conns *serve.Registry }

// is also knows a client by its address, which names the sender of a transaction until its first heartbeat.
func is(conn *serve.Conn, clientID string) bool {
	return clientID != "" && (conn.Client().ID == clientID || producerOf(conn).address == clientID)
}

// InGroup implements broker.ClassicProducers.
func (p Producers) InGroup(group, clientID string) (anyMember, thatClient bool) {
	members := p.Conns.OfProducers(group)
	return len(members) > 0, slices.ContainsFunc(members, func(conn *serve.Conn) bool { return is(conn, clientID) })
}

// Check implements broker.ClassicProducers.
func (p Producers) Check(ctx context.Context, group, clientID string, check *apipb.Notice) bool {
	half, members := check.Half, p.Conns.OfProducers(group)
	if len(members) == 0 || !members[0].UsersAreCurrent(ctx) {
		return false
	}
	// Any user can name any producer group, and a check holds the whole message.
	members = slices.DeleteFunc(members, func(conn *serve.Conn) bool { return !conn.May(access.Send().Topic(half.Topic)) })
	if len(members) == 0 {
		return false
	}
	// The members take turns in the same order on every node, so one that has no checker blocks nothing.
	slices.SortStableFunc(members, func(a, b *serve.Conn) int { return cmp.Compare(a.Client().ID, b.Client().ID) })
	first := slices.IndexFunc(members, func(conn *serve.Conn) bool { return is(conn, clientID) })
	if first < 0 {
		first = int(half.Attempt) % len(members)
	}
	for _, conn := range slices.Concat(members[first:], members[:first]) {
		request, err := checkRequest(conn, group, check)
		if err == nil {
			err = conn.Oneway(ctx, request)
		}
		if err == nil || ctx.Err() != nil {
			return err == nil
		}
	}
	return false
}

func checkRequest(conn *serve.Conn, group string, check *apipb.Notice) (*remoting.Frame, error) {
	half, writer := check.Half, record.ForConn(conn)
	writer.SysFlag = remoting.TransactionHalf
	group, _ = writer.Namespace.ShownGroup(group)
	// Java echoes the id in the header, and Go 2.1.2 the one in the message.
	id := transactionID(check.TransactionId, half.Topic, conn)
	message := writer.Message(half, remoting.PropertyTransaction, "true", remoting.PropertyProducerGroup, group,
		remoting.PropertyTransactionID, id, remoting.PropertyCheckTimes, strconv.Itoa(int(half.Attempt)))
	message.ReconsumeTimes, message.QueueOffset, message.PhysicalOffset = 0, noOffset, noOffset
	body, err := message.Append(nil)
	return remoting.NewFrame(remoting.CheckTransaction, body,
		"transactionId", id, "msgId", half.Message.GetId(), "offsetMsgId", message.OffsetID(),
		"topic", message.Topic, "bname", serve.BrokerName, "commitLogOffset", "-1", "tranStateTableOffset", "-1"), err
}

// PushReply implements broker.ClassicProducers.
func (p Producers) PushReply(ctx context.Context, reply *forwardpb.Reply) bool {
	ctx, cancel := context.WithTimeout(ctx, pushTimeout)
	defer cancel()
	request := remoting.NewFrame(remoting.PushReply, reply.Body)
	for _, name := range slices.Sorted(maps.Keys(reply.Fields)) {
		request.Fields.Set(name, reply.Fields[name])
	}
	for _, conn := range p.Conns.Where(func(conn *serve.Conn) bool { return isRequester(conn, reply.ClientId) }) {
		// Any user can claim any client id.
		if conn.Secured() && (conn.User() != reply.User || !conn.UsersAreCurrent(ctx) || !conn.May(access.Send().Topic(reply.Topic))) {
			continue
		}
		// A requester that is slow to confirm has the reply, and must not get it again.
		if answer, err := conn.Call(ctx, request); err == nil && answer.Code == remoting.Success || errors.Is(err, context.DeadlineExceeded) {
			return true
		}
	}
	return false
}
