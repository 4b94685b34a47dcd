package paging

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var largeBody = make([]byte, limits.ReplyBytes/3)

// model has some shards' messages. Each shard's page ends at its limit, at the reply's size, or early at random.
type model struct {
	random *rand.Rand
	shards []uint32
	rows   map[uint32][]*apipb.Delivery
	// stalls is the chance that a page ends early, maybe with nothing.
	stalls float64
	calls  int
}

func newModel(seed uint64, stepsBack bool) *model {
	m := &model{random: rand.New(rand.NewPCG(seed, 0)), rows: make(map[uint32][]*apipb.Delivery), stalls: float64(seed%2) * 0.05}
	for _, id := range m.random.Perm(9)[:2+m.random.IntN(4)] {
		shard, now := uint32(id), int64(m.random.IntN(100))
		m.shards = append(m.shards, shard)
		for offset := range m.random.IntN(4) * m.random.IntN(40) {
			if now += int64(m.random.IntN(3)); stepsBack && m.random.IntN(10) == 0 {
				now -= 20
			}
			row := &apipb.Delivery{Shard: shard, Offset: uint64(offset), VisibleMs: now, Message: &apipb.Message{Id: fmt.Sprint(shard, "-", offset)}}
			if seed%50 == 0 && m.random.IntN(20) == 0 {
				row.Message.Body = largeBody
			}
			m.rows[shard] = append(m.rows[shard], row)
		}
	}
	return m
}

// inOrder is the whole list, if no clock has stepped back.
func (m *model) inOrder() (all []*apipb.Delivery) {
	for _, shard := range m.shards {
		all = append(all, m.rows[shard]...)
	}
	slices.SortFunc(all, func(a, b *apipb.Delivery) int {
		return cmp.Or(cmp.Compare(a.VisibleMs, b.VisibleMs), cmp.Compare(a.Shard, b.Shard), cmp.Compare(a.Offset, b.Offset))
	})
	return all
}

func (m *model) browse(shard uint32, request *apipb.BrowseRequest) (*apipb.BrowsePage, error) {
	m.calls++
	rows, gap, backward := m.rows[shard], 0, request.NewestFirst
	if request.Page != "" {
		if _, err := fmt.Sscanf(request.Page, "%d.%t", &gap, &backward); err != nil {
			return nil, err
		}
	} else if backward {
		gap = len(rows)
	}
	page, bytes, step, ahead := &apipb.BrowsePage{}, 0, 1, 0
	if request.Page != "" {
		page.PreviousPage = fmt.Sprintf("%d.%t", gap, !backward)
	}
	if backward {
		step, ahead = -1, -1
	}
	for ; ; gap += step {
		page.Starts = append(page.Starts, fmt.Sprintf("%d.%t", gap, backward))
		if gap+ahead < 0 || gap+ahead == len(rows) {
			break
		}
		bytes += rows[gap+ahead].SizeVT()
		if len(page.Deliveries) == limits.PageSize(request.Limit) || bytes > limits.ReplyBytes || m.random.Float64() < m.stalls {
			page.NextPage = page.Starts[len(page.Starts)-1]
			break
		}
		page.Deliveries = append(page.Deliveries, rows[gap+ahead])
	}
	if backward != request.NewestFirst {
		turn(page)
	}
	return page, nil
}

func idsOf(rows []*apipb.Delivery) (ids []string) {
	for _, row := range rows {
		ids = append(ids, row.Message.Id)
	}
	return ids
}

