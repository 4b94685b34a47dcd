package state

import (
	"cmp"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// Guard is the lock that serialises apply, reads and the correction path. It also holds
// the first storage failure, after which the state is undefined.
type Guard struct {
	sync.Mutex
	state      *State
	err        error
	onFailure  func()
	failureLog rate.Sometimes
}

// ErrClosed is a Guard's error after Close.
var ErrClosed = errors.New("the state machine is closed")

// NewGuard guards a state. It calls onFailure, under the lock, at the first storage failure.
func NewGuard(state *State, onFailure func()) *Guard {
	return &Guard{state: state, onFailure: onFailure, failureLog: rate.Sometimes{Interval: LogPeriod}}
}

// Err returns the first storage failure, or ErrClosed. The caller holds the lock.
func (g *Guard) Err() error { return g.err }

// Fail stops the state machine, unless err is nil. The caller holds the lock.
func (g *Guard) Fail(err error) {
	if err != nil && g.err == nil {
		g.err = err
		g.onFailure()
	}
}

// Close fails every later read. The caller holds the lock.
func (g *Guard) Close() { g.err = ErrClosed }

// StorageError returns err unless it is a refusal. A refusal is a *fault.Error, and is a
// result that every replica reaches alike. Any other error is this replica's own.
func StorageError(err error) error {
	if _, refused := errors.AsType[*fault.Error](err); refused {
		return nil
	}
	return err
}

// Inspect runs a read that may fill caches which apply relies on. A storage error can leave
// those wrong, so it stops the state machine.
func Inspect[T any](g *Guard, read func(*State) (T, error)) (answer T, err error) {
	g.Lock()
	defer g.Unlock()
	if g.err == nil {
		answer, err = read(g.state)
		g.Fail(g.state.KV.Err())
		g.Fail(StorageError(err))
	}
	if g.err != nil {
		var none T
		return none, refusal.StateUnreadable(g.err)
	}
	return answer, err
}

// ReadOnly gives access to a View, and no way to stop the state machine.
type ReadOnly struct{ guard *Guard }

// ReadOnly narrows the guard.
func (g *Guard) ReadOnly() ReadOnly { return ReadOnly{g} }

// Log returns the commit log. It is lock-free.
func (r ReadOnly) Log() *commitlog.Log { return r.guard.state.Log() }

// Sharding is nil until the split. It is lock-free.
func (r ReadOnly) Sharding() *statepb.Sharding { return r.guard.state.Cluster().Sharding }

// Read runs a read that fills no such cache. A storage error fails only that read, since
// the state is still what it was.
func Read[T any](r ReadOnly, read func(*View) (T, error)) (none T, _ error) {
	g := r.guard
	g.Lock()
	defer g.Unlock()
	if g.err != nil {
		return none, refusal.StateUnreadable(g.err)
	}
	answer, err := read(&g.state.View)
	switch failure := cmp.Or(g.state.KV.TakeErr(), StorageError(err)); {
	case failure == nil:
		return answer, err
	case disk.IsDamage(failure):
		return none, g.state.Damage.Report(failure)
	default:
		g.failureLog.Do(func() { g.state.Damage.logger.Error("a query failed on storage", "error", failure) })
		return none, refusal.StateUnreadable(failure)
	}
}

// LogPeriod is the least time between two log lines about one kind of event.
const LogPeriod = 5 * time.Second

// DamageReporter starts a repair for a read that failed without changing the state.
type DamageReporter struct {
	logger    hclog.Logger
	onDamage  func()
	sometimes rate.Sometimes
}

func newDamageReporter(logger hclog.Logger, onDamage func()) *DamageReporter {
	return &DamageReporter{logger: logger, onDamage: onDamage, sometimes: rate.Sometimes{Interval: LogPeriod}}
}

// Report returns the refusal for the read's caller, or nil if err is nil.
func (d *DamageReporter) Report(err error) error {
	if err == nil {
		return nil
	}
	d.sometimes.Do(func() {
		d.onDamage()
		d.logger.Error("cannot read the state", "error", err)
	})
	return refusal.StateDamaged(err)
}
