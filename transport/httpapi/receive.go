package httpapi

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// The defaults of `ferry receive`.
const (
	defaultWait      = 5 * time.Second
	defaultInvisible = 30 * time.Second
)

var errNoRoomToWait = fault.New(apipb.Code_OVERLOADED,
	"there is no message, and this node has too few HTTP connections left to wait for one; try another node, or poll with fewer consumers and a larger count")

type receiveRequest struct {
	GroupPath
	Body struct {
		Topic     string           `json:"topic" example:"orders"`
		Count     *uint32          `json:"count,omitempty" minimum:"1" doc:"The most messages. The default is 1, and a reply holds up to 1000."`
		Wait      duration         `json:"wait,omitzero" doc:"How long to wait for the first message, up to 60s. The default is 5s."`
		Invisible positiveDuration `json:"invisible,omitzero" doc:"How long the messages are hidden from the rest of the group, from 100ms to 12h. The default is 30s."`
		Tag       string           `json:"tag,omitempty" doc:"Only these tags, joined by ||. The group passes over what none of its filters matches."`
		SQL       *string          `json:"sql,omitempty" doc:"In place of tag: an SQL92 condition on the properties."`
		ClientID  string           `json:"client_id,omitempty" doc:"Names this consumer. A broadcast group and lite topics need it."`
		Lite      bool             `json:"lite,omitempty" doc:"Receive from the lite topics that client_id has subscribed to."`
		InOrder   bool             `json:"in_order,omitempty" doc:"The consumer works through a reply in order, and stops at the first failure. It may then get several messages of one message group at once."`
	}
}

type leasedMessage struct {
	views.Received
	Handle string `json:"handle" doc:"Names this delivery to ack, extend, release and reject."`
}

type leasedMessages struct {
	Messages lazyList[leasedMessage] `json:"messages"`
}

type ackRequest struct {
	GroupPath
	Body struct {
		Topic   string   `json:"topic" example:"orders"`
		Handles []string `json:"handles" minItems:"1" maxItems:"1000"`
	}
}

type ackResult struct {
	Handle string `json:"handle"`
	Acked  bool   `json:"acked"`
	Error  *Error `json:"error,omitempty"`
}

type ackResults struct {
	Results []ackResult `json:"results" doc:"One for each handle, in order."`
}

// Lease names a message that a consumer holds.
type Lease struct {
	Topic  string `json:"topic" example:"orders"`
	Handle string `json:"handle"`
}

type extendRequest struct {
	GroupPath
	Body struct {
		Lease
		Invisible positiveDuration `json:"invisible" doc:"How long from now the message stays hidden, up to 12h."`
	}
}

type releaseRequest struct {
	GroupPath
	Body struct {
		Lease
		Delay   duration `json:"delay,omitzero" doc:"How long until it is delivered again, up to 12h. The default is 0s."`
		Suspend bool     `json:"suspend,omitempty" doc:"Do not count this delivery as an attempt."`
	}
}

type rejectRequest struct {
	GroupPath
	Body Lease
}

// done is the reply of a call that has nothing more to say.
type done struct {
	OK bool `json:"ok"`
}

func doneUnless(_ *apipb.Empty, err error) (done, error) { return done{true}, err }

func receiveRoutes(r *router) {
	add(r, route{
		id: "receive", pattern: "POST /v1/groups/{group}/receive", summary: "Lease messages, with a long poll", traffic: true,
		description: "It returns as soon as there is a message, and with none when the wait ends. A message that is not acked comes back. The timeout is added to the wait.",
	}, receive)
	add(r, route{
		id: "ack", pattern: "POST /v1/groups/{group}/ack", summary: "Finish messages", traffic: true,
		description: "Each handle has its own result, so check them. It is safe to repeat.",
	}, ack)
	add(r, route{id: "extend", pattern: "POST /v1/groups/{group}/extend", summary: "Keep a message for longer. Its handle stays valid", traffic: true},
		func(c *call, in *extendRequest) (done, error) {
			return doneUnless(c.admin.ChangeInvisible(c, &apipb.ChangeInvisibleRequest{
				Group: in.Group, Topic: in.Body.Topic, Handle: in.Body.Handle, InvisibleMs: *in.Body.Invisible.value,
			}))
		})
	add(r, route{id: "release", pattern: "POST /v1/groups/{group}/release", summary: "Give a message back", traffic: true},
		func(c *call, in *releaseRequest) (done, error) {
			return doneUnless(c.admin.ChangeInvisible(c, &apipb.ChangeInvisibleRequest{
				Group: in.Group, Topic: in.Body.Topic, Handle: in.Body.Handle, InvisibleMs: in.Body.Delay.or(0), Suspend: in.Body.Suspend, Nack: true,
			}))
		})
	add(r, route{id: "reject", pattern: "POST /v1/groups/{group}/reject", summary: "Move a leased message to the dead letters now", traffic: true},
		func(c *call, in *rejectRequest) (done, error) {
			return doneUnless(c.admin.DeadLetter(c, &apipb.DeadLetterRequest{Group: in.Group, Topic: in.Body.Topic, Handle: in.Body.Handle}))
		})
}

