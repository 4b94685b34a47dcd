// Package deadline works out when a call must stop waiting, so that its caller gets an
// answer and not a bare timeout.
package deadline

import (
	"context"
	"time"
)

const (
	// DefaultTimeout bounds a call that has no deadline. It outlasts any long poll.
	DefaultTimeout = 90 * time.Second
	// ReplyMargin is the time that a reply needs to reach its caller.
	ReplyMargin = 100 * time.Millisecond
	// PollMargin ends a long poll early, because some clients set their deadline to the
	// poll time itself.
	PollMargin = time.Second
)

// Before returns the time that is a margin before the context's deadline, or half-way
// to the deadline if that is later.
func Before(ctx context.Context, margin time.Duration) time.Time {
	end, has := ctx.Deadline()
	if !has {
		return time.Now().Add(DefaultTimeout)
	}
	return end.Add(-min(margin, time.Until(end)/2))
}
