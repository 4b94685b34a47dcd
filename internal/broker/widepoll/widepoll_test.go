package widepoll

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// fake is a shard whose one message can be had from a time on.
type fake struct {
	id uint32
	// readyIn is negative for never.
	readyIn, latency time.Duration
	repeat, down     bool
	// hollow says that the message is never this consumer's.
	hollow           bool
	refusal, takeErr error

	began  time.Time
	silent atomic.Pointer[time.Time]
	takes  int
}

const never = -1

func (f *fake) Peek(ctx context.Context) (*forwardpb.Prospect, error) {
	if f.down {
		<-ctx.Done()
		return nil, fault.New(apipb.Code_UNAVAILABLE, "shard %d is down", f.id)
	}
	select {
	case <-time.After(f.latency):
	case <-ctx.Done():
	}
	return &forwardpb.Prospect{Ready: f.readyIn >= 0 && time.Since(f.began) >= f.readyIn, Repeat: f.repeat}, f.refusal
}

func (f *fake) Watch(ctx context.Context) (*forwardpb.Prospect, error) {
	until := wait
	if f.readyIn >= 0 {
		until = f.readyIn
	}
	select {
	case <-time.After(time.Until(f.began.Add(until))):
	case <-ctx.Done():
	}
	return &forwardpb.Prospect{Ready: f.readyIn >= 0}, nil
}

func (f *fake) Take(context.Context) (*apipb.ReceiveResponse, error) {
	if f.takes++; f.hollow || f.takeErr != nil {
		return &apipb.ReceiveResponse{}, f.takeErr
	}
	return &apipb.ReceiveResponse{Deliveries: []*apipb.Delivery{{Shard: f.id}}}, nil
}

func (f *fake) SilentFor() time.Duration {
	if since := f.silent.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

func (f *fake) NoteSilence(since time.Time) { f.silent.CompareAndSwap(nil, &since) }

const wait = 20 * time.Second

// run returns the shard that delivered, or -1.
func run(stopping <-chan struct{}, fakes ...*fake) (from int, took time.Duration, _ error) {
	began, shards := time.Now(), make([]Shard, len(fakes))
	for i, f := range fakes {
		f.id, f.began, shards[i] = uint32(i), began, f
	}
	response, err := Run(context.Background(), shards, began.Add(wait), stopping)
	if took, from = time.Since(began), -1; len(response.GetDeliveries()) > 0 {
		from = int(response.Deliveries[0].Shard)
	}
	time.Sleep(longestPause) // The questions that are still open end.
	synctest.Wait()
	return from, took, err
}

func TestWhichShardServesAPollAndWhen(t *testing.T) {
	failure := func(code apipb.Code) error { return fault.New(code, "no") }
	for name, c := range map[string]struct {
		shards []*fake
		from   int
		took   time.Duration
		code   apipb.Code
	}{
		"the first to have a message":            {[]*fake{{readyIn: 3 * time.Second}, {readyIn: 2 * time.Second}}, 1, 2 * time.Second, 0},
		"none, at the end of the wait":           {[]*fake{{readyIn: never}, {readyIn: never}}, -1, wait, 0},
		"the one with the attempt, though later": {[]*fake{{}, {readyIn: never, repeat: true, latency: time.Millisecond}}, 1, time.Millisecond, 0},
		"a healthy one beside one that is down":  {[]*fake{{down: true}, {}}, 1, patience, 0},
		"none, and the error of one that's down": {[]*fake{{down: true}, {readyIn: never}}, -1, wait, apipb.Code_UNAVAILABLE},
		"a healthy one beside a damaged one":     {[]*fake{{takeErr: failure(apipb.Code_DAMAGED)}, {readyIn: time.Second}}, 1, time.Second, 0},
		"none, after a take that may have leased": {
			[]*fake{{takeErr: failure(apipb.Code_OUTCOME_UNKNOWN)}, {readyIn: time.Second}}, -1, 0, apipb.Code_OUTCOME_UNKNOWN,
		},
		"none, at a refusal": {[]*fake{{refusal: failure(apipb.Code_GROUP_NOT_FOUND)}, {readyIn: never}}, -1, 0, apipb.Code_GROUP_NOT_FOUND},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				from, took, err := run(nil, c.shards...)
				if from != c.from || took != c.took || fault.Encode(err).Code != c.code {
					t.Errorf("got shard %d after %v with %v, want %d after %v with %v", from, took, err, c.from, c.took, c.code)
				}
				if other := 1 - from; from >= 0 && c.shards[other].takeErr == nil && c.shards[other].takes > 0 {
					t.Errorf("shard %d was leased from too", other)
				}
			})
		})
	}
}

func TestAShardThatIsDownHoldsUpOnlyOnePoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		down, up := &fake{down: true}, &fake{}
		for _, want := range []time.Duration{patience, 0} {
			if from, took, err := run(nil, down, up); from != 1 || took != want {
				t.Errorf("got shard %d after %v with %v, want a wait of %v", from, took, err, want)
			}
		}
	})
}

func TestAShortPollWaitsForAnElectionButNotForAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shards := []Shard{&fake{down: true}, &fake{readyIn: never}}
		for _, want := range []time.Duration{electionTime, patience} {
			began := time.Now()
			if _, err := Run(t.Context(), shards, began, nil); time.Since(began) != want || fault.CodeOf(err) != apipb.Code_UNAVAILABLE {
				t.Errorf("got %v after %v, want a wait of %v", err, time.Since(began), want)
			}
		}
	})
}

func TestASlowShardDoesNotStarve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := &fake{}, &fake{latency: 100 * time.Millisecond}
		for range 200 {
			_, _, _ = run(nil, near, far)
		}
		if near.takes < 40 || far.takes < 40 { // Fair turns do that once in 10^17 runs.
			t.Errorf("the shards served %d and %d polls", near.takes, far.takes)
		}
	})
}

func TestMessagesForOthersMakeNoPollSpin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hollow := &fake{hollow: true}
		if from, took, err := run(nil, hollow, &fake{readyIn: never}); from != -1 || took != wait || err != nil || hollow.takes > int(wait/longestPause)+10 {
			t.Errorf("got shard %d after %v and %d takes, with %v", from, took, hollow.takes, err)
		}
	})
}

func TestAStoppingNodeServesOnlyWhatIsThere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stopping := make(chan struct{})
		close(stopping)
		for readyIn, want := range map[time.Duration]int{0: 1, time.Second: -1} {
			if from, took, err := run(stopping, &fake{readyIn: never}, &fake{readyIn: readyIn}); from != want || took != 0 || err != nil {
				t.Errorf("with a message in %v, got shard %d after %v with %v", readyIn, from, took, err)
			}
		}
	})
}
