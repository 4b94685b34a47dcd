package memory

import (
	"sync/atomic"
	"time"
)

const (
	// A connection with manyRefusals in flight is read only once in each refusalPause.
	manyRefusals = 4
	refusalPause = 20 * time.Millisecond
	// refusingReplies is how many of those refusals may be unwritten replies.
	refusingReplies = 8
	// A connection that writes none of those replies in jamTime is jammed.
	jamTime = 250 * time.Millisecond
)

// refusals is a connection's refused calls. Each goes on buffering its window of bytes
// until its refusal is written, so reads from the connection are throttled meanwhile. But a reply may need a
// window update, which is behind all that the client has sent. So a connection whose
// replies are jammed is read freely, and is refused without replies.
type refusals struct {
	count    atomic.Int32
	relieved chan struct{}
	// replies holds a token for each unwritten refusal.
	replies chan struct{}
	// moved is when a token last came or went.
	moved atomic.Pointer[time.Time]
}

func (r *refusals) init() {
	r.relieved, r.replies = make(chan struct{}, 1), make(chan struct{}, refusingReplies)
	r.noteMove()
}

func (r *refusals) noteMove() { r.moved.Store(new(time.Now())) }

func (r *refusals) isJammed() bool {
	return len(r.replies) > 0 && time.Since(*r.moved.Load()) >= jamTime
}

// pause throttles a read.
func (r *refusals) pause() {
	if r.count.Load() >= manyRefusals && !r.isJammed() {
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

// markRefused notes that the call's request is refused unread. The call then leaves its memory to
// others, since refusals has its own bounds.
func (c *Call) markRefused() {
	if !c.refused && !c.freed {
		c.budget.calls.used.Add(-c.fixed)
		c.refused, c.fixed = true, 0
		c.connection.refusals.count.Add(1)
	}
}

// MayRefuseInReply waits for the call's turn to put its refusal in a reply. If it reports
// false, the refusal must take a form that flow control cannot hold back.
func (c *Call) MayRefuseInReply() bool {
	r := &c.connection.refusals
	for len(r.replies) < refusingReplies || !r.isJammed() {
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
		case <-time.After(jamTime):
		}
	}
	return false
}
