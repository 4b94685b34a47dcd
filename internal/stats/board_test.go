package stats

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const epoch = 1_800_000_000_000

// bench plays the state machine: one topic, which each group reads. Package fsm tests a board on a real one.
type bench struct {
	*Board
	t        *testing.T
	now      int64
	current  bool
	pending  Changes
	backlogs []uint64
}

const topicID = 1 << 30

func nameOf(group int) string { return fmt.Sprintf("g%03d", group) }

func newBench(t *testing.T, groups int) *bench { return newBenchWithin(t, groups, 2<<30) }

func newBenchWithin(t *testing.T, groups int, memoryBytes int64) *bench {
	b := &bench{t: t, now: epoch, current: true, backlogs: make([]uint64, groups)}
	b.Board = New(Config{Source: b, Now: func() int64 { return b.now }, Current: func() bool { return b.current }, MemoryBytes: memoryBytes})
	b.pending = Changes{Whole: true, Topics: []TopicReading{{ID: topicID, Name: "t", CreatedMs: epoch}}}
	for i := range groups {
		b.pending.Groups = append(b.pending.Groups, GroupReading{ID: uint64(i), Name: nameOf(i), CreatedMs: epoch})
		b.move(i, 0, 0)
	}
	b.must(b.Update())
	return b
}

func (b *bench) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *bench) Changes(now int64, most int) (*Changes, error) {
	if len(b.pending.Subscriptions) > most {
		return nil, nil
	}
	changes := b.pending
	b.pending, changes.Clock = Changes{}, now
	return &changes, nil
}

func (b *bench) move(group int, in, out uint64) {
	b.backlogs[group] += in - out
	b.pending.Subscriptions = append(b.pending.Subscriptions, SubscriptionReading{
		Group: uint64(group), Topic: topicID, Backlog: b.backlogs[group], OldestClock: epoch + int64(group), In: in, Out: out, Unmatched: int64(in - out),
	})
}

func (b *bench) pass(duration time.Duration) {
	for range duration.Milliseconds() / stepMs {
		b.now += stepMs
		b.must(b.Update())
	}
}

func (b *bench) history(group string) *apipb.HistoryResponse {
	history, err := b.History(&apipb.HistoryRequest{Group: group})
	b.must(err)
	return history
}

