package memory

import (
	"sync/atomic"
	"time"
)

const (
	// A connection with manyRefusals in flight is read at most once per refusalPause.
	manyRefusals = 4
	refusalPause = 20 * time.Millisecond
	// refusingReplies bounds a connection's unwritten refusal replies.
	refusingReplies = 8
	// A connection that writes none of those replies within stallTime is stalled.
	stallTime = 250 * time.Millisecond
)

// refusals tracks a connection's refused calls. Each call keeps buffering up to its
// flow-control window until the refusal is written, so reads from the connection are
// throttled meanwhile. But writing a reply may need a window update that is queued behind
// the client's data. So a stalled connection is read at full speed, and its calls are
// refused without a reply message.
type refusals struct {
	count    atomic.Int32
	relieved chan struct{}
	// replies holds a token for each unwritten refusal.
	replies chan struct{}
	// moved is when a token was last added or removed.
	moved atomic.Pointer[time.Time]
}

func (r *refusals) init() {
	r.relieved, r.replies = make(chan struct{}, 1), make(chan struct{}, refusingReplies)
	r.noteMove()
}

func (r *refusals) noteMove() { r.moved.Store(new(time.Now())) }

func (r *refusals) isStalled() bool {
	return len(r.replies) > 0 && time.Since(*r.moved.Load()) >= stallTime
}

// pause throttles a read.
func (r *refusals) pause() {
	if r.count.Load() >= manyRefusals && !r.isStalled() {
		select {
		case <-r.relieved:
		case <-time.After(refusalPause):
		}
	}
}

func (r *refusals) end(replied bool) {
	if replied {
		r.noteMove()
		<-r.replies
	}
	if r.count.Add(-1) < manyRefusals {
		select {
		case r.relieved <- struct{}{}:
		default:
		}
	}
}

// markRefused records that the request is refused unread, and releases the call's fixed
// cost, since refusals has its own bounds.
func (c *Call) markRefused() {
	if !c.refused && !c.freed {
		c.budget.calls.used.Add(-c.fixed)
		c.refused, c.fixed = true, 0
		c.connection.refusals.count.Add(1)
	}
}

// MayRefuseInReply waits for a slot to send the refusal as a reply message. If it reports
// false, send a gRPC status instead, which flow control cannot block.
func (c *Call) MayRefuseInReply() bool {
	r := &c.connection.refusals
	for len(r.replies) < refusingReplies || !r.isStalled() {
		select {
		case r.replies <- struct{}{}:
			r.noteMove()
			c.mu.Lock()
			defer c.mu.Unlock()
			c.repliesRefusal = true
			c.markRefused()
			return true
		case <-c.Done():
			return false
		case <-time.After(stallTime):
		}
	}
	return false
}
