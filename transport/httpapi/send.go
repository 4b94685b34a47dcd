package httpapi

import (
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/msgfile"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// newMessage only describes a message to the OpenAPI document. Package msgfile reads it.
type newMessage struct {
	Body         any               `json:"body,omitempty" doc:"A string is stored as its text, and any other value as its JSON."`
	BodyBase64   string            `json:"body_base64,omitempty" doc:"In place of body, for binary data."`
	Tag          string            `json:"tag,omitempty" doc:"A tag that consumers can filter by."`
	Key          string            `json:"key,omitempty" doc:"A key of your own, such as an order's id, to find or cancel the message by."`
	Keys         []string          `json:"keys,omitempty" doc:"Several keys."`
	Properties   map[string]string `json:"properties,omitempty"`
	Delay        duration          `json:"delay,omitzero" doc:"Deliver it this long from now."`
	At           instant           `json:"at,omitzero" doc:"Deliver it at this time."`
	MessageGroup string            `json:"message_group,omitempty" doc:"Messages that share it are delivered in order."`
	LiteTopic    string            `json:"lite_topic,omitempty"`
	Priority     int32             `json:"priority,omitempty" minimum:"0" doc:"From 0 to 9, the highest."`
	ID           string            `json:"id,omitempty" doc:"Inside the dedup window a repeat is stored once, and another message with this id is refused."`
	Replace      bool              `json:"replace,omitempty" doc:"In the same step, cancel the pending timers that have its key."`
	ReplaceKey   string            `json:"replace_key,omitempty" doc:"Which key to replace, if it has several."`
}

type sendRequest struct {
	TopicPath
	Repeatable
	Transaction bool `query:"transaction" doc:"Send half messages, each hidden until its transaction is committed."`
}

func sendRoutes(r *router) {
	add(r, route{
		id: "send", pattern: "POST /v1/topics/{topic}/messages", summary: "Send a message, or a list of them", traffic: true,
		description: "Success means that a majority of the nodes has them on disk. A list is stored whole or not at all, and gets a list of receipts.",
		rawBody:     r.oneOrList(newMessage{}), content: asJSON(r.oneOrList(views.Receipt{})),
	}, send)
}

func send(c *call, in *sendRequest) (any, error) {
	if err := limits.CheckOwnTopic(in.Topic); err != nil {
		return nil, err
	}
	messages, isList, err := msgfile.ParseRequest(c.body)
	if err != nil {
		return nil, err
	}
	key, err := in.key(c)
	if err != nil {
		return nil, err
	}
	request := &apipb.SendRequest{Topic: in.Topic, Messages: messages}
	derived, now := 0, c.server.Now().UnixMilli()
	for i, message := range messages {
		if message.Id == "" {
			// Every use of a key has this first id, so any other request under the key conflicts.
			if derived == 0 && in.IdempotencyKey != "" {
				request.NamedBy = new(uint32(i))
			}
			message.Id = messageID(c.user.Key, key, derived)
			derived++
		}
		message.Transactional, message.BornMs, message.BornHost = in.Transaction, now, c.remoteHost()
	}
	reply, err := c.admin.Send(c, request)
	switch code := fault.CodeOf(err); {
	case code == apipb.Code_ALREADY_EXISTS && strings.Contains(err.Error(), messageID(c.user.Key, key, 0)): // and not a message's own id
		return nil, fault.New(code, "the Idempotency-Key %s came with other messages inside the dedup window, so nothing was stored; give these a key of their own", fault.Quote(key))
	case code == apipb.Code_OUTCOME_UNKNOWN && in.IdempotencyKey == "":
		return nil, fmt.Errorf("%w; it may have been stored, and only a send with an Idempotency-Key or with ids is safe to repeat", err)
	case err != nil:
		return nil, err
	}
	c.hold(reply)
	receipts := views.Each(reply.Receipts, func(receipt *apipb.Receipt) views.Receipt {
		view := views.NewReceipt(in.Topic, receipt)
		if len(reply.Shards) > 1 {
			view.Shard = new(int(receipt.Shard))
		}
		return view
	})
	if isList {
		return receipts, nil
	}
	return receipts[0], nil
}
