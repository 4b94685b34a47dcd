package fsm

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/stats"
)

// watched is a rig with a board, which follows it through crashes.
type watched struct {
	*rig
	board *stats.Board
}

func (r *rig) watch() *watched {
	w := &watched{rig: r}
	w.board = stats.New(stats.Config{Source: w, Now: func() int64 { return w.now }, Current: func() bool { return true }, MemoryBytes: 1 << 30})
	r.must(w.board.Update())
	return w
}

func (w *watched) Changes(now int64, most int) (*stats.Changes, error) {
	return w.Query().Changes(now, most)
}

func (w *watched) overview() *apipb.OverviewResponse {
	overview, err := w.board.Overview(nil)
	w.must(err)
	return overview
}

// wantExact compares the board, which has read only what changed, with a scan of the state.
func (w *watched) wantExact() {
	w.t.Helper()
	got := w.overview()
	topics, err := w.Query().Topics(&apipb.Page{})
	w.must(err)
	groups, err := w.Query().GroupLag(w.now)
	w.must(err)
	holders, err := w.Query().Holders(w.now)
	w.must(err)
	lag, err := w.Query().TimerLag(w.now)
	w.must(err)
	same := func(what string, got, want proto.Message) {
		w.t.Helper()
		if !proto.Equal(got, want) {
			w.t.Fatalf("the board has %s as\n%v, and the state\n%v", what, got, want)
		}
	}

	allTopics := &apipb.TopicTotals{Topics: uint64(len(topics)), InRate: got.Topics.InRate}
	for _, topic := range topics {
		allTopics.Messages += topic.NextOffset - topic.FirstOffset - topic.Gaps
		allTopics.Bytes += topic.Bytes
		allTopics.TimersPending += topic.TimersPending
		allTopics.TimerBytes += topic.TimerBytes
		allTopics.LiteTopics += topic.LiteTopics
	}
	same("the topics", got.Topics, allTopics)

	allGroups, backlogs := &apipb.GroupTotals{Groups: uint64(len(groups)), Flow: got.Groups.Flow}, &apipb.TopGroups{}
	for _, group := range groups {
		allGroups.Backlog += group.Backlog
		if allGroups.DeadLetters += group.DeadLetters; group.Backlog > 0 {
			backlogs.Count++
			backlogs.First = append(backlogs.First, &apipb.GroupFigures{Name: group.Name, Backlog: group.Backlog, OldestAgeMs: group.OldestAgeMs, DeadLetters: group.DeadLetters})
		}
	}
	same("the groups", got.Groups, allGroups)
	slices.SortStableFunc(backlogs.First, func(a, b *apipb.GroupFigures) int { return cmp.Compare(b.Backlog, a.Backlog) })
	backlogs.First = backlogs.First[:min(5, len(backlogs.First))]
	for _, row := range got.Backlogs.First {
		row.Flow = nil
	}
	same("the backlogs", got.Backlogs, backlogs)

	if got.Holders.Count != uint64(len(holders)) || got.PausedTimers.Count != uint64(lag.PausedTopics) ||
		got.LateTimers.Count > 0 != (lag.OverdueMillis >= stats.LateAfter.Milliseconds()) {
		w.t.Fatalf("the board has %v, and the state %v and %+v", got, holders, lag)
	}
	overdue := slices.DeleteFunc(slices.Clone(holders), func(holder *apipb.Holder) bool { return holder.Overdue == 0 })
	if got.PastRetention.Count != uint64(len(overdue)) {
		w.t.Fatalf("past the retention, the board has %v, and the state %v", got.PastRetention, overdue)
	}
	slices.SortStableFunc(holders, func(a, b *apipb.Holder) int { return cmp.Compare(b.Bytes, a.Bytes) })
	for i, row := range got.Holders.First {
		w.must(w.Query().CountOverdue([]*apipb.Holder{row.Holder}, w.now))
		same("a holder", row.Holder, holders[i])
	}
}

func TestTheBoardAgreesWithAScanThroughRandomCommands(t *testing.T) {
	t.Parallel()
	timers, consumers := newSimulation(t, *firstSeed, make(events)), newConsumers(t, *firstSeed, make(events))
	for s, step := range map[*simulation]func(){timers: timers.step, consumers.simulation: consumers.step} {
		boards := map[*rig]*watched{s.rig: s.watch(), s.follower: s.follower.watch()}
		for i := range 400 {
			if step(); i%3 == 0 {
				boards[s.rig].wantExact()
			}
		}
	}
}

func TestTheBoardAgreesWithAScanThroughClassicPullsAndCommits(t *testing.T) {
	t.Parallel()
	world := newClassicWorld(t, *firstSeed)
	board := world.watch()
	for i := range 300 {
		if world.step(); i%3 == 0 {
			board.wantExact()
		}
	}
}

