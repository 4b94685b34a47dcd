package produce

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// A replier copies REPLY_TO_CLIENT from the request. So on a secured cluster a send extends it to
//
//	CLIENT as USER to TOPIC
//
// A reply then comes only from a consumer of that topic, and goes only to that user's client, which
// must be a sender of the topic. No node has to remember the request.
func addressOf(clientID, user, topic string) string { return clientID + " as " + user + " to " + topic }

// cutAddress undoes addressOf. Only the client id can hold spaces.
func cutAddress(address string) (clientID, user, topic string, extended bool) {
	words := strings.Split(address, " ")
	n := len(words)
	if n < 5 || words[n-4] != "as" || words[n-2] != "to" {
		return address, "", "", false
	}
	return strings.Join(words[:n-4], " "), words[n-3], words[n-1], true
}

// awaitReply prepares the way back for a message that is a request.
func awaitReply(call *serve.Call, header header, request *apipb.Message) {
	clientID, _, _, extended := cutAddress(request.Properties[remoting.PropertyReplyTo])
	// A consumer that passes a request on is not its requester.
	if extended || header.properties.Get(remoting.PropertyCluster) != "" {
		return
	}
	if from := producerOf(call.Conn); len(clientID) <= limits.ClientIDBytes && !isRequester(call.Conn, clientID) {
		from.requester.Store(new(strings.Clone(clientID)))
	}
	if call.Conn.Secured() {
		request.Properties[remoting.PropertyReplyTo] = addressOf(clientID, call.Conn.User(), header.topic)
	}
}

// isRequester believes a connection's requests until it has sent a heartbeat, which may take 30 s.
func isRequester(conn *serve.Conn, clientID string) bool {
	if known := conn.Client().ID; known != "" {
		return known == clientID
	}
	claimed := producerOf(conn).requester.Load()
	return claimed != nil && *claimed == clientID
}

// reply hands a reply to its requester, and stores nothing.
func (h *handlers) reply(call *serve.Call) (*remoting.Frame, error) {
	header, err := readHeader(call)
	if err != nil {
		return nil, err
	}
	if size := len(header.properties); size > remoting.PropertiesBytes {
		return nil, fault.New(apipb.Code_PROPERTIES_TOO_LARGE, "the properties have %d bytes, and the limit is %d; move some into the body", size, remoting.PropertiesBytes)
	}
	properties := header.properties.Map()
	clientID, user, topic, _ := cutAddress(properties[remoting.PropertyReplyTo])
	if clientID == "" {
		return nil, fault.New(apipb.Code_ILLEGAL_PROPERTY, "the reply has no property %s; make it from the request, with createReplyMessage", remoting.PropertyReplyTo)
	}
	if _, err := call.AdmitLocal(access.Consume().Topic(topic)); err != nil {
		return nil, err
	}
	body, err := h.replyBody(call, header.sysFlag)
	if err != nil {
		return nil, err
	}
	now, host := strconv.FormatInt(time.Now().UnixMilli(), 10), call.Conn.Host()
	properties[remoting.PropertyReplyTo], properties["PUSH_REPLY_TIME"] = clientID, now
	err = h.broker.PushReply(call, &forwardpb.Reply{ClientId: clientID, User: user, Topic: topic, Body: body, Fields: map[string]string{
		"producerGroup": cmp.Or(header.group, "DEFAULT_PRODUCER"), "topic": serve.ReplyTopic, "defaultTopic": remoting.DefaultTopic, "defaultTopicQueueNums": "4",
		"queueId": strconv.Itoa(int(max(header.queue, 0))), "sysFlag": "0", "flag": strconv.Itoa(int(header.flag)), "reconsumeTimes": "0",
		"properties": string(remoting.PropertiesOf(properties)), "bornHost": call.Conn.RemoteAddr().String(), "bornTimestamp": strconv.FormatInt(header.bornMs, 10),
		"storeHost": host.String(), "storeTimestamp": now,
	}})
	return stored(remoting.OffsetID(host, noOffset), max(header.queue, 0), 0), err
}

// replyBody inflates, since a requester may lack the replier's codec.
func (h *handlers) replyBody(call *serve.Call, flags remoting.SysFlag) ([]byte, error) {
	body, err := h.inflater.inflate(call, flags)
	// Go makes empty replies, and marks a long one as compressed though it is not.
	if code := fault.CodeOf(err); code == apipb.Code_BODY_EMPTY {
		return nil, nil
	} else if code == apipb.Code_BAD_REQUEST {
		body, err = call.Request.Body, nil
	}
	if len(body) > limits.BodyBytes {
		return nil, fault.New(apipb.Code_BODY_TOO_LARGE, "the body has %d bytes, and the limit is %d; store it elsewhere and send a reference", len(body), limits.BodyBytes)
	}
	return body, err
}
