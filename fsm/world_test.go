package fsm

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// world is the model of consuming. It keeps one turn for each message and group,
// and finds everything by searching those from the start.
type world struct {
	// model lends its stamp and clock.
	*model
	// modern is true at feature level 3.
	modern  bool
	streams map[string]*stream
	teams   map[string]*team
	// log has every copy of every message, oldest first.
	log []*post
}

const (
	never = math.MaxInt64

	isInFlight     = apipb.GroupState_GROUP_STATE_IN_FLIGHT
	isBackingOff   = apipb.GroupState_GROUP_STATE_BACKOFF
	isBlocked      = apipb.GroupState_GROUP_STATE_BLOCKED
	isUnsubscribed = apipb.GroupState_GROUP_STATE_UNSUBSCRIBED
	isAcked        = apipb.GroupState_GROUP_STATE_ACKED
	isDead         = apipb.GroupState_GROUP_STATE_DEAD_LETTERED
	isFiltered     = apipb.GroupState_GROUP_STATE_FILTERED
	isSkipped      = apipb.GroupState_GROUP_STATE_SKIPPED
	// isGone is the end of a message that retention or a deletion took first.
	isGone apipb.GroupState = -1
)

// stream is a topic.
type stream struct {
	name  string
	posts []*post
	// first is how many offsets retention has taken.
	first int
	// released is where it ended when its last group left.
	released        int
	retention, idle int64
	keepUnacked     bool
	lites           map[string]*thread
	readers         map[*team]*reader
}

// team is a group.
type team struct {
	name                   string
	maxAttempts            uint32
	parent                 string
	exclusive, startLatest bool
	// starts has where it will start in the topics that are older than it.
	starts  map[*stream]int
	members map[string]*member
}

// post is one copy of a message.
type post struct {
	*apipb.Message
	stream             *stream
	offset, liteOffset int
	stamp, clock       int64
	// thread is its lite topic. A dead letter is in none, but keeps its order.
	thread     *thread
	half, gone bool
	// origin is what a dead letter, or its redriven copy, was made from.
	origin *post
	only   *team
}

func (p *post) order() string { return cmp.Or(p.MessageGroup, p.LiteTopic) }

// reader is one group in one topic.
type reader struct {
	team   *team
	stream *stream
	turns  []*turn
	// wasLite blurs the look-up of how a message ended: acked, or filtered.
	wasLite bool
	// absent has, for each filter that it remembers, for how long it has polled without.
	absent map[string]int64
	polled int64
}

func (r *reader) lite() bool { return r.team.parent == r.stream.name }

type phase int

const (
	fresh phase = iota
	lined
	out
	ended
)

// turn is one message in one group.
type turn struct {
	*post
	phase  phase
	ending apipb.GroupState
	// The rest is its last lease.
	ticket                         *ticket
	attempt                        uint32
	until                          int64
	holder                         string
	push, held, renewed, suspended bool
	// outOfOrder is set on a revived message, which its message group does not wait for.
	outOfOrder bool
	// leftFor has the filters that a parked message waits for.
	leftFor map[string]bool
	strikes uint32
	granted int64
	// passed is set on one that ended because its group was a lite one.
	passed bool
}

func (r *reader) mayHave(t *turn) bool { return t.only == nil || t.only == r.team }

func (r *reader) onLastAttempt(t *turn) bool { return !t.suspended && t.attempt >= r.team.maxAttempts }

func (t *turn) givenBack() bool { return t.suspended || t.push && !t.held }

// ask is a poll.
type ask struct {
	topic, group, client string
	count                int
	invisible            int64
	push                 bool
	sieve                string
}

func (w *world) stream(name string) *stream {
	if w.streams[name] == nil {
		w.streams[name] = &stream{name: name, retention: 1 << 40, lites: make(map[string]*thread), readers: make(map[*team]*reader)}
		w.streams[name].keepUnacked = w.modern
		for _, g := range w.teams {
			w.tieToParent(g)
		}
	}
	return w.streams[name]
}

func (w *world) tieToParent(g *team) {
	if w.modern && w.streams[g.parent] != nil {
		w.reader(g.parent, g.name)
	}
}

func (w *world) untie(s *stream, g *team) {
	if _, tied := s.readers[g]; tied && w.modern && len(s.readers) == 1 {
		s.released = len(s.posts)
	}
	delete(s.readers, g)
}

func (w *world) reader(topic, group string) *reader {
	s, g := w.stream(topic), w.teams[group]
	if s.readers[g] == nil {
		s.readers[g] = &reader{team: g, stream: s}
		s.readers[g].startAt(g.starts[s])
	}
	return s.readers[g]
}

// existing is reader without creating one.
func (w *world) existing(topic, group string) *reader {
	if s := w.streams[topic]; s != nil {
		return s.readers[w.teams[group]]
	}
	return nil
}

func (r *reader) startAt(offset int) {
	r.turns, r.wasLite, r.absent = nil, false, make(map[string]int64)
	for _, p := range r.stream.posts {
		t := &turn{post: p}
		if p.gone || p.offset < offset {
			t.phase, t.ending = ended, isSkipped
		}
		r.turns = append(r.turns, t)
	}
}

func (w *world) publish(s *stream, p *post) *post {
	p.stream, p.offset, p.stamp, p.clock = s, len(s.posts), w.stamp, w.clock
	if p.LiteTopic != "" && !strings.HasPrefix(s.name, limits.DeadLetterPrefix) {
		w.join(p)
	}
	s.posts, w.log = append(s.posts, p), append(w.log, p)
	for _, r := range s.readers {
		t := &turn{post: p}
		if r.turns = append(r.turns, t); !r.mayHave(t) {
			t.phase, t.ending = ended, isFiltered
		}
	}
	return p
}

