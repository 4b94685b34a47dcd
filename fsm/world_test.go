package fsm

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// world is the model of consuming. It keeps one deliveryState for each message and group,
// and finds everything by searching those from the start.
type world struct {
	// model supplies the stamp and clock.
	*model
	// level3 is true at feature level 3.
	level3      bool
	topicModels map[string]*topicModel
	groups      map[string]*groupModel
	// log has every copy of every message, oldest first.
	log []*messageCopy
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

// topicModel is a topic.
type topicModel struct {
	name   string
	copies []*messageCopy
	// first is how many offsets retention has taken.
	first int
	// released is where it ended when its last group left.
	released        int
	retention, idle int64
	keepUnacked     bool
	lites           map[string]*liteTopicModel
	readers         map[*groupModel]*reader
}

// groupModel is a group.
type groupModel struct {
	name                   string
	maxAttempts            uint32
	parent                 string
	exclusive, startLatest bool
	// starts has where it will start in the topics that are older than it.
	starts  map[*topicModel]int
	members map[string]*member
}

// messageCopy is one copy of a message.
type messageCopy struct {
	*apipb.Message
	topicModel         *topicModel
	offset, liteOffset int
	stamp, clock       int64
	// liteTopicModel is its lite topic. A dead letter is in none, but keeps its order.
	liteTopicModel *liteTopicModel
	half, gone     bool
	// origin is what a dead letter, or its redriven copy, was made from.
	origin *messageCopy
	only   *groupModel
	// past is their history in the group that dead-lettered them.
	past    []*apipb.Event
	removal *removal
}

func (p *messageCopy) order() string { return cmp.Or(p.MessageGroup, p.LiteTopic) }

// reader is one group in one topic.
type reader struct {
	groupModel *groupModel
	topicModel *topicModel
	deliveries []*deliveryState
	// stories is by offset.
	stories map[int]*storyModel
	// wasLite blurs the lookup of how a message ended: acked, or filtered.
	wasLite bool
	// absent has, for each filter that it remembers, for how long it has polled without.
	absent map[string]int64
	polled int64
	// runEnds has how far runs have looked in each lite topic.
	runEnds map[*liteTopicModel]int
}

func (r *reader) lite() bool { return r.groupModel.parent == r.topicModel.name }

type phase int

const (
	fresh phase = iota
	lined
	out
	ended
)

// deliveryState is one message in one group.
type deliveryState struct {
	*messageCopy
	phase  phase
	ending apipb.GroupState
	// The rest is its last lease.
	receipt                        *receipt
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
	// run is shared by the messages of one key that one poll took.
	run      *runModel
	cutShort bool
	// failure is set if it is known how the delivery failed.
	failure    *apipb.Event
	ackIsNoted bool
}

func (r *reader) mayHave(t *deliveryState) bool { return t.only == nil || t.only == r.groupModel }

func (r *reader) onLastAttempt(t *deliveryState) bool {
	return !t.suspended && t.attempt >= r.groupModel.maxAttempts
}

func (t *deliveryState) givenBack() bool { return t.suspended || t.push && !t.held }

// pollModel is a poll.
type pollModel struct {
	topic, group, client string
	count                int
	invisible            int64
	push                 bool
	filterName           string
	runLength            int
}

func (w *world) topicModel(name string) *topicModel {
	if w.topicModels[name] == nil {
		w.topicModels[name] = &topicModel{name: name, retention: 1 << 40, lites: make(map[string]*liteTopicModel), readers: make(map[*groupModel]*reader)}
		w.topicModels[name].keepUnacked = w.level3
		for _, g := range w.groups {
			w.tieToParent(g)
		}
	}
	return w.topicModels[name]
}

func (w *world) tieToParent(g *groupModel) {
	if w.level3 && w.topicModels[g.parent] != nil {
		w.reader(g.parent, g.name)
	}
}

func (w *world) untie(s *topicModel, g *groupModel) {
	if _, tied := s.readers[g]; tied && w.level3 && len(s.readers) == 1 {
		s.released = len(s.copies)
	}
	delete(s.readers, g)
}

func (w *world) reader(topic, group string) *reader {
	s, g := w.topicModel(topic), w.groups[group]
	if s.readers[g] == nil {
		s.readers[g] = &reader{groupModel: g, topicModel: s}
		s.readers[g].startAt(g.starts[s])
	}
	return s.readers[g]
}

// existing is reader without creating one.
func (w *world) existing(topic, group string) *reader {
	if s := w.topicModels[topic]; s != nil {
		return s.readers[w.groups[group]]
	}
	return nil
}

func (r *reader) startAt(offset int) {
	r.deliveries, r.wasLite, r.absent, r.stories = nil, false, make(map[string]int64), make(map[int]*storyModel)
	r.runEnds = make(map[*liteTopicModel]int)
	for _, p := range r.topicModel.copies {
		t := &deliveryState{messageCopy: p}
		if p.gone || p.offset < offset {
			t.phase, t.ending = ended, isSkipped
		}
		r.deliveries = append(r.deliveries, t)
	}
}

func (w *world) publish(s *topicModel, p *messageCopy) *messageCopy {
	p.topicModel, p.offset, p.stamp, p.clock = s, len(s.copies), w.stamp, w.clock
	if p.LiteTopic != "" && !strings.HasPrefix(s.name, limits.DeadLetterPrefix) {
		w.join(p)
	}
	s.copies, w.log = append(s.copies, p), append(w.log, p)
	for _, r := range s.readers {
		t := &deliveryState{messageCopy: p}
		if r.deliveries = append(r.deliveries, t); !r.mayHave(t) {
			t.phase, t.ending = ended, isFiltered
		}
	}
	return p
}

// underWay returns the message that a delivery's message group is busy with, or nil.
func (r *reader) underWay(t *deliveryState) *deliveryState {
	for _, other := range r.deliveries {
		if other.phase == out && !other.outOfOrder && t.order() != "" && other.order() == t.order() {
			return other
		}
	}
	return nil
}

func (w *world) end(r *reader, t *deliveryState, how apipb.GroupState) {
	if how == isAcked && (t.ackIsNoted || t.only != nil) {
		w.note(r, t, w.event(wasAcked, t, w.clock))
	} else if how != isAcked && how != isDead {
		w.retire(r, t)
	}
	w.leaveRun(r, t, how)
	t.phase, t.ending, t.leftFor = ended, how, nil
	for _, next := range r.deliveries {
		if next.phase == lined && next.order() == t.order() && r.underWay(next) == nil {
			next.phase, next.until = out, w.clock
		}
	}
}

// runOut lists the leases that have ended, earliest first.
func (w *world) runOut(r *reader, lastAttempt bool) (found []*deliveryState) {
	for _, t := range r.deliveries {
		if t.phase == out && t.until <= w.clock && t.leftFor == nil && t.ahead() == nil && r.onLastAttempt(t) == lastAttempt {
			found = append(found, t)
		}
	}
	slices.SortStableFunc(found, func(a, b *deliveryState) int { return cmp.Compare(a.until, b.until) })
	return found
}

// freeAt is when a delivery can be handed out, if it is first in its lite topic.
func (r *reader) freeAt(t *deliveryState, filterName string) int64 {
	switch {
	case t.leftFor != nil && t.leftFor[filterName]:
		return 0
	case t.leftFor != nil:
	case t.phase == fresh && r.mayHave(t) && (r.lite() || r.underWay(t) == nil):
		return 0
	case t.phase == out && !r.onLastAttempt(t) && t.ahead() == nil:
		return t.until
	}
	return never
}

// nextDelivery is when a client's poll gets something, if no command comes first.
func (r *reader) nextDelivery(client, filterName string) (at int64) {
	deliveries := r.deliveries
	if at = never; r.lite() {
		deliveries = r.heads(client)
	}
	for _, t := range deliveries {
		at = min(at, r.freeAt(t, filterName))
	}
	return at
}

func (w *world) bury(r *reader, t *deliveryState, causes ...*apipb.Event) {
	w.note(r, t, append(causes, w.event(deadLettered, nil, w.clock))...)
	r.story(t).letter = w.publish(w.topicModel(limits.DeadLetterPrefix+r.groupModel.name), &messageCopy{Message: t.Message, origin: t.messageCopy, past: historyOf(r, t)})
	w.end(r, t, isDead)
}

// redrive returns the event that it is.
func (w *world) redrive(g *groupModel, letter *messageCopy) (event string) {
	from, r := w.topicModels[letter.origin.topicModel.name], w.existing(letter.origin.topicModel.name, g.name)
	switch {
	case from == nil:
		return "stranded"
	case !strings.HasPrefix(from.name, limits.DeadLetterPrefix):
		if g.parent == from.name && letter.LiteTopic == "" {
			return "stranded by a binding"
		}
		w.endLetter(g, letter, redriven)
		again := w.publish(from, &messageCopy{Message: letter.Message, origin: letter.origin, only: g})
		if w.level3 {
			again.past = append(slices.Clone(letter.past), w.event(redriven, nil, w.clock))
		}
		return "redriven"
	case r == nil || from != letter.origin.topicModel || letter.origin.gone:
		return "stranded"
	}
	w.endLetter(g, letter, redriven)
	if t := r.deliveries[letter.origin.offset]; t.phase == ended {
		*t = deliveryState{messageCopy: t.messageCopy, phase: out, until: w.clock, outOfOrder: true, ackIsNoted: len(r.story(t).events) > 0}
	}
	return "revived"
}

func (w *world) remove(p *messageCopy) {
	p.gone = true
	for _, r := range p.topicModel.readers {
		if t := r.deliveries[p.offset]; t.phase != ended {
			w.end(r, t, isGone)
		}
	}
}

// retain counts the messages that retention takes.
func (w *world) retain(s *topicModel) (count int) {
	defer func() {
		for s.first < len(s.copies) && s.copies[s.first].gone {
			s.first++
		}
	}()
	for at := s.first; at < len(s.copies); at++ {
		p, unfinished := s.copies[at], len(s.readers) == 0 && at >= s.released
		if p.gone {
			continue
		}
		for _, r := range s.readers {
			unfinished = unfinished || r.deliveries[p.offset].phase != ended
		}
		if strings.HasPrefix(s.name, limits.DeadLetterPrefix) || w.clock-p.clock < s.retention || s.keepUnacked && unfinished && !w.level3 {
			break
		} else if s.keepUnacked && unfinished {
			continue
		}
		w.remove(p)
		count++
	}
	return count
}

// status is what a lookup should say.
func (w *world) status(r *reader, t *deliveryState) *apipb.Fate {
	f := &apipb.Fate{Group: r.groupModel.name, Attempt: t.attempt}
	var blocker *deliveryState
	switch {
	case r.lite() && t.liteTopicModel == nil:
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
	case t.ahead() != nil:
		blocker = t.ahead()
	case r.lite() && len(r.groupModel.subscribers(t.LiteTopic)) == 0:
		f.State = isUnsubscribed
	case r.lite() && r.head(t.liteTopicModel) != t:
		blocker = r.head(t.liteTopicModel)
	case !r.lite() && t.phase != out && r.underWay(t) != nil:
		blocker = r.underWay(t)
	}
	if blocker != nil {
		f.State, f.BlockedBy, f.BlockerOffset, f.BlockerKeys = isBlocked, blocker.Id, new(uint64(blocker.offset)), blocker.Keys
	}
	w.addHistory(r, t, f)
	return f
}
