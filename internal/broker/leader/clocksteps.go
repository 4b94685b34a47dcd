package leader

import (
	"sync"

	"github.com/ferrymq/ferry/fsm"
)

// ClockStepped has the loops and the waiting polls read cluster time again. They sleep on the
// monotonic clock, and would otherwise notice a step only when they next wake.
func (l *Leader) ClockStepped() {
	l.clockSteps.announce()
	l.queues.wake([]fsm.Change{{}})
}

// clockSteps tells any number of sleepers about the next step of the clock.
type clockSteps struct {
	mu      sync.Mutex
	stepped chan struct{}
}

func (s *clockSteps) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stepped == nil {
		s.stepped = make(chan struct{})
	}
	return s.stepped
}

func (s *clockSteps) announce() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stepped != nil {
		close(s.stepped)
		s.stepped = nil
	}
}
