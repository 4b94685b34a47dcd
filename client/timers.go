package client

import (
	"context"
	"iter"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Timer is a message that waits for its due time.
type Timer struct {
	ID, Handle string
	Due        time.Time
	Tag        string
	Keys       []string
}

// Cancel takes a Receipt's or a Timer's Handle. Once it succeeds, the timer never fires. It fails
// with ErrNotPending if the timer has fired.
func (c *Client) Cancel(ctx context.Context, topic, handle string) error {
	_, err := c.cancel(ctx, topic, handle)
	return err
}

// CancelKey cancels every pending timer that has a key, and returns their number. It fails with
// ErrNotPending if there is none.
func (c *Client) CancelKey(ctx context.Context, topic, key string) (int, error) {
	return c.cancel(ctx, topic, "key:"+key)
}

func (c *Client) cancel(ctx context.Context, topic, handle string) (int, error) {
	response, err := c.api.CancelTimers(ctx, &apipb.CancelRequest{Topic: topic, Handles: []string{handle}})
	if err != nil {
		return 0, public(err)
	}
	return int(response.Results[0].Count), public(fault.Decode(response.Results[0].Fault))
}

// Reschedule gives a pending timer a new due time. Its handle stays valid.
func (c *Client) Reschedule(ctx context.Context, topic, handle string, due time.Time) error {
	_, err := c.api.RescheduleTimer(ctx, &apipb.RescheduleRequest{Topic: topic, Handle: handle, DueMs: new(unixMilliUp(due))})
	return public(err)
}

// RescheduleKey gives every pending timer that has a key a new due time, and returns their number.
// It fails with ErrNotPending if there is none.
func (c *Client) RescheduleKey(ctx context.Context, topic, key string, due time.Time) (int, error) {
	moved, err := c.api.RescheduleTimer(ctx, &apipb.RescheduleRequest{Topic: topic, Handle: "key:" + key, DueMs: new(unixMilliUp(due))})
	return int(moved.GetMoved()), public(err)
}

// Timers lists a topic's pending timers by due time or, given a key, those that have it.
func (c *Client) Timers(ctx context.Context, topic, key string) iter.Seq2[Timer, error] {
	return paged(func(page string) ([]*apipb.Timer, string, error) {
		list, err := c.api.ListTimers(ctx, &apipb.TimersRequest{Topic: topic, Key: key, Page: page})
		return list.GetTimers(), list.GetNextPage(), err
	}, func(t *apipb.Timer) Timer {
		return Timer{ID: t.MessageId, Handle: t.Handle, Due: time.UnixMilli(t.DueMs), Tag: t.Tag, Keys: t.Keys}
	})
}
