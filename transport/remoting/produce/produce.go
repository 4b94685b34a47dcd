// Package produce serves classic producers: sends of every kind, recall, transactions and request-reply.
//
// A connection's sends are checked one by one, in arrival order, and then wait in the lane of their
// topic. A lane has one proposal in flight, and gathers all that waits into the next. So a topic gets
// a connection's sends in order, and a slow topic delays no other. A busy lane lingers between proposals.
// A topic of several shards has a lane for each, so that one which is down delays no other.
//
// Everything here is safe for concurrent use.
package produce

import (
	"strings"
	"sync/atomic"

	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// Register adds the producers' handlers.
func Register(calls *broker.Broker, table serve.Table) {
	h := &handlers{broker: calls, inflater: newInflater()}
	table.Add(serve.Handler{Name: "SendMessage", Serve: h.send, Order: serve.Sequential}, remoting.SendMessage, remoting.SendMessageV2, remoting.SendBatch)
	table.Add(serve.Handler{Name: "RecallMessage", Serve: h.recall}, remoting.RecallMessage)
	table.Add(serve.Handler{Name: "EndTransaction", Serve: h.endTransaction}, remoting.EndTransaction)
	table.Add(serve.Handler{Name: "SendReply", Serve: h.reply}, remoting.SendReply, remoting.SendReplyV2)
}

type handlers struct {
	broker   *broker.Broker
	inflater inflater
}

// producer is what this package keeps for a connection.
type producer struct {
	address string
	lanes   lanes
	// requester is the client id in the latest request that wants a reply.
	requester atomic.Pointer[string]
}

func producerOf(conn *serve.Conn) *producer {
	return serve.StateOf(conn, func() *producer { return &producer{address: conn.RemoteAddr().String()} })
}

func (h *handlers) send(call *serve.Call) (*remoting.Frame, error) {
	header, err := readHeader(call)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(header.topic, remoting.RetryPrefix) {
		go func() {
			defer call.Recover()
			call.Finish(h.sendToRetry(call, header))
		}()
		return nil, serve.ErrDeferred
	}
	from := producerOf(call.Conn)
	next, err := h.prepare(call, header, from)
	if err != nil {
		return nil, err
	}
	from.lanes.add(h.broker, next)
	return nil, serve.ErrDeferred
}

// prepare makes every check that needs no leader, so that a bad send seldom joins others.
func (h *handlers) prepare(call *serve.Call, header header, from *producer) (*send, error) {
	messages, group, err := readMessages(header, call.Request.Body, from.address)
	if err != nil {
		return nil, err
	}
	next := &send{call: call, topic: header.topic, messages: messages, queue: header.queue, batch: header.batch}
	if next.caller, err = admit(call, header.topic, messages); err != nil {
		return nil, err
	}
	call.Conn.Seen().Note(call.Conn.Caller(), clienttable.Sending(header.topic))
	if !header.batch {
		first := messages[0]
		if first.Body, err = h.inflater.inflate(call, header.sysFlag); err != nil {
			return nil, err
		}
		if first.Transactional {
			if next.sender, err = joinGroup(call, group, from); err != nil {
				return nil, err
			}
		}
		if first.Properties[remoting.PropertyReplyTo] != "" {
			awaitReply(call, header, first)
		}
	}
	next.bytes = weigh(messages)
	return next, limits.CheckSend(&apipb.SendRequest{Topic: header.topic, Messages: messages, ClientId: next.sender})
}

// admit lets any user that sends or consumes write traces, which Spring Cloud Stream does by default.
// Traces are plain messages, so the topic's --max-bytes bounds them.
func admit(call *serve.Call, topic string, messages []*apipb.Message) (access.Caller, error) {
	if topic == limits.TraceTopic && len(messages) == 1 && limits.TypeOf(messages[0]) == apipb.TopicType_TOPIC_TYPE_NORMAL {
		if caller, err := call.Admit(access.AnyUser); err != nil || caller.May(access.Send()) || caller.May(access.Consume()) {
			return caller, err
		}
	}
	return call.Admit(access.Send().Topic(topic))
}
