// Package lifecycle says whether a replica, and the work around it, may go on. It has
// their shared context, their background goroutines and their first failure. Everything
// here is safe for concurrent use.
package lifecycle

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Config names the node in errors, and says what follows a failure.
type Config struct {
	Name   string
	Logger hclog.Logger
	// Explain completes the sentence "the node has stopped ...".
	Explain func(cause error) string
	// Report is called once, when the node is silent. It must not wait for Wait.
	Report func(cause error)
}

// State runs until Fail or Cancel.
type State struct {
	config Config
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	failure  atomic.Pointer[error]
	silence  atomic.Pointer[func()]
	stopping atomic.Bool
}

// New returns a running State.
func New(config Config) *State {
	s := &State{config: config}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// OnFailure has Fail call silence before it reports the failure.
func (s *State) OnFailure(silence func()) { s.silence.Store(&silence) }

// Fail silences the node for good: once it returns, nothing more is sent, answered or
// applied. Any goroutine may call it, Raft's included.
func (s *State) Fail(cause error) {
	why := s.config.Explain(cause)
	failure := fault.New(apipb.Code_UNAVAILABLE, "node %q has stopped %s: %v", s.config.Name, why, cause)
	if !s.failure.CompareAndSwap(nil, &failure) {
		return
	}
	s.config.Logger.Error("stopping "+why, "error", cause)
	if silence := s.silence.Load(); silence != nil {
		(*silence)()
	}
	s.config.Report(cause)
}

// Failed returns nil until Fail has been called.
func (s *State) Failed() error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Err returns the failure, or ErrClosed after Cancel, or nil.
func (s *State) Err() error {
	if err := s.Failed(); err != nil || s.ctx.Err() == nil {
		return err
	}
	return s.ErrClosed()
}

// ErrClosed is the answer to a call that meets a clean shutdown.
func (s *State) ErrClosed() error {
	return fault.New(apipb.Code_UNAVAILABLE, "node %q is shutting down", s.config.Name)
}

// BeginStop starts a clean shutdown. Work goes on until Cancel, so that a leader can
// transfer its leadership first.
func (s *State) BeginStop() { s.stopping.Store(true) }

// Stopping reports whether BeginStop has been called.
func (s *State) Stopping() bool { return s.stopping.Load() }

// Context ends at Cancel, and not at Fail.
func (s *State) Context() context.Context { return s.ctx }

// Cancel ends the context.
func (s *State) Cancel() { s.cancel() }

// Go runs a task that ends with the context.
func (s *State) Go(task func()) { s.tasks.Go(task) }

// Wait returns once every task has ended.
func (s *State) Wait() { s.tasks.Wait() }

// Sleep waits, and reports false if the context ends first.
func (s *State) Sleep(pause time.Duration) bool {
	select {
	case <-s.ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}

// Acquire takes a lock, unless the node stops or ctx ends first.
func (s *State) Acquire(ctx context.Context, lock *Lock) error {
	waiting, cancel := Within(ctx, s.ctx, math.MaxInt64)
	defer cancel()
	if !lock.LockWithin(waiting) {
		if s.ctx.Err() != nil {
			return s.ErrClosed()
		}
		return fault.New(apipb.Code_UNAVAILABLE, "node %q is still busy with %s; try again", s.config.Name, lock.holder)
	}
	err := s.Err()
	if err != nil {
		lock.Unlock()
	}
	return err
}