func TestPagesOfSeveralShardsHaveEachRowOnceAndInOrder(t *testing.T) {
	for seed := range uint64(300) {
		stepsBack := seed%3 == 2
		m := newModel(seed, stepsBack)
		request, want := &apipb.BrowseRequest{NewestFirst: m.random.IntN(2) == 0}, m.inOrder()
		read := func() *apipb.BrowsePage {
			request.Limit, m.calls = uint32(1+m.random.IntN(60)), 0
			page, err := Browse(request, m.shards, m.browse)
			if err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
			bytes := 0
			for _, row := range page.Deliveries {
				bytes += row.SizeVT()
			}
			if len(page.Deliveries) > int(request.Limit) || bytes > limits.ReplyBytes || m.calls > 2*len(m.shards) || len(page.Starts) > 0 {
				t.Fatalf("seed %d: a page of %d has %d rows and %d bytes, from %d calls", seed, request.Limit, len(page.Deliveries), bytes, m.calls)
			}
			return page
		}
		var forth, back []*apipb.Delivery
		for {
			page := read()
			if forth = append(forth, page.Deliveries...); page.NextPage == "" {
				back, request.Page = page.Deliveries, page.PreviousPage
				break
			} else if m.stalls == 0 && seed%50 != 0 && len(page.Deliveries) < int(request.Limit) {
				t.Fatalf("seed %d: a page of %d has %d rows, and no shard stopped early", seed, request.Limit, len(page.Deliveries))
			}
			request.Page = page.NextPage
		}
		for request.Page != "" {
			page := read()
			back, request.Page = append(page.Deliveries, back...), page.PreviousPage
		}
		for name, got := range map[string][]*apipb.Delivery{"forth": forth, "back": back} {
			if request.NewestFirst {
				slices.Reverse(got)
			}
			if stepsBack { // Only each shard's own order is promised.
				byShard := func(a, b *apipb.Delivery) int { return cmp.Compare(a.Shard, b.Shard) }
				slices.SortStableFunc(got, byShard)
				slices.SortFunc(want, func(a, b *apipb.Delivery) int { return cmp.Or(byShard(a, b), cmp.Compare(a.Offset, b.Offset)) })
			}
			if !slices.Equal(idsOf(got), idsOf(want)) {
				t.Fatalf("seed %d, going %s:\n got %v\nwant %v", seed, name, idsOf(got), idsOf(want))
			}
		}
	}
}

func TestATokenIsRefusedUnlessTheListGaveIt(t *testing.T) {
	shards := []uint32{1, 2}
	for _, page := range []string{
		"7", ".", ".!", token{cursors: []cursor{{3, "a"}}}.String(), token{cursors: []cursor{{1, "a"}, {1, "b"}}}.String(),
		token{cursors: []cursor{{1, "a"}, {2, "b"}, {2, "c"}}}.String(), token{cursors: []cursor{{1, "a"}}}.String() + "A",
	} {
		if _, err := parseToken(page, shards, "a list"); fault.CodeOf(err) != apipb.Code_BAD_REQUEST {
			t.Errorf("%q: got %v", page, err)
		}
	}
}

func TestAListOfOneShardKeepsItsTokens(t *testing.T) {
	for _, shards := range [][]uint32{{0}, {0, 1}} { // The second has grown since the first page.
		request := &apipb.TransactionsRequest{Page: "17"}
		list, err := Transactions(request, shards, func(shard uint32, asked *apipb.TransactionsRequest) (*apipb.TransactionList, error) {
			if shard != 0 || asked != request {
				t.Errorf("shard %d was asked %v", shard, asked)
			}
			return &apipb.TransactionList{NextPage: "23", Starts: []string{"17"}}, nil
		})
		if err != nil || list.NextPage != "23" || list.Starts != nil {
			t.Errorf("got %v, %v", list, err)
		}
	}
}

func TestAQueueIsMissingOnlyIfEveryShardLacksIt(t *testing.T) {
	for topic, has := range map[string]uint32{"%DLQ%some": 1, "%DLQ%none": 9, "orders": 1} {
		list, err := Timers(&apipb.TimersRequest{Topic: topic}, []uint32{0, 1, 2}, func(shard uint32, _ *apipb.TimersRequest) (*apipb.TimerList, error) {
			if shard != has {
				return nil, fault.New(apipb.Code_TOPIC_NOT_FOUND, "no such topic")
			}
			return &apipb.TimerList{Timers: []*apipb.Timer{{}}, Starts: []string{"0"}}, nil
		})
		if found := topic == "%DLQ%some"; (err == nil) != found || found && len(list.Timers) != 1 {
			t.Errorf("%s: got %v, %v", topic, list, err)
		}
	}
}