// wantPoints compares each step's backlog and rate in.
func wantPoints(t *testing.T, history *apipb.HistoryResponse, want ...string) {
	t.Helper()
	var got []string
	for _, point := range history.Points {
		got = append(got, map[bool]string{true: fmt.Sprint(point.Backlog, point.InRate), false: "gap"}[point.Known])
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHistoryHasAnHourAndThenCostsNothing(t *testing.T) {
	b := newBench(t, 100)
	b.pass(10 * time.Second)
	b.move(7, 50, 0)
	b.pass(20 * time.Second)
	wantPoints(t, b.history("g007"), "0 0", "50 5", "50 0", "50 0")
	if len(b.past.active) != 1 {
		t.Errorf("%d tracks have points, and one has changed", len(b.past.active))
	}
	b.pass(time.Hour)
	wantPoints(t, b.history("g007"), slices.Repeat([]string{"50 0"}, hourSteps)...)
	if len(b.past.active) != 0 || b.past.cluster.series != nil || b.history("").Points[0].Backlog != 50 {
		t.Errorf("an idle hour left %d tracks, and the cluster's as %v", len(b.past.active), b.past.cluster)
	}
}

func TestWhatANodeDidNotFollowIsAGapThatAnotherFills(t *testing.T) {
	for name, catchUp := range map[string]func(*bench){
		"entries": func(b *bench) { b.pending.FirstStamp = epoch + stepMs },
		"a snapshot": func(b *bench) {
			b.pending.Whole, b.pending.Topics, b.pending.Groups = true, []TopicReading{b.topics.byID[topicID].TopicReading}, []GroupReading{b.groups.byID[0].GroupReading}
		},
	} {
		t.Run(name, func(t *testing.T) {
			away, other := newBench(t, 1), newBench(t, 1)
			for range 4 {
				other.move(0, 100, 0)
				other.pass(10 * time.Second)
			}
			away.move(0, 100, 0)
			away.pass(10 * time.Second)
			away.current = false
			away.pass(20 * time.Second)
			wantPoints(t, away.history("g000"), "100 10", "gap", "gap", "gap")

			away.current = true
			away.move(0, 300, 0)
			catchUp(away)
			away.pass(30 * time.Second)
			other.pass(20 * time.Second)
			history := away.history("g000")
			wantPoints(t, history, "100 10", "gap", "gap", "gap", "400 0", "400 0", "400 0")
			FillGaps(history, other.history("g000"))
			wantPoints(t, history, "100 10", "200 10", "300 10", "400 10", "400 0", "400 0", "400 0")
		})
	}
}

func TestANodeThatCatchesUpWithinAStepCountsTheRestOfIt(t *testing.T) {
	late, other := newBench(t, 1), newBench(t, 1)
	other.move(0, 140, 0)
	other.pass(10 * time.Second)
	late.move(0, 100, 0)
	late.now, late.pending.FirstStamp = epoch+6000, epoch-1
	late.must(late.Update())
	late.move(0, 40, 0)
	late.now += 4000
	history := late.history("g000")
	wantPoints(t, history, "140 10", "140 10")
	if FillGaps(history, other.history("g000")); HasGaps(history) || history.Points[0].InRate != 14 {
		t.Errorf("with a node that followed the whole step: %v", history)
	}
}

func TestAClockThatStepsMakesNoBurst(t *testing.T) {
	for _, by := range []time.Duration{-time.Hour, 2 * time.Hour} {
		b := newBench(t, 1)
		b.move(0, 100, 0)
		b.pass(10 * time.Second)
		b.move(0, 5000, 0)
		b.now += by.Milliseconds()
		b.pass(30 * time.Second)
		overview, err := b.Overview(nil)
		b.must(err)
		points := b.history("g000").Points
		if last := points[len(points)-1]; !last.Known || last.Backlog != 5100 || overview.Groups.Flow.InRate != 0 ||
			slices.ContainsFunc(points, func(p *apipb.HistoryPoint) bool { return p.InRate > 0 }) {
			t.Errorf("after a step of %v: %v, and %v", by, overview.Groups, points)
		}
	}
}

func TestManyBusyGroupsShareABudgetAndLoseNoMessage(t *testing.T) {
	const groups, memoryBytes = 50, 512 << 10
	b := newBenchWithin(t, groups, memoryBytes)
	for range hourSteps + 100 {
		for group := range groups {
			b.move(group, 30, 20)
		}
		b.pass(10 * time.Second)
	}
	points := 0
	for _, track := range b.past.active {
		points += cap(track.points)
	}
	history := b.history("g001")
	if points*int(unsafe.Sizeof(point{})) > memoryBytes/20 || !history.Coarse || b.history("").Coarse {
		t.Errorf("room for %d points in %d bytes of memory, and coarse is %t", points, memoryBytes, history.Coarse)
	}
	for i, point := range history.Points {
		if math.Abs(point.InRate-3) > 0.01 || math.Abs(point.OutRate-2) > 0.01 {
			t.Fatalf("step %d has %v", i, point)
		}
	}
	_, ranking, err := b.RankGroups(&apipb.RankRequest{Limit: 1})
	if b.must(err); ranking.Flows[0].Growth != 60 || ranking.Flows[0].InRate != 3 {
		t.Errorf("the list has %v", ranking.Flows[0])
	}
}

func TestPagingAnOrderThatMovesListsEachRowOnce(t *testing.T) {
	const groups = 100
	for _, kept := range []bool{true, false} {
		b := newBench(t, groups)
		for group := range groups {
			b.move(group, uint64(1000+group), 0)
		}
		request, seen := &apipb.RankRequest{Sort: apipb.Sort_SORT_BACKLOG, Limit: 7}, []string{}
		for pages := 1; ; pages++ {
			names, ranking, err := b.RankGroups(request)
			b.must(err)
			if seen, request.Page = append(seen, names...), ranking.NextPage; request.Page == "" {
				break
			} else if pages > groups {
				t.Fatal("the list does not end")
			}
			b.move(groups-1, 0, 8) // The first row sinks through the list, and one from the end rises.
			b.move(pages, 500, 0)
			for i := 0; pages > 1 && i < 2*mostOrders; i++ { // Live views ask for first pages meanwhile.
				_, _, err := b.RankGroups(&apipb.RankRequest{Sort: request.Sort, Limit: 7})
				b.must(err)
			}
			if !kept {
				b.orders.kept = nil
			}
		}
		if distinct := len(slices.Compact(slices.Sorted(slices.Values(seen)))); kept && (len(seen) != groups || distinct != groups) {
			t.Errorf("%d rows, of which %d differ", len(seen), distinct)
		}
		if len(b.orders.kept) > mostOrders {
			t.Errorf("%d orders are kept", len(b.orders.kept))
		}
	}
}

func (b *bench) pageByBacklog(page string, scope *apipb.Scope) *apipb.Ranking {
	_, ranking, err := b.RankGroups(&apipb.RankRequest{Sort: apipb.Sort_SORT_BACKLOG, Limit: 2, Page: page, Scope: scope})
	b.must(err)
	return ranking
}

func TestListsThatHaveEndedLeaveRoomForNewOnes(t *testing.T) {
	b := newBench(t, 4)
	for range mostOrders {
		b.now++
		b.pageByBacklog(b.pageByBacklog("", nil).NextPage, nil)
	}
	b.now++
	first := b.pageByBacklog("", nil)
	b.now++
	b.pageByBacklog("", nil)
	b.now++
	if second := b.pageByBacklog(first.NextPage, nil); second.OrderedMs != first.OrderedMs {
		t.Errorf("the first page is in the order of %d, and the second in that of %d", first.OrderedMs, second.OrderedMs)
	}
}

func TestThePagesOfOneOrderHaveOneTime(t *testing.T) {
	b := newBench(t, 4)
	b.pageByBacklog("", nil)
	first := b.pageByBacklog("", nil)
	if second := b.pageByBacklog(first.NextPage, nil); second.OrderedMs != first.OrderedMs {
		t.Errorf("the first page is in the order of %d, and the second in that of %d", first.OrderedMs, second.OrderedMs)
	}
}

func heapBytes() int64 {
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	return int64(memory.HeapAlloc)
}

func TestKeptOrdersStayWithinASmallBudgetHoweverLargeTheRequests(t *testing.T) {
	const memoryBytes = 16 << 20
	b := newBenchWithin(t, 2000, memoryBytes)
	scope := &apipb.Scope{Grants: []*apipb.Grant{{Right: apipb.Right_RIGHT_ADMIN, Topics: "*", Groups: "*"}, {Topics: strings.Repeat("t", 256<<10)}}}
	before := heapBytes()
	for range mostOrders {
		b.pageByBacklog("", scope)
	}
	heapBytes() // A second collection empties the pools of buffers.
	if kept := heapBytes() - before; kept > memoryBytes/32 {
		t.Errorf("%d orders keep %d bytes", len(b.orders.kept), kept)
	}
	runtime.KeepAlive(b)
}

func TestASnapshotDropsWhatItLacksThoughTheClockHasSteppedBack(t *testing.T) {
	b := newBench(t, 2)
	b.move(1, 5, 0)
	b.pass(10 * time.Second)
	b.now -= time.Minute.Milliseconds()
	b.pending = Changes{Whole: true, Groups: []GroupReading{b.groups.byID[0].GroupReading}}
	overview, err := b.Overview(nil)
	if b.must(err); overview.Groups.Groups != 1 || overview.Groups.Backlog != 0 || overview.Topics.Topics != 0 {
		t.Errorf("got %v and %v", overview.Groups, overview.Topics)
	}
}

func TestAMachineWhoseClockStartsIn1970HasAHistory(t *testing.T) {
	b := newBench(t, 1)
	b.now = time.Minute.Milliseconds()
	b.pass(10 * time.Second)
	b.move(0, 50, 0)
	wantPoints(t, b.history("g000"), "50 50")
}

func TestAPageOfOneListIsNoPageOfAnother(t *testing.T) {
	b := newBench(t, 30)
	_, first, err := b.RankGroups(&apipb.RankRequest{Sort: apipb.Sort_SORT_BACKLOG, Limit: 1})
	b.must(err)
	for _, request := range []*apipb.RankRequest{
		{Sort: apipb.Sort_SORT_AGE, Page: first.NextPage}, {Sort: apipb.Sort_SORT_AGE, Page: "g001"}, {Sort: apipb.Sort_SORT_SIZE}, {Having: apipb.Having_HAVING_TIMERS},
	} {
		if _, _, err := b.RankGroups(request); fault.CodeOf(err) != apipb.Code_BAD_REQUEST {
			t.Errorf("%v: %v", request, err)
		}
	}
	for _, c := range []struct {
		grants []*apipb.Grant
		want   int
	}{{nil, 0}, {[]*apipb.Grant{{Right: apipb.Right_RIGHT_CONSUME, Topics: "t", Groups: "g02*"}}, 10}} {
		names, ranking, err := b.RankGroups(&apipb.RankRequest{Sort: apipb.Sort_SORT_BACKLOG, Page: first.NextPage, Scope: &apipb.Scope{Grants: c.grants}})
		if b.must(err); len(names) != c.want || ranking.Groups.Groups != uint64(c.want) {
			t.Errorf("with %v, another user's page gives %q and %v", c.grants, names, ranking.Groups)
		}
	}
}

func TestAGroupNeedsAttentionOnceItIsBehindOrGrowing(t *testing.T) {
	b := newBench(t, 8)
	b.move(0, 9, 0)         // Too few.
	b.move(1, 10_000, 9900) // A busy consumer has this many in hand.
	for group := 2; group < 8; group++ {
		b.move(group, uint64(10*group), 0)
	}
	want := func(growing, behind string) {
		t.Helper()
		overview, err := b.Overview(nil)
		b.must(err)
		spell := func(top *apipb.TopGroups) (text string) {
			for _, row := range top.First {
				text += row.Name[3:]
			}
			return fmt.Sprint(top.Count, ":", text)
		}
		if spell(overview.Growing) != growing || spell(overview.Behind) != behind {
			t.Errorf("growing %s and behind %s, want %s and %s", spell(overview.Growing), spell(overview.Behind), growing, behind)
		}
	}
	want("6:76543", "0:")
	b.pass(BehindAfter)
	want("0:", "1:0")
	b.now += 6
	want("0:", "7:01234")
}

func TestABusyOverviewSaysThatItIsOfTheLastStep(t *testing.T) {
	b := newBench(t, quickReadings+1)
	for group := range b.backlogs {
		b.move(group, 1, 0)
	}
	b.now += 3000
	overview, err := b.Overview(nil)
	if b.must(err); overview.AsOfMs != epoch || overview.Groups.Backlog != 0 {
		t.Errorf("as of %d: %v", overview.AsOfMs, overview.Groups)
	}
	b.pass(10 * time.Second)
	overview, err = b.Overview(nil)
	if b.must(err); overview.AsOfMs != b.now || overview.Groups.Backlog != quickReadings+1 {
		t.Errorf("as of %d: %v", overview.AsOfMs, overview.Groups)
	}
}

// BenchmarkBusyBoard gives the memory for each subscription, when as many as a cluster may have change at
// every step on a node with the least budget.
func BenchmarkBusyBoard(b *testing.B) {
	const names, readsEach = 50_000, 4
	for b.Loop() {
		before := heapBytes()
		source := &bench{now: epoch}
		board := New(Config{Source: source, Now: func() int64 { return source.now }, Current: func() bool { return true }, MemoryBytes: 128 << 20})
		for step := range uint64(12) {
			changes := &source.pending
			for id := range uint64(names) {
				changes.Topics = append(changes.Topics, TopicReading{ID: id, Name: fmt.Sprint("t", id), In: 1, Messages: step, Bytes: step, KeepsUnfinished: true})
				changes.Groups = append(changes.Groups, GroupReading{ID: names + id, Name: fmt.Sprint("g", id)})
				for read := range uint64(readsEach) {
					changes.Subscriptions = append(changes.Subscriptions, SubscriptionReading{Group: names + id, Topic: (id + read) % names, Backlog: step, In: 1, Unmatched: 1})
				}
			}
			if source.now += stepMs; board.Update() != nil {
				b.Fatal("the update failed")
			}
		}
		b.ReportMetric(float64(heapBytes()-before)/(names*readsEach), "B/subscription")
		runtime.KeepAlive(board)
	}
}
