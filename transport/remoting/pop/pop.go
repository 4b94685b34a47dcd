// Package pop serves POP consumers, which are 5.x push consumers that leave rebalancing to the server.
// A pop is a poll of the whole topic, and its messages are leased as for any other consumer.
// It keeps no state: a lease's handle travels in its message.
package pop

import (
	"context"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/record"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// releaseTimeout bounds the return of messages that did not reach their consumer.
const releaseTimeout = 5 * time.Second

type handlers struct {
	broker *broker.Broker
	// running ends when the node has stopped.
	running context.Context
}

// Register adds the handlers of POP.
func Register(env serve.Env, table serve.Table) {
	h := &handlers{broker: env.Broker, running: env.Context}
	table.Add(serve.Handler{Name: "QueryAssignment", Serve: h.assign}, remoting.QueryAssignment)
	table.Add(serve.Handler{Name: "SetConsumeMode", Serve: setMode}, remoting.SetConsumeMode)
	table.Add(serve.Handler{Name: "PopMessage", Serve: h.pop, Timeout: limits.LongestPoll + 30*time.Second}, remoting.PopMessage)
	table.Add(serve.Handler{Name: "AckMessage", Serve: h.ack}, remoting.AckMessage)
	table.Add(serve.Handler{Name: "BatchAckMessage", Serve: h.ackBatch}, remoting.BatchAckMessage)
	table.Add(serve.Handler{Name: "ChangeInvisibleTime", Serve: h.postpone}, remoting.ChangeInvisibleTime)
}

// source is a topic and a group, by their whole names.
type source struct{ topic, group string }

func sourceOf(call *serve.Call, topic, group string) source {
	return source{call.Namespace.Topic(topic), call.Namespace.Group(group)}
}

func (s source) need() access.Need { return access.Consume().Topic(s.topic).Group(s.group) }

func (s source) isRetryTopic() bool { return strings.HasPrefix(s.topic, remoting.RetryPrefix) }

func (h *handlers) pop(call *serve.Call) (*remoting.Frame, error) {
	from, poll, err := decodePop(call)
	if err != nil {
		return nil, err
	}
	caller, err := call.Admit(from.need())
	if err != nil {
		return nil, err
	}
	poll.User = caller.Name()
	use := clienttable.Polling(poll)
	use.Kind = apipb.ClientKind_CLIENT_KIND_PUSH
	defer call.Conn.Seen().Begin(call.Conn.Caller(), use).End(0)
	found, err := h.broker.Receive(call, poll)
	if err != nil {
		return nil, err
	}
	reply := remoting.NewFrame(remoting.PollingTimeout, nil, "restNum", "0")
	lease := receipt{popMs: time.Now().UnixMilli(), invisibleMs: poll.InvisibleMs}
	if lease.setFields(reply); len(found.Deliveries) == 0 {
		return reply, nil
	}
	// The user's grant or secret may have been revoked while the poll waited.
	if _, err = call.AdmitLocal(from.need()); err == nil {
		reply.Body, err = h.records(call, from, lease, found.Deliveries)
	}
	handles := make([]string, len(found.Deliveries))
	for i, delivery := range found.Deliveries {
		handles[i] = delivery.Handle
	}
	if err != nil {
		h.release(from, handles)
		return nil, err
	}
	if len(reply.Body) > 0 {
		// Without startOffsetInfo, Java replaces each message's POP_CK by one of its own.
		reply.Code = remoting.Success
		reply.Fields.Set("startOffsetInfo", "0 0 0")
	}
	call.OnWritten(func(maybe bool) {
		if !maybe {
			go h.release(from, handles)
		}
	})
	return reply, nil
}

// decodePop ignores queueId and order, since every poll reads the whole topic and keeps each message
// group in order. It also ignores initMode: see assign.
func decodePop(call *serve.Call) (source, *apipb.ReceiveRequest, error) {
	fields := call.Read()
	from := sourceOf(call, fields.Text("topic"), fields.Text("consumerGroup"))
	poll := &apipb.ReceiveRequest{
		Topic: from.topic, Group: from.group, ClientId: call.Conn.Client().ID, Lite: new(false),
		MaxMessages: fields.Uint32("maxMsgNums"), InvisibleMs: fields.Int64("invisibleTime"),
		WaitMs:    min(max(fields.Int64Or("pollTime", 0), 0), limits.LongestPoll.Milliseconds()),
		AttemptId: call.Request.Fields.Get("attemptId"),
	}
	if err := fields.Err(); err != nil {
		return from, nil, err
	}
	if from.isRetryTopic() {
		return from, nil, fault.New(apipb.Code_ILLEGAL_TOPIC, "%s cannot be popped; a failed message comes again from its own topic", fault.Quote(from.topic))
	}
	switch kind, expression := call.Request.Fields.Get("expType"), call.Request.Fields.Get("exp"); kind {
	case "", "TAG":
		poll.TagFilter = expression
	case "SQL92":
		poll.SqlFilter = &expression
	default:
		return from, nil, fault.New(apipb.Code_ILLEGAL_FILTER, "filter type %s is unknown; use TAG or SQL92", fault.Quote(kind))
	}
	return from, poll, nil
}

// records writes the deliveries that are within the consumer's retry limit, and dead-letters the others.
func (h *handlers) records(call *serve.Call, from source, lease receipt, deliveries []*apipb.Delivery) ([]byte, error) {
	limit := limitFor(call, deliveries)
	lease.prefixed = isPrefixed(call.Request.Fields.Get("topic"), call.Request.Fields.Get("consumerGroup"))
	writer, body := record.For(call), make([]byte, 0, record.Size(deliveries))
	for _, delivery := range deliveries {
		if limit.exceededBy(delivery) {
			// If this fails, the lease runs out and the next pop tries again.
			_, _ = h.broker.DeadLetter(call, &apipb.DeadLetterRequest{Topic: from.topic, Group: from.group, Handle: delivery.Handle})
			continue
		}
		lease.offset, lease.handle, lease.last = delivery.Offset, delivery.Handle, limit.reachedBy(delivery)
		message := writer.Message(delivery, remoting.PropertyPopHandle, lease.String())
		limit.protect(&message, time.UnixMilli(lease.popMs))
		var err error
		if body, err = message.Append(body); err != nil {
			return nil, err
		}
	}
	return body, nil
}

// release gives messages back without spending their attempts. If that fails, their leases run out.
func (h *handlers) release(from source, handles []string) {
	ctx, cancel := context.WithTimeout(h.running, releaseTimeout)
	defer cancel()
	for _, handle := range handles {
		_, _ = h.broker.ChangeInvisible(ctx, &apipb.ChangeInvisibleRequest{Topic: from.topic, Group: from.group, Handle: handle, Suspend: true})
	}
}
