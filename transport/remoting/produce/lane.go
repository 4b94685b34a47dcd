package produce

import (
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// gatherBytes ends a proposal, unless its first send is larger by itself. It is the size of a log entry.
	gatherBytes = 1 << 20
	// messageOverhead keeps a proposal within limits.ClientBatch messages too.
	messageOverhead = gatherBytes/limits.ClientBatch + 1
	// A lane lingers only with busySends open, so light traffic is never delayed. It then waits
	// for at most a lingerShare of the time that its last proposal took, and at most longestLinger.
	busySends     = 16
	lingerShare   = 3
	longestLinger = 10 * time.Millisecond
)

// lanes has a connection's sends that wait. A lane is there while a goroutine serves it.
// The connection bounds how many sends are open.
type lanes struct {
	mu    sync.Mutex
	byKey map[laneKey]*lane
}

// laneKey is a whole topic, or one of its shards.
type laneKey struct {
	topic  string
	place  int
	spread bool
}

type lane struct {
	waiting []*send
	bytes   int
	// gathered is set while the lane lingers or is stalled, and is closed once awaited sends wait.
	gathered chan struct{}
	awaited  int
	// stalled is set from a failure to store oneway sends until the next try.
	stalled bool
}

func (l *lane) add(next *send) {
	l.waiting, l.bytes = append(l.waiting, next), l.bytes+next.bytes
	if l.gathered != nil && (len(l.waiting) >= l.awaited || l.bytes >= gatherBytes) {
		close(l.gathered)
		l.gathered = nil
	}
}

func (l *lanes) add(to store, next *send) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addLocked(to, next)
}

func (l *lanes) addLocked(to store, next *send) {
	key := laneKey{topic: next.topic}
	if l.byKey[key] == nil { // No send may overtake those that came before the topic's shards were known.
		key.place, key.spread = to.PlaceOfClassic(next.topic, next.messages)
	}
	if l.byKey[key] == nil {
		if l.byKey == nil {
			l.byKey = make(map[laneKey]*lane)
		}
		key.topic = strings.Clone(key.topic)
		l.byKey[key] = new(lane)
		go l.serve(to, key)
	}
	l.byKey[key].add(next)
}

// spread deals a whole topic's lane out to its shards' lanes, if it has turned out to have several.
func (l *lanes) spread(to store, key laneKey) (done bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting := l.byKey[key].waiting
	if key.spread || len(waiting) == 0 {
		return false
	} else if _, spread := to.PlaceOfClassic(key.topic, waiting[0].messages); !spread {
		return false
	}
	delete(l.byKey, key)
	for _, next := range waiting {
		l.addLocked(to, next)
	}
	return true
}

func (l *lanes) serve(to store, key laneKey) {
	for {
		runtime.Gosched() // Let the frames that have been read join this proposal.
		sends := l.take(key)
		if sends == nil {
			return
		}
		began, answered := time.Now(), len(sends)
		if sends[0].call.Request.IsOneway() {
			answered = 0
		}
		if stalled, cause := proposeSafely(to, sends); cause != nil {
			l.stall(to, key, stalled, cause)
		}
		if l.spread(to, key) {
			return
		}
		l.linger(key, answered, time.Since(began))
	}
}

// linger waits briefly for the sends that follow those just answered. A busy client sends one for
// each answer. Without the wait they would just miss the next proposal, so half of the client's
// sends would always stand in the lane, and entries would be half as large.
func (l *lanes) linger(key laneKey, answered int, took time.Duration) {
	l.mu.Lock()
	lane := l.byKey[key]
	if lane.awaited = len(lane.waiting) + answered; answered == 0 || lane.awaited < busySends || lane.bytes >= gatherBytes {
		l.mu.Unlock()
		return
	}
	gathered := make(chan struct{})
	lane.gathered = gathered
	l.mu.Unlock()
	select {
	case <-gathered:
	case <-time.After(min(took/lingerShare, longestLinger)):
	}
}

// take removes the sends of one proposal, or else the lane.
func (l *lanes) take(key laneKey) []*send {
	l.mu.Lock()
	defer l.mu.Unlock()
	lane := l.byKey[key]
	if len(lane.waiting) == 0 {
		delete(l.byKey, key)
		return nil
	}
	first, count, bytes := lane.waiting[0], 0, 0
	for _, next := range lane.waiting {
		if count > 0 && (bytes+next.bytes > gatherBytes || !first.goesWith(next)) {
			break
		}
		count, bytes = count+1, bytes+next.bytes
	}
	taken := slices.Clone(lane.waiting[:count])
	lane.waiting, lane.bytes, lane.gathered, lane.stalled = slices.Delete(lane.waiting, 0, count), lane.bytes-bytes, nil, false
	return taken
}

// weigh returns what messages count towards gatherBytes.
func weigh(messages []*apipb.Message) (bytes int) {
	for _, message := range messages {
		bytes += message.SizeVT() + messageOverhead
	}
	return bytes
}

// goesWith keeps oneway sends apart, since they outlive their connection and wait longer for a leader.
func (s *send) goesWith(other *send) bool {
	return s.sender == other.sender && s.call.Request.IsOneway() == other.call.Request.IsOneway()
}
