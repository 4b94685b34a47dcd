package produce

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
)

// Nobody repeats a oneway send. So one that its shard cannot take waits for as long as it would in a cluster
// that is not split. It may not fill its connection, though, which carries the calls for other shards too.
// Before it would be lost it goes to another shard. That comes last, because a selector may have chosen its queue.

const (
	// A connection's stalled lanes keep at most half of the calls that it may have open.
	stalledSends = 512
	stalledBytes = 4 << 20
	// divertMargin is the time that a send has left when it goes to another shard.
	divertMargin = 10 * time.Second
	// A stalled lane tries again after stallPause, or once stallStep more sends have come.
	stallPause = 100 * time.Millisecond
	stallStep  = 64
)

// stall puts oneway sends that a shard has failed to take back at the head of their lane, and waits for the next try.
func (l *lanes) stall(to store, key laneKey, sends []*send, cause error) {
	grown := make(chan struct{})
	l.mu.Lock()
	own := l.byKey[key]
	waiting := slices.Concat(sends, own.waiting)
	*own = lane{stalled: true}
	count, bytes := len(waiting), 0
	for _, s := range waiting {
		bytes += s.bytes
	}
	for _, other := range l.byKey {
		if other.stalled {
			count, bytes = count+len(other.waiting), bytes+other.bytes
		}
	}
	for _, s := range waiting {
		end, _ := s.call.Deadline()
		oneway, lost := s.call.Request.IsOneway(), count > stalledSends || bytes > stalledBytes || s.call.Err() != nil
		switch {
		case oneway && !s.diverted && (lost || time.Until(end) < divertMargin) && to.Divert(s.topic, s.messages):
			s.diverted = true
			l.addLocked(to, s)
		case oneway && !lost:
			own.add(s)
			continue
		default: // A send that awaits an answer may not overtake the others, and its client can try elsewhere.
			s.call.Finish(nil, fault.HideHolder(cause, s.caller.SeesHolder))
		}
		count, bytes = count-1, bytes-s.bytes
	}
	own.gathered, own.awaited = grown, len(own.waiting)+stallStep
	l.mu.Unlock()
	select {
	case <-grown:
	case <-time.After(stallPause):
	}
}
