package fsm

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// wantTimerCounts checks counts in buckets against a list of due times.
func (r *rig) wantTimerCounts(request *apipb.CountTimersRequest, dues []int64) {
	r.t.Helper()
	got, err := r.Query().CountTimers(r.t.Context(), request)
	r.must(err)
	between := func(from, to *int64) (count uint64) {
		for _, due := range dues {
			if (from == nil || due >= *from) && (to == nil || due <= *to) {
				count++
			}
		}
		return count
	}
	var sum uint64
	for i, bucket := range got.Buckets {
		adjacent := i == 0 || bucket.FromMs == got.Buckets[i-1].ToMs+1
		if sum += bucket.Count; !adjacent || bucket.ToMs-bucket.FromMs >= request.StepMs || bucket.Count != between(&bucket.FromMs, &bucket.ToMs) {
			r.t.Fatalf("%v gave the bucket %v, which holds %d", request, bucket, between(&bucket.FromMs, &bucket.ToMs))
		}
	}
	if want := between(request.FromMs, request.ToMs); got.Count != want || request.StepMs > 0 && sum != want {
		r.t.Fatalf("%v counts %d, and %d in its buckets; want %d", request, got.Count, sum, want)
	}
	if len(dues) > 0 && (got.GetFirstDueMs() != slices.Min(dues) || got.GetLastDueMs() != slices.Max(dues)) {
		r.t.Fatalf("the timers are said to be from %d to %d", got.GetFirstDueMs(), got.GetLastDueMs())
	}
}

func (s *simulation) compareTimerCounts(name string, topic *modelTopic) {
	var dues []int64
	for _, message := range topic.timers {
		dues = append(dues, message.due)
	}
	s.wantTimerCounts(&apipb.CountTimersRequest{Topic: name, StepMs: 700}, dues)
	s.wantTimerCounts(&apipb.CountTimersRequest{Topic: name, FromMs: new(s.now + 1), ToMs: new(s.now + 1500)}, dues)
}

// The replicas split their chunks at different moments, and must agree all the same.
func TestCountsOfManyTimersSurviveAnUpgradeCrashesAndSnapshots(t *testing.T) {
	t.Parallel()
	r, follower, random := newRig(t, 4<<20), newRig(t, 4<<20), rand.New(rand.NewPCG(5, 5))
	var dues []int64
	change := func() {
		var messages []*apipb.Message
		for range 900 {
			due := r.now + 1 + random.Int64N(1+random.Int64N(2)*5000)/7*7
			dues, messages = append(dues, due), append(messages, &apipb.Message{Id: fmt.Sprint(len(r.entries), "-", len(messages)), DueMs: new(due)})
		}
		r.do(produce("t", messages...))
		if random.IntN(3) == 0 {
			r.now += 100
			r.fireDue()
			dues = slices.DeleteFunc(dues, func(due int64) bool { return due <= r.now })
		}
	}
	check := func(replica *rig) {
		t.Helper()
		for _, request := range []*apipb.CountTimersRequest{
			{StepMs: 333}, {FromMs: new(r.now + random.Int64N(99)), StepMs: 250, AlignMs: new(int64(-3))}, {ToMs: new(r.now + random.Int64N(5000))},
		} {
			request.Topic = "t"
			replica.wantTimerCounts(request, dues)
		}
	}
	for round := range 6 {
		if round == 3 {
			if strings.Contains(r.tables(), "o") {
				t.Fatal("chunks are stored where the last release would find them")
			}
			r.do(upgrade())
		}
		change()
		for r.SplitTimerChunks() {
			check(r)
		}
		manifest := r.checkpoint(func() { r.SplitTimerChunks() }, func() { check(r) })
		if round%2 == 0 {
			follower.install(r, manifest)
			check(follower)
		}
		if change(); round%2 == 1 {
			r.crash(random)
		}
		check(r)
		r.agreesWith(follower)
		check(follower)
	}
	if !strings.Contains(r.tables(), "o") {
		t.Fatal("no chunk is stored")
	}
}

func TestARestoredBackupOfAnOlderLevelCountsItsTimers(t *testing.T) {
	t.Parallel()
	r := newRig(t, 4<<20)
	r.fill("early", 1500, &apipb.Message{DueMs: new(r.now + 10)})
	r.fill("late", 1500, &apipb.Message{DueMs: new(r.now + 20)})
	r.checkpoint()
	r.must(r.Close())
	var err error
	r.snapshot, err = Fork(r.folder, ForkConfig{Manifest: r.snapshot, RestoredAt: time.UnixMilli(r.now), HoldTimers: true})
	r.must(err)
	r.open()
	dues, steps := slices.Repeat([]int64{r.now + 10, r.now + 20}, 1500), 0
	for again := true; again; steps++ {
		r.wantTimerCounts(&apipb.CountTimersRequest{Topic: "t", StepMs: 5}, dues)
		again = r.SplitTimerChunks()
	}
	if steps < 3 || !strings.Contains(r.tables(), "o") {
		t.Fatalf("after %d steps the tables %q have rows", steps, r.tables())
	}
}

// A deposed leader may be counting when it gets a snapshot.
func TestASnapshotWaitsForACountThatIsUnderWay(t *testing.T) {
	t.Parallel()
	r, leader := newRig(t, 1<<20), newRig(t, 1<<20)
	leader.fill("m", 10, &apipb.Message{DueMs: new(r.now + 10)})
	r.follow(leader)
	leader.do(barrier())
	manifest := leader.checkpoint()
	r.stage(leader, manifest)
	topic, _ := r.state.Catalog.Topics.Get("t")
	counter, err := r.state.Timers.Counter(topic.Id)
	r.must(err)
	restored := make(chan error)
	go func() { restored <- r.Restore(manifest) }()
	select {
	case err := <-restored:
		t.Fatalf("the snapshot did not wait, and gave %v", err)
	case <-time.After(100 * time.Millisecond):
	}
	_, last, err := counter.Span()
	if r.must(errors.Join(err, counter.Close(), <-restored)); *last != r.now+10 {
		t.Fatalf("the last timer is due at %d", *last)
	}
}