func TestTheBoardAgreesWithAScanAsBroadcastClientsComeAndGo(t *testing.T) {
	t.Parallel()
	s := newBroadcastSimulation(t, *firstSeed, make(events))
	boards := map[*rig]*watched{s.rig: s.watch(), s.follower: s.follower.watch()}
	for i := range 400 {
		if s.step(); i%3 == 0 {
			boards[s.rig].wantExact()
		}
	}
}

// It counts all that the process allocates, so it is not parallel.
func TestReadingWhichBroadcastClientsLeftCostsNoMoreThanTheirNumber(t *testing.T) {
	const groups, clients = 200, 5
	w := newRig(t, 1<<20).watch()
	w.do(upgrade())
	w.fill("m", 1, &apipb.Message{})
	var joins, deletions []*statepb.Command
	for group := range groups {
		name := fmt.Sprint("g", group)
		joins = append(joins, createGroup(name, &apipb.GroupConfig{Broadcast: new(true)}), tieGroup(name, "t"))
		for client := range clients {
			joins = append(joins, pollAs(name, fmt.Sprint(client)))
		}
		if group%2 == 0 {
			deletions = append(deletions, &statepb.Command{Kind: &statepb.Command_DeleteGroup{DeleteGroup: &apipb.Name{Name: name}}})
		}
	}
	var before, after runtime.MemStats
	for _, commands := range [][]*statepb.Command{joins, deletions} {
		batch, _ := w.pack(commands...)
		w.must(w.commit(batch))
		runtime.ReadMemStats(&before)
		w.must(w.board.Update())
		runtime.ReadMemStats(&after)
	}
	if each := (after.TotalAlloc - before.TotalAlloc) / (groups / 2 * clients); each > 2000 {
		t.Errorf("it allocated %d bytes for each client that left", each)
	}
	w.wantExact()
}

func (w *watched) pass(duration time.Duration) {
	for range duration / (10 * time.Second) {
		w.now += 10_000
		w.must(w.board.Update())
	}
}

func (w *watched) flowOf(group string) *apipb.Flow {
	_, ranking, err := w.board.RankGroups(&apipb.RankRequest{Match: group})
	w.must(err)
	return ranking.Flows[0]
}

func (r *rig) consume(group string, count uint32) {
	result, ack := r.do(pollOf(group, count, nil)), &statepb.Ack{}
	for _, leased := range result.Leased {
		ack.Claims = append(ack.Claims, claimOf(result, leased))
	}
	r.do(&statepb.Command{Kind: &statepb.Command_Ack{Ack: ack}})
}

func TestOnlyArrivalsAndConsumersMoveAGroupsRates(t *testing.T) {
	reset := func(w *watched, from *int64) {
		w.do(&statepb.Command{Kind: &statepb.Command_ResetGroup{ResetGroup: &apipb.ResetRequest{Group: "reader", Topic: "t", FromMs: from}}})
	}
	forget := &statepb.Command{Kind: &statepb.Command_Forget{Forget: &apipb.ForgetRequest{Group: "reader", Topic: "t"}}}
	// Each case starts with 600 old messages, of which reader has finished half. Its counts are over a minute.
	for name, c := range map[string]struct {
		act             func(w *watched)
		group           string
		in, out, growth int64
	}{
		"sends and acks": {func(w *watched) { w.fill("new", 120, &apipb.Message{}); w.consume("reader", 60) }, "reader", 120, 60, 60},
		"a first poll":   {func(w *watched) { w.consume("late", 60) }, "late", 0, 60, -60},
		"a new subscription": {func(w *watched) {
			w.do(&statepb.Command{Kind: &statepb.Command_CreateGroup{CreateGroup: &apipb.GroupRequest{Name: "late", Topics: []string{"t"}}}})
		}, "late", 0, 0, 0},
		"a reset to the start": {func(w *watched) { reset(w, new(int64(0))) }, "reader", 0, 0, 0},
		"a reset to the end":   {func(w *watched) { w.consume("reader", 60); reset(w, nil) }, "reader", 0, 60, -300},
		"a forgotten topic":    {func(w *watched) { w.do(forget) }, "reader", 0, 0, 0},
		"a topic forgotten and polled again": {func(w *watched) {
			w.do(forget)
			w.do(pollOf("reader", 1, nil))
		}, "reader", 0, 0, 0},
		"a topic made anew": {func(w *watched) {
			w.do(&statepb.Command{Kind: &statepb.Command_DeleteTopic{DeleteTopic: &apipb.Name{Name: "t"}}})
			w.fill("new", 900, &apipb.Message{})
			w.do(pollOf("reader", 1, nil))
		}, "reader", 0, 0, 0},
		"expiry as fast as the sends": {func(w *watched) {
			w.do(pollOf("reader", 10, nil))
			w.fill("new", 300, &apipb.Message{})
			w.do(&statepb.Command{Kind: &statepb.Command_UpdateTopic{UpdateTopic: &apipb.TopicRequest{
				Name: "t", Config: &apipb.TopicConfig{RetentionMs: new(int64(60_000)), KeepUnacked: new(false)},
			}}})
			w.expireDue()
		}, "reader", 300, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			w := newRig(t, 1<<20).watch()
			w.do(upgrade())
			w.fill("old", 600, &apipb.Message{})
			w.consume("reader", 300)
			w.pass(2 * time.Minute)
			c.act(w)
			want := &apipb.Flow{InRate: float64(c.in) / 60, OutRate: float64(c.out) / 60, Growth: c.growth}
			if got := w.flowOf(c.group); !proto.Equal(got, want) || w.overview().Growing.Count > 0 != (c.growth > 0) {
				t.Errorf("got %v with %v growing, want %v", got, w.overview().Growing, want)
			}
			w.wantExact()
		})
	}
}

