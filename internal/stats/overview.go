package stats

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/tidwall/btree"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// From these ages on, something needs attention.
const (
	BehindAfter      = 5 * time.Minute
	LateAfter        = 10 * time.Second
	TransactionAfter = 2 * time.Minute
)

const (
	// A group is growing once its backlog has risen by leastGrowth, and by one in shortfall of
	// its arrivals. Less than that is what a healthy consumer has in hand.
	leastGrowth = 10
	shortfall   = 20
	// topRows is how many rows each list of the overview has.
	topRows = 5
	// quickReadings is the most that a call reads to be up to date. Beyond that it answers as of the last step.
	quickReadings = 2048
)

// A rank is a name's place in an order, which starts with the greatest key.
type rank struct {
	key  int64
	name string
}

func compareRanks(a, b rank) int {
	if a.key != b.key {
		return cmp.Compare(b.key, a.key)
	}
	return strings.Compare(a.name, b.name)
}

type ranking struct{ tree *btree.BTreeG[rank] }

func newRanking() ranking {
	return ranking{btree.NewBTreeGOptions(func(a, b rank) bool { return compareRanks(a, b) < 0 }, btree.Options{NoLocks: true})}
}

func (r ranking) count(ranked bool, key int64, name string, times int64) {
	if ranked && times > 0 {
		r.tree.Set(rank{key, name})
	} else if ranked {
		r.tree.Delete(rank{key, name})
	}
}

// top counts the names whose key is at least least, and returns the first few.
func (r ranking) top(least int64) (count uint64, first []string) {
	all := sort.Search(r.tree.Len(), func(i int) bool {
		at, _ := r.tree.GetAt(i)
		return at.key < least
	})
	for i := range min(all, topRows) {
		at, _ := r.tree.GetAt(i)
		first = append(first, at.name)
	}
	return uint64(all), first
}

// summary has totals and rankings. Those by time have it negated as their key, so the mere passing
// of time changes none.
type summary struct {
	topics                                topicTotals
	groups                                groupTotals
	backlogs, oldest, growing, letters    ranking
	firstDue, paused, held, pastRetention ranking
}

func newSummary() summary {
	return summary{
		backlogs: newRanking(), oldest: newRanking(), growing: newRanking(), letters: newRanking(),
		firstDue: newRanking(), paused: newRanking(), held: newRanking(), pastRetention: newRanking(),
	}
}

func (s *summary) countTopic(f topicFigures, times int64) {
	if f.name == "" {
		return
	}
	s.topics.add(f, times)
	s.firstDue.count(f.timers > 0 && !f.paused, -f.firstDueMs, f.name, times)
	s.paused.count(f.paused, int64(f.timers), f.name, times)
	s.held.count(f.heldBytes > 0, int64(f.heldBytes), f.name, times)
	s.pastRetention.count(f.overdueClock != 0, -f.overdueClock, f.name, times)
}

func (s *summary) countGroup(f groupFigures, times int64) {
	if f.name == "" {
		return
	}
	s.groups.add(f, times)
	growth := f.recent.growth
	s.backlogs.count(f.backlog > 0, int64(f.backlog), f.name, times)
	s.oldest.count(f.backlog > 0, -f.oldestClock, f.name, times)
	s.growing.count(growth >= leastGrowth && growth*shortfall >= f.recent.in, growth, f.name, times)
	s.letters.count(f.deadLetters > 0, int64(f.deadLetters), f.name, times)
}

// Overview returns all but the transactions, and how many of a holder's messages are overdue.
// For a caller with limited grants it has to look at each name that they may cover.
func (b *Board) Overview(scope *apipb.Scope) (*apipb.OverviewResponse, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.update(quickReadings); err != nil {
		return nil, err
	}
	viewer := viewerOf(scope)
	seen, sum := b.sheetFor(viewer), &b.all
	if viewer != everyone {
		sum = seen.summary()
	}
	return seen.overview(sum, viewer != everyone), nil
}

func (s sheet) summary() *summary {
	sum := new(newSummary())
	for f := range s.topics.matching("") {
		sum.countTopic(f, +1)
	}
	for f := range s.groups.matching("") {
		sum.countGroup(f, +1)
	}
	return sum
}

func (s sheet) overview(sum *summary, partlyHidden bool) *apipb.OverviewResponse {
	const all = math.MinInt64
	return &apipb.OverviewResponse{
		AsOfMs: s.asOf, PartlyHidden: partlyHidden, Topics: sum.topics.describe(s.recent), Groups: sum.groups.describe(s.recent),
		Backlogs:      s.topGroups(sum.backlogs, all),
		Behind:        s.topGroups(sum.oldest, BehindAfter.Milliseconds()-s.clock),
		Growing:       s.topGroups(sum.growing, all),
		DeadLetters:   s.topGroups(sum.letters, all),
		LateTimers:    s.topTopics(sum.firstDue, LateAfter.Milliseconds()-s.asOf),
		PausedTimers:  s.topTopics(sum.paused, all),
		Holders:       s.topTopics(sum.held, all),
		PastRetention: s.topTopics(sum.pastRetention, -s.clock),
	}
}

func (s sheet) topGroups(r ranking, least int64) *apipb.TopGroups {
	count, names := r.top(least)
	top := &apipb.TopGroups{Count: count}
	for _, name := range names {
		f := s.groups.named(name)
		row := &apipb.GroupFigures{Name: name, Backlog: f.backlog, DeadLetters: f.deadLetters, Flow: f.recent.describe(s.recent)}
		if f.backlog > 0 {
			row.OldestAgeMs = max(s.clock-f.oldestClock, 0)
		}
		top.First = append(top.First, row)
	}
	return top
}

func (s sheet) topTopics(r ranking, least int64) *apipb.TopTopics {
	count, names := r.top(least)
	top := &apipb.TopTopics{Count: count}
	for _, name := range names {
		f := s.topics.named(name)
		row := &apipb.TopicFigures{Name: name, TimersPending: f.timers, TimersHeld: f.timersHeld}
		if f.timers > 0 && !f.paused {
			row.LateMs = max(s.asOf-f.firstDueMs, 0)
		}
		if f.heldBytes > 0 {
			row.Holder = &apipb.Holder{Topic: name, Group: f.holder, Messages: f.heldMessages, Bytes: f.heldBytes}
		}
		top.First = append(top.First, row)
	}
	return top
}

// HoldersOf returns the holders that an overview lists, for the caller to complete.
func HoldersOf(overview *apipb.OverviewResponse) (holders []*apipb.Holder) {
	for _, topic := range slices.Concat(overview.Holders.First, overview.PastRetention.First) {
		holders = append(holders, topic.Holder)
	}
	return holders
}
