package timer

import (
	"cmp"
	"fmt"
	"math"

	"github.com/ferrymq/ferry/fsm/kv"
)

// Timer is a delayed message: when it is due, and the index entry that it
// becomes.
type Timer struct {
	Topic uint64
	// Due is in Unix milliseconds, and is not negative.
	Due int64
	// Position and Length locate its record in the commit log.
	Position uint64
	Length   uint32
	Tag      uint64
	// Queue is as in the index entry. It is stored above the length's 32 bits.
	Queue uint16
	// Tokens stand for its keys. They differ, and hold no zero byte.
	Tokens []string
}

// UsualKeys is how many keys a timer may have and still count as one unit of a command's work.
// No timer has more below feature level 3. Replicas must agree on it.
const UsualKeys = 32

// Weight is the work of firing or cancelling the timer, in usual timers.
func (t Timer) Weight() int { return max(1, (len(t.Tokens)+UsualKeys-1)/UsualKeys) }

// dueKey orders one topic's timers: by due time, and then by position.
type dueKey struct {
	due      int64
	position uint64
}

// endOfTime is the first timer of a topic that has none.
var endOfTime = dueKey{due: math.MaxInt64}

func (t Timer) dueKey() dueKey { return dueKey{t.Due, t.Position} }

func (m dueKey) compare(other dueKey) int {
	return cmp.Or(cmp.Compare(m.due, other.due), cmp.Compare(m.position, other.position))
}

func (m dueKey) before(other dueKey) bool { return m.compare(other) < 0 }

func (m dueKey) successor() dueKey { return dueKey{m.due, m.position + 1} }

func earlier(a, b dueKey) dueKey {
	if b.before(a) {
		return b
	}
	return a
}

func later(a, b dueKey) dueKey {
	if a.before(b) {
		return b
	}
	return a
}

func errMissingTimers(topic uint64) error {
	return fmt.Errorf("damaged state: topic %d counts timers that are not on disk", topic)
}

// dueKeyOf undoes timerKey.
func dueKeyOf(key kv.Key) dueKey {
	due, rest := key[len(key)-16:].CutUint()
	position, _ := rest.CutUint()
	return dueKey{int64(due), position}
}

func timerKey(topic uint64, m dueKey) kv.Key {
	return kv.TableTimers.Key().Uint(topic, uint64(m.due), m.position)
}

func tokenPrefix(topic uint64, token string) kv.Key {
	return kv.TableTimersByKey.Key().Uint(topic).Text(token)
}

func positionKey(topic, position uint64) kv.Key {
	return kv.TableTimersByPosition.Key().Uint(topic, position)
}

func laneKey(topic uint64) kv.Key { return kv.TableTimerLanes.Key().Uint(topic) }

// Decode turns a key and value of the pending timers' table back into a timer.
func Decode(key kv.Key, value []byte) (Timer, error) {
	var t Timer
	var length uint64
	tokens := kv.Key(kv.CutVarints(value, &length, &t.Tag))
	if len(key) != 25 || length == 0 || len(tokens) > 0 && tokens[len(tokens)-1] != 0 {
		return t, fmt.Errorf("damaged state: timer %x has the value %x", key, value)
	}
	topic, rest := key[1:].CutUint()
	due, rest := rest.CutUint()
	t.Position, _ = rest.CutUint()
	t.Topic, t.Due, t.Length, t.Queue = topic, int64(due), uint32(length), uint16(length>>32)
	for len(tokens) > 0 {
		var token string
		token, tokens = tokens.CutText()
		t.Tokens = append(t.Tokens, token)
	}
	return t, nil
}

func (s *Store) writeRows(t Timer) {
	value := kv.Varints(uint64(t.Queue)<<32|uint64(t.Length), t.Tag)
	for _, token := range t.Tokens {
		value = append(append(value, token...), 0)
		s.kv.Set(tokenPrefix(t.Topic, token).Uint(t.Position), kv.Varints(uint64(t.Due), uint64(t.Length), uint64(len(t.Tokens))))
	}
	s.kv.Set(timerKey(t.Topic, t.dueKey()), value)
	s.kv.Set(positionKey(t.Topic, t.Position), kv.Varints(uint64(t.Due)))
}

func (s *Store) deleteKeyRows(t Timer) {
	for _, token := range t.Tokens {
		s.kv.DeleteOnce(tokenPrefix(t.Topic, token).Uint(t.Position))
	}
}

// pendingAt returns a timer, if it is pending.
func (s *Store) pendingAt(topic uint64, m dueKey) (Timer, bool) {
	key := timerKey(topic, m)
	value, found := s.kv.Get(key)
	if !found {
		return Timer{}, false
	}
	t, err := Decode(key, value)
	s.kv.Fail(err)
	return t, err == nil
}

// scan visits a topic's pending timers in [from, to).
func (s *Store) scan(topic uint64, from, to dueKey, visit func(Timer) bool) {
	s.kv.Scan(timerKey(topic, from), timerKey(topic, to), func(key kv.Key, value []byte) bool {
		t, err := Decode(key, value)
		s.kv.Fail(err)
		return err == nil && visit(t)
	})
}

// scanDue is scan for a caller that needs no timer's value.
func (s *Store) scanDue(topic uint64, from, to dueKey, visit func(dueKey) bool) {
	s.kv.Scan(timerKey(topic, from), timerKey(topic, to), func(key kv.Key, _ []byte) bool { return visit(dueKeyOf(key)) })
}

// scanByKey visits the timers that have a key, at positions in [from, to), stale ones too. It
// gives neither their tags nor their other tokens, only whether they have any.
func (s *Store) scanByKey(topic uint64, token string, from, to uint64, visit func(t Timer, hasOtherKeys bool) bool) {
	prefix := tokenPrefix(topic, token)
	s.kv.ScanRewritten(prefix.Uint(from), prefix.Uint(to), func(key kv.Key, value []byte) bool {
		var due, length, tokens uint64
		kv.CutVarints(value, &due, &length, &tokens)
		position, _ := key[len(prefix):].CutUint()
		return visit(Timer{Topic: topic, Due: int64(due), Position: position, Length: uint32(length), Tokens: []string{token}}, tokens > 1)
	})
}

// Needed lists in order, from a view of the KV store, the records from one
// position up to another that were stored as a topic's timers and are still
// pending or in the topic.
func Needed(view *kv.View, topic, from, to uint64) (positions []uint64, err error) {
	err = view.Scan(positionKey(topic, from), positionKey(topic, to), func(key kv.Key, _ []byte) bool {
		position, _ := key[len(key)-8:].CutUint()
		positions = append(positions, position)
		return true
	})
	return positions, err
}