// underWay returns the message that a turn's message group is busy with, or nil.
func (r *reader) underWay(t *turn) *turn {
	for _, other := range r.turns {
		if other.phase == out && !other.outOfOrder && t.order() != "" && other.order() == t.order() {
			return other
		}
	}
	return nil
}

func (w *world) end(r *reader, t *turn, how apipb.GroupState) {
	t.phase, t.ending, t.leftFor = ended, how, nil
	for _, next := range r.turns {
		if next.phase == lined && next.order() == t.order() && r.underWay(next) == nil {
			next.phase, next.until = out, w.clock
		}
	}
}

// runOut lists the leases that have ended, earliest first.
func (w *world) runOut(r *reader, lastAttempt bool) (found []*turn) {
	for _, t := range r.turns {
		if t.phase == out && t.until <= w.clock && t.leftFor == nil && r.onLastAttempt(t) == lastAttempt {
			found = append(found, t)
		}
	}
	slices.SortStableFunc(found, func(a, b *turn) int { return cmp.Compare(a.until, b.until) })
	return found
}

// freeAt is when a turn can be handed out, if it is first in its lite topic.
func (r *reader) freeAt(t *turn, sieve string) int64 {
	switch {
	case t.leftFor != nil && t.leftFor[sieve]:
		return 0
	case t.leftFor != nil:
	case t.phase == fresh && r.mayHave(t) && (r.lite() || r.underWay(t) == nil):
		return 0
	case t.phase == out && !r.onLastAttempt(t):
		return t.until
	}
	return never
}

// nextDelivery is when a client's poll gets something, if no command comes first.
func (r *reader) nextDelivery(client, sieve string) (at int64) {
	turns := r.turns
	if at = never; r.lite() {
		turns = r.heads(client)
	}
	for _, t := range turns {
		at = min(at, r.freeAt(t, sieve))
	}
	return at
}

func (w *world) bury(r *reader, t *turn) {
	w.publish(w.stream(limits.DeadLetterPrefix+r.team.name), &post{Message: t.Message, origin: t.post})
	w.end(r, t, isDead)
}

// redrive returns the event that it is.
func (w *world) redrive(g *team, letter *post) (event string) {
	from, r := w.streams[letter.origin.stream.name], w.existing(letter.origin.stream.name, g.name)
	switch {
	case from == nil:
		return "stranded"
	case !strings.HasPrefix(from.name, limits.DeadLetterPrefix):
		if g.parent == from.name && letter.LiteTopic == "" {
			return "stranded by a binding"
		}
		w.publish(from, &post{Message: letter.Message, origin: letter.origin, only: g})
		return "redriven"
	case r == nil || from != letter.origin.stream || letter.origin.gone:
		return "stranded"
	}
	if t := r.turns[letter.origin.offset]; t.phase == ended {
		*t = turn{post: t.post, phase: out, until: w.clock, outOfOrder: true}
	}
	return "revived"
}

func (w *world) remove(p *post) {
	p.gone = true
	for _, r := range p.stream.readers {
		if t := r.turns[p.offset]; t.phase != ended {
			w.end(r, t, isGone)
		}
	}
}

// retain counts the messages that retention takes.
func (w *world) retain(s *stream) (count int) {
	defer func() {
		for s.first < len(s.posts) && s.posts[s.first].gone {
			s.first++
		}
	}()
	for at := s.first; at < len(s.posts); at++ {
		p, unfinished := s.posts[at], len(s.readers) == 0 && at >= s.released
		if p.gone {
			continue
		}
		for _, r := range s.readers {
			unfinished = unfinished || r.turns[p.offset].phase != ended
		}
		if strings.HasPrefix(s.name, limits.DeadLetterPrefix) || w.clock-p.clock < s.retention || s.keepUnacked && unfinished && !w.modern {
			break
		} else if s.keepUnacked && unfinished {
			continue
		}
		w.remove(p)
		count++
	}
	return count
}

// fate is what a look-up should say.
func (w *world) fate(r *reader, t *turn) *apipb.Fate {
	f := &apipb.Fate{Group: r.team.name, Attempt: t.attempt}
	switch {
	case r.lite() && t.thread == nil:
		f.State, f.Attempt = apipb.GroupState_GROUP_STATE_NOT_LITE, 0
	case t.phase == ended:
		if f.State = t.ending; t.ending != isDead {
			f.Attempt = 0
		}
	case t.leftFor != nil && len(r.absent) > 1:
		f.State = apipb.GroupState_GROUP_STATE_AWAITING_FILTER
	case t.phase == out && t.until > w.clock:
		if f.State, f.NextVisibleMs = isBackingOff, new(w.stamp+t.until-w.clock); !t.givenBack() {
			f.State, f.Holder = isInFlight, t.holder
		}
	case r.lite() && len(r.team.subscribers(t.LiteTopic)) == 0:
		f.State = isUnsubscribed
	case r.lite() && r.head(t.thread) != t:
		f.State, f.BlockedBy = isBlocked, r.head(t.thread).Id
	case !r.lite() && t.phase != out && r.underWay(t) != nil:
		f.State, f.BlockedBy = isBlocked, r.underWay(t).Id
	}
	return f
}
