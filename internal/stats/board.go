// Package stats keeps the figures of every topic and group: totals, rankings and the last hour's
// history. It reads only what apply has changed, off the apply path, so its cost follows the
// activity and not the number of names. Every node keeps its own, in memory.
//
// A Board is safe for concurrent use.
package stats

import (
	"container/heap"
	"context"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/btree"

	"github.com/ferrymq/ferry/internal/limits"
)

// ampleBytes is the memory budget from which a board takes its full number of points and ranks.
const ampleBytes = 1 << 30

// Config is what New needs.
type Config struct {
	Source Source
	// Now is cluster time, in Unix milliseconds.
	Now func() int64
	// Current reports whether the replica keeps up with a leader.
	Current func() bool
	// MemoryBytes is the node's budget. A small one makes the history coarser, and keeps fewer orders.
	MemoryBytes int64
	// Boards, if set, counts the boards that share that budget now.
	Boards func() int64
}

// Board has the figures of one replica.
type Board struct {
	config Config

	mu sync.Mutex
	// asOf is the cluster time of the last update, and clock the lease clock then.
	asOf, clock   int64
	topics        table[*topic]
	groups        table[*group]
	subscriptions map[[2]uint64]*subscription
	// These have changed since their figures were last summed up.
	staleTopics map[*topic]struct{}
	staleGroups map[*group]struct{}
	// all sums up the cluster for a caller who sees everything.
	all summary

	timeline timeline
	past     histories
	orders   orders
}

type table[Row any] struct {
	byID   map[uint64]Row
	byName btree.Map[string, Row]
}

type topic struct {
	TopicReading
	arrivals track
	readers  byBacklog
	// summed is what the board's summary counts for it.
	summed topicFigures
}

type group struct {
	GroupReading
	deadLetters uint64
	reads       []*subscription
	summed      groupFigures
}

type subscription struct {
	track
	oldestClock int64
	// These are its places in its topic's readers and in its group's reads.
	inTopic, inGroup int
}

// New returns a board, which is empty until it is run or asked.
func New(config Config) *Board {
	now := config.Now()
	return &Board{
		config: config, subscriptions: make(map[[2]uint64]*subscription),
		topics: table[*topic]{byID: make(map[uint64]*topic)}, groups: table[*group]{byID: make(map[uint64]*group)},
		all: newSummary(), timeline: timeline{startedMs: now, step: stepAt(now), atMs: now},
		past: histories{budget: config.share(pointBudget)}, orders: orders{budget: config.share(rankBudget)},
	}
}

// share lowers a count of points or ranks to this board's part of the budget.
func (c Config) share(most int64) int {
	bytes := c.MemoryBytes
	if c.Boards != nil {
		bytes /= c.Boards()
	}
	return int(most * min(bytes, ampleBytes) / ampleBytes)
}

// Run updates the board at the start of each step, until ctx ends.
func (b *Board) Run(ctx context.Context) {
	for {
		_ = b.Update() // The state machine reports its own failures, and the history gets a gap.
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Duration(stepMs-b.config.Now()%stepMs) * time.Millisecond):
		}
	}
}

// Update reads what has changed.
func (b *Board) Update() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.update(math.MaxInt)
}

// update does nothing if it would take more than most readings.
func (b *Board) update(most int) error {
	now, current := b.config.Now(), b.config.Current()
	changes, err := b.config.Source.Changes(now, most)
	if changes == nil {
		return err
	}
	b.asOf, b.clock = now, changes.Clock
	if b.config.Boards != nil {
		b.past.budget, b.orders.budget = b.config.share(pointBudget), b.config.share(rankBudget)
	}
	b.staleTopics, b.staleGroups = make(map[*topic]struct{}), make(map[*group]struct{})
	if b.timeline.steppedBack(now) {
		b.past.forget(b.markStale)
		b.timeline = timeline{startedMs: now, step: stepAt(now), atMs: now}
	}
	live := b.timeline.admit(now, changes)
	if changes.Whole {
		b.dropMissing(changes)
	}
	b.readGroups(changes.Groups)
	b.readTopics(changes.Topics, live)
	for _, reading := range changes.Subscriptions {
		b.readSubscription(reading, live)
	}
	if moved := b.timeline.advance(now, current); moved || !live {
		b.past.age(b.timeline.step, b.markStale)
	}
	b.sumUp()
	b.orders.expire(now)
	return nil
}

func (b *Board) markStale(t *track) {
	if t.group != nil {
		b.staleGroups[t.group] = struct{}{}
	} else {
		b.staleTopics[t.topic] = struct{}{}
	}
}

// dropMissing deletes what a whole reading lacks.
func (b *Board) dropMissing(changes *Changes) {
	ids, read := make(map[uint64]bool), make(map[[2]uint64]bool)
	for _, reading := range changes.Topics {
		ids[reading.ID] = true
	}
	for _, reading := range changes.Groups {
		ids[reading.ID] = true
	}
	for _, reading := range changes.Subscriptions {
		read[[2]uint64{reading.Group, reading.Topic}] = true
	}
	for key, s := range b.subscriptions {
		if !read[key] {
			b.dropSubscription(s)
		}
	}
	for id, t := range b.topics.byID {
		if !ids[id] {
			b.dropTopic(t)
		}
	}
	for id, g := range b.groups.byID {
		if !ids[id] {
			b.dropGroup(g)
		}
	}
}

