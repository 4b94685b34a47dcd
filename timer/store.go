package timer

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/fsm/activity"
	"github.com/ferrymq/ferry/fsm/kv"
)

// rangeDeleteFrom is the count from which one range deletion is cheaper than deleting each
// key. Each range tombstone makes later reads a little slower.
const rangeDeleteFrom = 512

// Config is what a Store needs.
type Config struct {
	KV     *kv.Store
	Logger hclog.Logger
	// Activity may be nil.
	Activity *activity.Log
	// wheelTimers is about how many timers the wheel holds, 131,072 if zero.
	wheelTimers int
	// chunkTimers replaces the constant, unless it is zero.
	chunkTimers uint64
}

// Store holds the pending timers of every topic.
type Store struct {
	kv       *kv.Store
	logger   hclog.Logger
	activity *activity.Log
	lanes    map[uint64]*lane
	changed  map[*lane]struct{}
	pending  uint64
	eras     []era
	cancels  CancelLog
	stale    staleLists
	level    uint32
	// floors has, for some keys, a position below which they have no row. Otherwise
	// a key that is cancelled or replaced again and again would pass all its tombstones each time.
	floors map[topicKey]uint64
	wheel  wheel
	// oversized has the lanes that may have a chunk to split.
	oversized   map[*lane]struct{}
	chunkTimers uint64
}

// Lane sums up one topic's pending timers.
type Lane struct {
	Pending, Bytes uint64
	// Held says that Hold paused the lane, and not an operator.
	Paused, Held bool
}

type lane struct {
	Lane
	topic uint64
	// first is the earliest pending timer. Fire starts there, so it never passes its own
	// tombstones.
	first dueKey
	gaps  gaps
	// chunkRows is how many rows the chunks took at the last Flush.
	chunks    chunks
	chunkRows int
	near
}

// New returns an empty store. Load fills it.
func New(config Config) *Store {
	s := &Store{
		kv: config.KV, logger: config.Logger, cancels: CancelLog{kv: config.KV}, activity: config.Activity,
		lanes: make(map[uint64]*lane), changed: make(map[*lane]struct{}), floors: make(map[topicKey]uint64),
		oversized: make(map[*lane]struct{}), chunkTimers: cmp.Or(config.chunkTimers, chunkTimers),
	}
	s.wheel.init(cmp.Or(config.wheelTimers, 128<<10))
	return s
}

// Load reads the replicated state that the last Flush left in the KV store. It leaves the
// wheel to Correct.
func (s *Store) Load() {
	for _, l := range s.lanes {
		l.Lane, l.first, l.gaps, l.chunks, l.chunkRows = Lane{}, endOfTime, nil, nil, 0
	}
	s.pending = 0
	clear(s.floors)
	clear(s.changed)
	s.kv.ScanPrefix(kv.TableTimerLanes.Key(), func(key kv.Key, value []byte) bool {
		topic, _ := key.CutUint()
		l := s.lane(topic)
		var due, paused uint64
		kv.CutVarints(value, &l.Pending, &l.Bytes, &due, &l.first.position, &paused)
		l.first.due, l.Paused = int64(due), paused > 0
		l.Held = paused == 2
		s.pending += l.Pending
		return true
	})
	s.loadChunks()
	s.loadEras()
	s.loadStaleLists()
}

// SetLevel gives the cluster's feature level.
func (s *Store) SetLevel(level uint32) {
	if s.level < 3 && level >= 3 {
		for _, l := range s.lanes {
			if len(l.chunks) > 1 && l.chunkRows == 0 {
				s.changed[l] = struct{}{}
			}
		}
	}
	s.level = level
}

// Flush writes what is kept in memory to the KV store.
func (s *Store) Flush() {
	for l := range s.changed {
		var paused uint64
		if l.Held {
			paused = 2
		} else if l.Paused {
			paused = 1
		}
		if l.Lane == (Lane{}) {
			s.kv.Delete(laneKey(l.topic))
		} else {
			s.kv.Set(laneKey(l.topic), kv.Varints(l.Pending, l.Bytes, uint64(l.first.due), l.first.position, paused))
		}
		s.flushChunks(l)
	}
	clear(s.changed)
	s.flushEras()
}

func (s *Store) lane(topic uint64) *lane {
	l := s.lanes[topic]
	if l == nil {
		l = &lane{topic: topic, first: endOfTime}
		s.lanes[topic] = l
	}
	return l
}

func (s *Store) touch(l *lane) {
	s.changed[l] = struct{}{}
	s.activity.Topic(l.topic)
}

// Add makes a timer pending.
func (s *Store) Add(t Timer) {
	l, m := s.lane(t.Topic), t.dueKey()
	s.writeRows(t)
	l.Pending++
	l.Bytes += uint64(t.Length)
	s.pending++
	if m.before(l.first) {
		l.gaps.prepend(m, l.first)
		l.first = m
	} else {
		l.gaps.split(m)
	}
	if l.chunks.add(m, s.chunkTimers) {
		s.oversized[l] = struct{}{}
	}
	s.touch(l)
	s.wheel.added(l, m)
}

// removed accounts for a timer that is no longer pending. If it was the first,
// the caller finds the next.
func (s *Store) removed(l *lane, t Timer) {
	l.Pending--
	l.Bytes -= uint64(t.Length)
	s.pending--
	l.chunks.remove(t.dueKey(), s.chunkTimers)
	s.touch(l)
	s.wheel.remove(l, t.dueKey())
	s.wheel.refill[l] = struct{}{}
}

