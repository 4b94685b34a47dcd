package fsm

import "github.com/ferrymq/ferry/fsm/state"

// SplitTimerChunks does a short step of the local upkeep that makes counting timers cheap, and says
// whether to call it again. Counts are exact without it.
func (f *FSM) SplitTimerChunks() (again bool) {
	// A failure stops the state machine, which is reported elsewhere.
	again, _ = state.Inspect(f.guard, func(s *state.State) (bool, error) { return s.Timers.SplitChunks(), nil })
	return again
}