func receive(c *call, in *receiveRequest) (leasedMessages, error) {
	body := &in.Body
	request := &apipb.ReceiveRequest{
		Topic: body.Topic, Group: in.Group, MaxMessages: *cmp.Or(body.Count, new(uint32(1))), TagFilter: body.Tag, SqlFilter: body.SQL, Lite: &body.Lite,
		WaitMs: body.Wait.or(defaultWait.Milliseconds()), InvisibleMs: body.Invisible.or(defaultInvisible.Milliseconds()),
		ClientId: cmp.Or(body.ClientID, "http@"+c.remoteHost()), SharedId: body.ClientID == "",
	}
	switch {
	case body.Tag != "" && body.SQL != nil:
		return leasedMessages{}, badRequest("give tag or sql, not both")
	case body.Lite && request.SharedId:
		return leasedMessages{}, badRequest("subscriptions to lite topics belong to a client; give the client_id that subscribed")
	case body.InOrder:
		request.RunLength = min(request.MaxMessages, limits.Batch)
	}
	mayNotWait := request.WaitMs > 0 && c.server.Crowded()
	if mayNotWait {
		request.WaitMs = 0
	}
	defer c.allow(min(time.Duration(request.WaitMs)*time.Millisecond, limits.LongestPoll) + c.timeout)()
	reply, err := c.admin.Receive(c, request)
	switch {
	case err != nil:
		return leasedMessages{}, err
	case reply.NeedsOwnId:
		return leasedMessages{}, badRequest("group %s is a broadcast group, which keeps a place for each client; give a client_id that only this consumer uses", fault.Quote(in.Group))
	case mayNotWait && len(reply.Deliveries) == 0:
		return leasedMessages{}, errNoRoomToWait
	}
	if len(reply.Deliveries) > 0 {
		c.undelivered = func() { giveBack(c, request, reply.Deliveries) }
	}
	messages, err := lazily(c, reply.Deliveries, itself, func(delivery *apipb.Delivery) leasedMessage {
		return leasedMessage{views.NewReceived(delivery), delivery.Handle}
	})
	// A write to a client that has hung up may well succeed, so it gets an error in place of the messages.
	return leasedMessages{messages}, cmp.Or(err, c.request.Context().Err())
}

// giveBack ends the leases of a reply that reached nobody, at no cost of an attempt. If it fails, they
// run out.
func giveBack(c *call, poll *apipb.ReceiveRequest, deliveries []*apipb.Delivery) {
	const together = 32 // Calls at once share a round of Raft.
	ctx, cancel := context.WithTimeout(context.Background(), defaultTimeout)
	defer cancel()
	for some := range slices.Chunk(deliveries, together) {
		var calls sync.WaitGroup
		for _, delivery := range some {
			calls.Go(func() {
				_, _ = c.admin.ChangeInvisible(ctx, &apipb.ChangeInvisibleRequest{Topic: poll.Topic, Group: poll.Group, Handle: delivery.Handle, Suspend: true})
			})
		}
		calls.Wait()
	}
}

func ack(c *call, in *ackRequest) (ackResults, error) {
	reply, err := c.admin.Ack(c, &apipb.AckRequest{Topic: in.Body.Topic, Group: in.Group, Handles: in.Body.Handles})
	results := make([]ackResult, len(reply.GetResults()))
	for i, result := range reply.GetResults() {
		results[i] = ackResult{Handle: in.Body.Handles[i], Acked: true}
		if refusal := fault.Decode(result); refusal != nil {
			results[i].Acked, results[i].Error = false, newError(refusal)
		}
	}
	return ackResults{results}, err
}