// Fire removes and returns, in order, up to limit timers of a topic that are
// due by until. It takes fewer if their weight is far above their number. A paused topic has none.
func (s *Store) Fire(topic uint64, until int64, limit int) (fired []Timer) {
	l := s.lanes[topic]
	if l == nil || l.Paused || l.Pending == 0 || l.first.due > until || limit == 0 {
		return nil
	}
	fired, extra := make([]Timer, 0, min(limit, batchTimers)), 0
	s.scan(topic, l.first, dueKey{due: until + 1}, func(t Timer) bool {
		fired, extra = append(fired, t), extra+t.Weight()-1
		return len(fired) < limit && extra < limit
	})
	if len(fired) == 0 {
		s.kv.Fail(fmt.Errorf("damaged state: the first timer of topic %d is not on disk", topic))
		return nil
	}
	end := fired[len(fired)-1].dueKey().successor()
	if len(fired) >= rangeDeleteFrom {
		s.kv.DeleteRange(timerKey(topic, l.first), timerKey(topic, end))
	}
	for _, t := range fired {
		if len(fired) < rangeDeleteFrom {
			s.kv.DeleteOnce(timerKey(topic, t.dueKey()))
		}
		s.removed(l, t)
	}
	s.retireKeys(fired)
	s.findFirst(l, end)
	return fired
}

// findFirst sets the lane's first timer. Nothing may be pending before from.
func (s *Store) findFirst(l *lane, from dueKey) {
	l.first = endOfTime
	if l.Pending == 0 {
		l.gaps = nil
		return
	}
	found := func(to dueKey) bool {
		s.scanDue(l.topic, from, to, func(m dueKey) bool {
			l.first = m
			return false
		})
		return l.first != endOfTime
	}
	for len(l.gaps) > 0 {
		if found(l.gaps[0].from) {
			return
		}
		if from.before(l.gaps[0].to) {
			from = l.gaps[0].to
		}
		l.gaps = slices.Delete(l.gaps, 0, 1)
	}
	if !found(endOfTime) {
		s.kv.Fail(errMissingTimers(l.topic))
	}
}

// Pause holds or resumes a topic's firing.
func (s *Store) Pause(topic uint64, paused bool) {
	l := s.lane(topic)
	l.Paused, l.Held = paused, false
	s.touch(l)
	s.wheel.refill[l] = struct{}{}
	s.wheel.signal()
}

// Hold pauses a topic for a restore, unless it is paused already.
func (s *Store) Hold(topic uint64) {
	if l := s.lane(topic); !l.Paused {
		s.Pause(topic, true)
		l.Held = true
	}
}

// Expired says that retention has taken the message of a timer that fired.
func (s *Store) Expired(topic, position uint64) { s.kv.DeleteOnce(positionKey(topic, position)) }

// DeleteTopic drops a topic's timers. Its remembered cancels expire as usual, and match no
// other topic's id.
func (s *Store) DeleteTopic(topic uint64) {
	for _, table := range []kv.Table{kv.TableTimers, kv.TableTimersByKey, kv.TableTimersByPosition, kv.TableTimerLanes} {
		s.kv.DeletePrefix(table.Key().Uint(topic))
	}
	if l := s.lanes[topic]; l != nil {
		s.pending -= l.Pending
		l.chunks = nil
		s.flushChunks(l)
		s.wheel.forget(l)
		delete(s.oversized, l)
		delete(s.changed, l)
		delete(s.lanes, topic)
	}
}

// Pending counts the timers of every topic.
func (s *Store) Pending() uint64 { return s.pending }

// Lane sums up one topic's timers.
func (s *Store) Lane(topic uint64) Lane {
	if l := s.lanes[topic]; l != nil {
		return l.Lane
	}
	return Lane{}
}

// Query selects pending timers of one topic.
type Query struct {
	Topic uint64
	// From and To are due times, and both are included.
	From, To int64
	// Token, if set, selects by key. The order is then by position.
	Token string
	// The page starts at this timer, or where it was.
	StartDue      int64
	StartPosition uint64
	Limit         int
}

// List returns a page of timers, without their tags and tokens, and the timer
// at which the next page starts, if there is one.
func (s *Store) List(query Query) (page []Timer, next *Timer) {
	l := s.lanes[query.Topic]
	if l == nil || l.Pending == 0 {
		return nil, nil
	}
	looked, passed := 0, 0
	visit := func(t Timer) bool {
		t.Tag, t.Tokens = 0, nil
		if query.Token != "" && s.isStale(t) {
			if passed++; passed > stalePerPage {
				next = &t
			}
			return next == nil
		}
		// A key's timers that are outside the times count too, which bounds the work.
		if looked++; looked > query.Limit {
			next = &t
		} else if t.Due >= query.From && t.Due <= query.To {
			page = append(page, t)
		}
		return next == nil
	}
	if query.Token != "" {
		from := max(query.StartPosition, s.floors[topicKey{query.Topic, query.Token}])
		s.scanByKey(query.Topic, query.Token, from, math.MaxUint64, func(t Timer, _ bool) bool { return visit(t) })
		return page, next
	}
	from := later(l.first, later(dueKey{due: query.From}, dueKey{query.StartDue, query.StartPosition}))
	s.scan(query.Topic, from, dueKey{due: min(max(query.To, -1), endOfTime.due-1) + 1}, visit)
	return page, next
}
