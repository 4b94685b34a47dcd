package client

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	defaultConcurrency = 16
	mostConcurrency    = 10_000
)

// Subscription says what a consumer reads.
type Subscription struct {
	// Each Group gets every message of the Topic, and its consumers share them.
	Topic, Group string
	// Tags or SQL, an SQL92 condition on the properties, selects messages. With neither, all are.
	Tags []string
	SQL  string
	// Concurrency is how many handlers run at once: 16 by default, and at most 10,000. The messages of
	// one message group or lite topic are handled one at a time, in order, whatever it is.
	Concurrency int
	// OnAck, if set, hears of each ack: with nil once it is durable, or with the reason why the message
	// may come again. It must not block.
	OnAck func(id string, err error)
}

// A Handler acks its message by returning nil. After an error or a panic, the message comes again
// when the group's back-off has passed, and after its last attempt it is dead-lettered.
type Handler func(context.Context, *Delivery) error

// Consume calls handle for each message, at least once, until ctx ends or the Client is closed. It then
// waits for the running handlers, whose context has ended too, returns the other messages to the group, and
// returns nil. It outlasts any outage, and fails only if the cluster refuses the subscription.
func (c *Client) Consume(ctx context.Context, subscription Subscription, handle Handler) error {
	consumer, err := newConsumer(c, subscription, newClientID(), false, handle)
	if err != nil {
		return err
	}
	return c.loop(ctx, consumer.run)
}

// Reject is a Handler's error for a message that no retry would help. It goes to the dead-letter queue at once.
func Reject(cause error) error { return rejection{cause} }

type rejection struct{ cause error }

func (r rejection) Error() string { return fmt.Sprint("rejected: ", r.cause) }
func (r rejection) Unwrap() error { return r.cause }

// Postpone is a Handler's error for a message that should come again after a delay, of up to 12 hours.
// That spends no attempt.
func Postpone(delay time.Duration) error {
	return postponement(min(max(delay, 0), limits.LongestInvisible))
}

type postponement time.Duration

func (p postponement) Error() string { return fmt.Sprint("postponed by ", time.Duration(p)) }

func (s Subscription) check() error {
	switch {
	case s.Concurrency < 0 || s.Concurrency > mostConcurrency:
		return invalid("Concurrency is %d; give 1 to %d, or 0 for %d", s.Concurrency, mostConcurrency, defaultConcurrency)
	case len(s.Tags) > 0 && s.SQL != "":
		return invalid("the subscription has both Tags and SQL; test the tag in the SQL, as TAGS = 'paid'")
	}
	return public(cmp.Or(limits.CheckTopic(s.Topic), limits.CheckGroup(s.Group)))
}

func (s Subscription) receiveRequest(clientID string, lite bool) *apipb.ReceiveRequest {
	request := &apipb.ReceiveRequest{
		Topic: s.Topic, Group: s.Group, ClientId: clientID, TagFilter: strings.Join(s.Tags, "||"), Push: true, Lite: &lite, WaitMs: pollWait.Milliseconds(),
	}
	if s.SQL != "" {
		request.SqlFilter = &s.SQL
	}
	return request
}