// readGroups deletes first, since a new group may have a deleted one's name. So does readTopics.
func (b *Board) readGroups(readings []GroupReading) {
	for _, reading := range readings {
		if g := b.groups.byID[reading.ID]; g != nil && reading.Name == "" {
			b.dropGroup(g)
		}
	}
	for _, reading := range readings {
		if reading.Name == "" || b.groups.byID[reading.ID] != nil {
			continue
		}
		g := &group{GroupReading: reading}
		if queue, exists := b.topics.byName.Get(limits.DeadLetterPrefix + g.Name); exists {
			g.deadLetters = queue.Messages
		}
		b.groups.byID[g.ID], b.staleGroups[g] = g, struct{}{}
		b.groups.byName.Set(g.Name, g)
	}
}

func (b *Board) readTopics(readings []TopicReading, live bool) {
	for _, reading := range readings {
		if t := b.topics.byID[reading.ID]; t != nil && reading.Name == "" {
			b.dropTopic(t)
		}
	}
	for _, reading := range readings {
		if reading.Name == "" {
			continue
		}
		t := b.topics.byID[reading.ID]
		if t == nil {
			t = &topic{}
			t.arrivals.topic, b.topics.byID[reading.ID] = t, t
			b.topics.byName.Set(reading.Name, t)
			b.past.noteCreation(reading.CreatedMs)
		}
		t.TopicReading, b.staleTopics[t] = reading, struct{}{}
		b.countDeadLetters(t.Name, t.Messages)
		if live {
			b.past.record(&t.arrivals, b.timeline.step, 0, flow{in: int64(reading.In)})
		}
	}
}

func (b *Board) countDeadLetters(topic string, count uint64) {
	if name, isQueue := strings.CutPrefix(topic, limits.DeadLetterPrefix); isQueue {
		if g, exists := b.groups.byName.Get(name); exists {
			g.deadLetters, b.staleGroups[g] = count, struct{}{}
		}
	}
}

func (b *Board) readSubscription(reading SubscriptionReading, live bool) {
	key := [2]uint64{reading.Group, reading.Topic}
	s, g, t := b.subscriptions[key], b.groups.byID[reading.Group], b.topics.byID[reading.Topic]
	switch {
	case s != nil && reading.Gone:
		b.dropSubscription(s)
		return
	case reading.Gone || g == nil || t == nil: // A group that began during the reading is in the next one.
		return
	case s == nil:
		s = &subscription{track: track{topic: t, group: g}, inGroup: len(g.reads)}
		b.subscriptions[key], g.reads = s, append(g.reads, s)
		heap.Push(&t.readers, s)
	}
	var moved flow
	if live {
		// A reset or a new subscription raises the backlog with no arrival, and expiry lowers it with no ack.
		moved = flow{in: int64(reading.In), out: int64(reading.Out), growth: min(reading.Unmatched, int64(reading.Backlog-s.backlog))}
	}
	if s.oldestClock = reading.OldestClock; b.timeline.watched {
		b.past.record(&s.track, b.timeline.step, reading.Backlog, moved)
	} else {
		b.past.start(&s.track, reading.Backlog)
	}
	heap.Fix(&t.readers, s.inTopic)
	b.staleGroups[g], b.staleTopics[t] = struct{}{}, struct{}{}
}

func (b *Board) dropSubscription(s *subscription) {
	g, t := s.group, s.topic
	delete(b.subscriptions, [2]uint64{g.ID, t.ID})
	heap.Remove(&t.readers, s.inTopic)
	last := len(g.reads) - 1
	g.reads[s.inGroup], g.reads[last].inGroup = g.reads[last], s.inGroup
	g.reads = slices.Delete(g.reads, last, last+1)
	b.past.retire(&s.track, b.timeline.step)
	b.staleGroups[g], b.staleTopics[t] = struct{}{}, struct{}{}
}

func (b *Board) dropGroup(g *group) {
	for len(g.reads) > 0 {
		b.dropSubscription(g.reads[0])
	}
	delete(b.groups.byID, g.ID)
	b.groups.byName.Delete(g.Name)
	b.all.countGroup(g.summed, -1)
}

func (b *Board) dropTopic(t *topic) {
	for len(t.readers) > 0 {
		b.dropSubscription(t.readers[len(t.readers)-1])
	}
	delete(b.topics.byID, t.ID)
	b.topics.byName.Delete(t.Name)
	b.countDeadLetters(t.Name, 0)
	b.past.retire(&t.arrivals, b.timeline.step)
	b.all.countTopic(t.summed, -1)
}

// sumUp brings the summary up to date with the stale rows that still exist.
func (b *Board) sumUp() {
	for t := range b.staleTopics {
		if figures := b.topicFigures(t, everyone); b.topics.byID[t.ID] == t && figures != t.summed {
			b.all.countTopic(t.summed, -1)
			b.all.countTopic(figures, +1)
			t.summed = figures
		}
	}
	for g := range b.staleGroups {
		if figures := b.groupFigures(g, everyone); b.groups.byID[g.ID] == g && figures != g.summed {
			b.all.countGroup(g.summed, -1)
			b.all.countGroup(figures, +1)
			g.summed = figures
		}
	}
	b.staleTopics, b.staleGroups = nil, nil
}

// byBacklog is a heap of a topic's subscriptions, with the one that holds back most on top.
type byBacklog []*subscription

func (h byBacklog) Len() int { return len(h) }

func (h byBacklog) Less(i, j int) bool {
	return h[i].backlog > h[j].backlog || h[i].backlog == h[j].backlog && h[i].group.Name < h[j].group.Name
}

func (h byBacklog) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].inTopic, h[j].inTopic = i, j
}

func (h *byBacklog) Push(s any) {
	s.(*subscription).inTopic = len(*h)
	*h = append(*h, s.(*subscription))
}

func (h *byBacklog) Pop() any {
	*h = slices.Delete(*h, len(*h)-1, len(*h))
	return nil
}