func TestTimerCountsAddUpOnOneGrid(t *testing.T) {
	count := func(far int64) (*apipb.TimerCounts, error) {
		first := &apipb.TimerBucket{FromMs: 5, ToMs: 9, Count: 1}
		return TimerCounts(&apipb.CountTimersRequest{StepMs: 10}, []uint32{0, 1, 2, 3}, func(shard uint32, _ *apipb.CountTimersRequest) (*apipb.TimerCounts, error) {
			return []*apipb.TimerCounts{
				{Count: 2, Buckets: []*apipb.TimerBucket{{FromMs: far, ToMs: far + 9, Count: 2}}, FirstDueMs: &far, LastDueMs: &far},
				{},
				{Count: 1, Buckets: []*apipb.TimerBucket{first.CloneVT()}, FirstDueMs: new(int64(7)), LastDueMs: new(int64(7))},
				{Count: 1, Buckets: []*apipb.TimerBucket{first.CloneVT()}, FirstDueMs: new(int64(6)), LastDueMs: new(int64(6))},
			}[shard], nil
		})
	}
	sum, err := count(30)
	got := fmt.Sprint(sum.GetCount(), sum.GetFirstDueMs(), sum.GetLastDueMs(), err)
	for _, bucket := range sum.GetBuckets() {
		got += fmt.Sprintf(", %d-%d:%d", bucket.FromMs, bucket.ToMs, bucket.Count)
	}
	if want := "4 6 30 <nil>, 5-9:2, 10-19:0, 20-29:0, 30-39:2"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if sum, err := count(9990); err != nil || len(sum.Buckets) != limits.Batch {
		t.Errorf("got %d buckets, %v", len(sum.GetBuckets()), err)
	}
	if _, err := count(10_000); err == nil || !strings.Contains(err.Error(), "1001 buckets") {
		t.Errorf("got %v", err)
	}
}

// queues is a model whose letters fail again as soon as they are redriven.
type queues struct {
	*model
	mu sync.Mutex
	// taken counts by id, and gone marks letters.
	taken map[string]int
	gone  map[*apipb.Delivery]bool
	// flaky has a shard refuse, take fewer, or lose its reply.
	flaky bool
}

func (q *queues) scan(shard uint32, request *apipb.DeadLetterSweep) (found []*apipb.Delivery, pageAt func(uint64) string, next string) {
	from, end := 0, len(q.rows[shard])
	if before, after, resumed := strings.Cut(request.Page, "-"); resumed {
		from, _ = strconv.Atoi(before)
		end, _ = strconv.Atoi(after)
	}
	pageAt = func(offset uint64) string { return fmt.Sprint(offset, "-", end) }
	for _, letter := range q.rows[shard][from:end] {
		if len(found) == int(request.Limit) || q.flaky && q.random.IntN(20) == 0 {
			return found, pageAt, pageAt(letter.Offset)
		} else if !q.gone[letter] {
			found = append(found, letter)
		}
	}
	return found, pageAt, ""
}

func (q *queues) sweeper() Sweeper {
	return Sweeper{
		Plan: func(shard uint32, request *apipb.DeadLetterSweep) (*forwardpb.SweepPlan, error) {
			found, pageAt, next := q.scan(shard, request)
			plan := &forwardpb.SweepPlan{NextPage: next}
			for _, letter := range found {
				plan.VisibleMs, plan.Starts = append(plan.VisibleMs, letter.VisibleMs), append(plan.Starts, pageAt(letter.Offset))
			}
			return plan, nil
		},
		Take: func(shard uint32, request *apipb.DeadLetterSweep) (*apipb.DeadLetterOutcome, error) {
			q.mu.Lock()
			defer q.mu.Unlock()
			if q.flaky && q.random.IntN(10) == 0 {
				return nil, fault.New(apipb.Code_UNAVAILABLE, "no leader")
			}
			found, _, next := q.scan(shard, request)
			outcome := &apipb.DeadLetterOutcome{Taken: idsOf(found), NextPage: next}
			for _, letter := range found {
				q.gone[letter], outcome.Offsets = true, append(outcome.Offsets, letter.Offset)
				q.taken[letter.Message.Id]++
				q.rows[shard] = append(q.rows[shard], &apipb.Delivery{Offset: uint64(len(q.rows[shard])), VisibleMs: 1000, Message: letter.Message})
			}
			return outcome, nil
		},
	}
}