func TestAReplayIsAGapAndNoBurst(t *testing.T) {
	leader, follower := newRig(t, 1<<20), newRig(t, 1<<20)
	leader.do(pollOf("reader", 1, nil))
	leader.fill("missed", 500, &apipb.Message{})
	follower.now += 30_000
	w := follower.watch()
	follower.follow(leader)
	w.pass(30 * time.Second)
	history, err := w.board.History(&apipb.HistoryRequest{Topic: "t"})
	w.must(err)
	var got []string
	for _, point := range history.Points {
		got = append(got, fmt.Sprint(point.Known, point.Backlog, point.InRate))
	}
	if want := append(slices.Repeat([]string{"false 0 0"}, 4), "true 500 0", "true 500 0", "true 500 0"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// BenchmarkOverview gives the median time of the overview after a send, among groups that each have a topic and a backlog.
// Limited is for a user whose grants show a tenth of them, and List is the first page by backlog.
func BenchmarkOverview(b *testing.B) {
	for _, groups := range []int{5000, 50_000} {
		r, backlog := newRig(b, 64<<20), uint64(0)
		r.do(upgrade())
		var commands []*statepb.Command
		for i := range groups {
			name := fmt.Sprintf("svc-%d-%d", i%10, i)
			commands = append(commands,
				&statepb.Command{Kind: &statepb.Command_CreateGroup{CreateGroup: &apipb.GroupRequest{Name: name, Topics: []string{name}}}},
				produce(name, &apipb.Message{Id: name}))
			backlog++
		}
		w := r.watch()
		for some := range slices.Chunk(commands, 1000) {
			batch, _ := r.pack(some...)
			r.must(r.commit(batch))
		}
		r.must(w.board.Update())
		afterASend := func(read func()) func(*testing.B) {
			return func(b *testing.B) {
				var spent []time.Duration
				for b.Loop() {
					backlog++
					batch, _ := r.pack(produce(fmt.Sprintf("svc-0-%d", backlog*10%uint64(groups)), &apipb.Message{Id: fmt.Sprint(backlog)}))
					r.must(r.commit(batch))
					began := time.Now()
					read()
					spent = append(spent, time.Since(began))
				}
				slices.Sort(spent)
				b.ReportMetric(float64(spent[len(spent)/2]), "ns/op")
			}
		}
		b.Run(fmt.Sprint("All/", groups), afterASend(func() {
			if got := w.overview().Groups; got.Backlog != backlog || got.Groups != uint64(groups) {
				b.Fatalf("got %v, want a backlog of %d", got, backlog)
			}
		}))
		b.Run(fmt.Sprint("Limited/", groups), afterASend(func() {
			_, err := w.board.Overview(&apipb.Scope{Grants: []*apipb.Grant{{Right: apipb.Right_RIGHT_ADMIN, Topics: "svc-0-*", Groups: "svc-0-*"}}})
			r.must(err)
		}))
		b.Run(fmt.Sprint("List/", groups), afterASend(func() {
			_, _, err := w.board.RankGroups(&apipb.RankRequest{Sort: apipb.Sort_SORT_BACKLOG, Limit: 50})
			r.must(err)
		}))
		w.pass(2 * time.Minute)
		b.Run(fmt.Sprint("IdleStep/", groups), func(b *testing.B) {
			w.pass(time.Hour)
			for b.Loop() {
				w.pass(10 * time.Second)
			}
		})
	}
}
