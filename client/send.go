package client

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Send returns once a message is stored. Concurrent calls share requests. If ctx ends first, the
// message may still be stored.
func (c *Client) Send(ctx context.Context, topic string, message Message) (Receipt, error) {
	pending, err := c.send(ctx, topic, &message, awaited)
	if err != nil {
		return Receipt{}, err
	}
	return pending.Wait(ctx)
}

// SendAsync copies a message into the client's buffer, and returns. It waits only while that buffer is full,
// and ctx bounds only that wait. The outcome comes from the Pending, and a failure also from the next Flush or Close.
func (c *Client) SendAsync(ctx context.Context, topic string, message Message) (Pending, error) {
	return c.send(ctx, topic, &message, detached)
}

func (c *Client) send(ctx context.Context, topic string, message *Message, how mode) (Pending, error) {
	var wire apipb.Message
	message.fill(&wire, c.producer.ids, time.Now())
	return c.producer.enqueue(ctx, topic, []*apipb.Message{&wire}, how)
}

// SendBatch stores all of the messages or none, and returns their receipts in order. They go to one
// of the topic's shards, so it fails with ErrInvalid if their ordering keys or timers' keys belong on several.
func (c *Client) SendBatch(ctx context.Context, topic string, messages []Message) ([]Receipt, error) {
	if len(messages) > limits.ClientBatch {
		return nil, invalid("the batch has %d messages, and the limit is %d; split it", len(messages), limits.ClientBatch)
	}
	wire, now := make([]*apipb.Message, len(messages)), time.Now()
	for i := range messages {
		wire[i] = &apipb.Message{}
		messages[i].fill(wire[i], c.producer.ids, now)
	}
	pending, err := c.producer.enqueue(ctx, topic, wire, allOrNone)
	if err != nil {
		return nil, err
	}
	if _, err := pending.Wait(ctx); err != nil {
		return nil, err
	}
	return pending.batch.receipts(), nil
}

// Flush waits for the sends that began before it. It fails if any message of SendAsync has failed
// since the last Flush.
func (c *Client) Flush(ctx context.Context) error { return c.producer.flush(ctx) }

// Pending is a message that SendAsync has taken.
type Pending struct {
	batch *batch
	index int
}

// Done is closed once the message is stored or has failed.
func (p Pending) Done() <-chan struct{} { return p.batch.done }

// Wait returns the message's outcome. It may be called again.
func (p Pending) Wait(ctx context.Context) (Receipt, error) {
	if !p.batch.ended() {
		select {
		case <-p.batch.done:
		case <-ctx.Done():
			return Receipt{}, unknownOutcome(ctx.Err())
		}
	}
	outcome := &p.batch.messages[p.index]
	if outcome.err != nil {
		return Receipt{}, outcome.err
	}
	return receiptOf(outcome.receipt, outcome.shards), nil
}
