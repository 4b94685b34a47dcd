// Package plan answers what the leader asks before it proposes: which timers are due, what
// has expired, whether a poll would get anything. So the leader proposes only commands that
// will do something. The answers are advice, and apply checks everything again.
//
// A Planner is safe for concurrent use. It changes no replicated state, but it fills caches
// that apply shares, so a storage error in it stops the state machine.
package plan

import (
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/fsm/txn"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/timer"
)

// Planner plans the leader's commands. Each now is a cluster time.
type Planner struct {
	guard *state.Guard
	// These four are for the lock-free calls.
	cluster             func() *statepb.Root
	catalog             *state.Catalog
	wake, schedulesWake <-chan struct{}
	// expiryAfter is the last topic that DueExpiry looked at. The guard covers it.
	expiryAfter string
}

// New returns the planner of a guarded state.
func New(s *state.State, guard *state.Guard) *Planner {
	return &Planner{guard: guard, cluster: s.Cluster, catalog: &s.Catalog, wake: s.Timers.Wake(), schedulesWake: s.Schedules.Wake()}
}

// TimersWake is signalled when DueTimers should be called before the time that it gave.
func (p *Planner) TimersWake() <-chan struct{} { return p.wake }

// DueTimers returns the fire command, or nil, and when to ask again. The caller must call
// settle once it stops waiting for the command.
func (p *Planner) DueTimers(now int64) (fire *statepb.Fire, settle func(), again int64, err error) {
	var timers *timer.Store
	batch, err := state.Inspect(p.guard, func(s *state.State) (batch *timer.Batch, _ error) {
		timers = s.Timers
		batch, again = timers.Plan(now)
		return batch, nil
	})
	if batch == nil {
		return nil, nil, again, err
	}
	fire = &statepb.Fire{UntilMs: batch.Until}
	for _, share := range batch.Shares {
		fire.Shares = append(fire.Shares, &statepb.Fire_Share{TopicId: share.Topic, Count: uint32(share.Count)})
	}
	return fire, func() {
		p.guard.Lock()
		defer p.guard.Unlock()
		timers.Settle(batch)
	}, again, nil
}

// DueChecks returns, from a position on, up to limit of the transactions whose producer
// should be asked for a decision. It leaves out those that wanted refuses.
func (p *Planner) DueChecks(now int64, from uint64, limit int, wanted func(topic, producer string) bool) ([]txn.Undecided, error) {
	return state.Inspect(p.guard, func(s *state.State) (due []txn.Undecided, _ error) {
		clock, settings := s.ClockAt(now), s.Root.Settings
		s.Transactions.Each(from, func(open *statepb.Transaction) bool {
			wait := settings.GetTxnCheckAfterMs()
			if open.Checks > 0 {
				wait = settings.GetTxnCheckEveryMs()
			} else if open.CheckAfterMs != nil {
				wait = *open.CheckAfterMs
			}
			if !txn.Parked(open) && clock-open.Clock >= wait && wanted(s.Catalog.TopicsByID[open.TopicId].Name, open.Producer) {
				due = append(due, s.DescribeTransaction(open))
			}
			return len(due) < limit
		})
		return due, nil
	})
}

// CheckReset refuses a reset that would read a damaged index, at which apply would have to stop.
func (p *Planner) CheckReset(request *apipb.ResetRequest) error {
	_, err := state.Read(p.guard.ReadOnly(), func(v *state.View) (_ any, err error) {
		if topic, exists := v.Catalog.Topics.Get(request.Topic); exists && request.FromMs != nil {
			_, err = v.Queues.Index(topic.Id).Search(*request.FromMs)
		}
		return nil, v.Damage.Report(err)
	})
	return err
}

// DedupWindow is for how long the cluster remembers its sends.
type DedupWindow struct {
	// HeldMillis is less than WindowMillis while the rate of sends cuts the window short.
	WindowMillis, HeldMillis int64
}

// DedupWindow frees the memory of the sends that have left the window, and measures it.
func (p *Planner) DedupWindow(now int64) (DedupWindow, error) {
	return state.Inspect(p.guard, func(s *state.State) (DedupWindow, error) {
		s.Dedup.Trim()
		return DedupWindow{WindowMillis: s.Root.Settings.GetDedupWindowMs(), HeldMillis: s.Dedup.Millis(s.ClockAt(now))}, nil
	})
}