func TestASweepTakesEachLetterOnceAndTheOldestFirst(t *testing.T) {
	for seed := range uint64(200) {
		q := &queues{model: newModel(seed, false), taken: make(map[string]int), gone: make(map[*apipb.Delivery]bool), flaky: seed%2 == 1}
		all := idsOf(q.inOrder())
		left, request := all, &apipb.DeadLetterSweep{}
		for ended := false; !ended; {
			request.Limit = uint32(1 + q.random.IntN(30))
			before := len(q.taken)
			outcome, err := q.sweeper().Sweep(request, q.shards)
			switch taken := outcome.GetTaken(); {
			case len(taken) != len(q.taken)-before || len(taken) > int(request.Limit) || len(outcome.GetShards()) != len(taken):
				t.Fatalf("seed %d: a page of %d took %d, and gave %v, %v", seed, request.Limit, len(q.taken)-before, outcome, err)
			case !q.flaky && !slices.Equal(slices.Sorted(slices.Values(taken)), slices.Sorted(slices.Values(left[:len(taken)]))):
				t.Fatalf("seed %d: took %v from %v", seed, taken, left)
			case err != nil, q.flaky && request.Page != "" && q.random.IntN(5) == 0: // The reply is lost.
			default:
				left, request.Page, ended = left[len(taken):], outcome.NextPage, outcome.NextPage == ""
			}
		}
		for _, id := range all {
			if q.taken[id] != 1 {
				t.Fatalf("seed %d: %s was taken %d times", seed, id, q.taken[id])
			}
		}
	}
}

func TestAnOffsetNamesALetterOnlyWithItsShard(t *testing.T) {
	for _, c := range []struct {
		filter *apipb.DeadLetterFilter
		shards []uint32
		want   string
	}{
		{&apipb.DeadLetterFilter{Offsets: []uint64{4}}, []uint32{0}, "[0]"},
		{&apipb.DeadLetterFilter{Offsets: []uint64{4}}, []uint32{0, 1}, "give the shard too"},
		{&apipb.DeadLetterFilter{Offsets: []uint64{4}, EndOffsets: map[uint32]uint64{1: 9}}, []uint32{0, 1}, "give the shard too"},
		{&apipb.DeadLetterFilter{EndOffset: new(uint64(4))}, []uint32{0, 1}, "give the shard too"},
		{&apipb.DeadLetterFilter{Offsets: []uint64{4}, Shard: new(uint32(1))}, []uint32{0, 1}, "[1]"},
		{&apipb.DeadLetterFilter{Offsets: []uint64{4}, Shard: new(uint32(2))}, []uint32{0, 1}, "is on shard 2"},
		{&apipb.DeadLetterFilter{EndOffsets: map[uint32]uint64{0: 3, 2: 9}}, []uint32{0, 1, 2}, "[0 2]"},
		{&apipb.DeadLetterFilter{EndOffsets: map[uint32]uint64{0: 3, 2: 9}}, []uint32{0, 1}, "is on shard 2"},
	} {
		shards, err := letterShards(c.filter, "", c.shards)
		if got := fmt.Sprint(shards, err); !strings.Contains(got, c.want) || (err == nil) != strings.HasPrefix(c.want, "[") {
			t.Errorf("%v on %v: got %s, want %s", c.filter, c.shards, got, c.want)
		}
	}
}
