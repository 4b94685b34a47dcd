package fsm

import (
	"testing"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/timer"
)

// The state has no store, so a read would panic.
func TestFiringReadsNoImportRowOfATopicThatHadNoImport(t *testing.T) {
	if err := noteImportedTimers(&state.State{}, 1, []timer.Timer{{Topic: 1}}); err != nil {
		t.Fatal(err)
	}
}
