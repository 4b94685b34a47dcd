package client

import (
	"testing"
	"testing/synctest"
)

// A period that began at the zero time would also be measured on the wall clock, and never end after a step back.
func TestANewWindowCountsWhatWasHandled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWindow(1)
		for range 30 {
			w.handled()
		}
		if count, _ := w.reserve(); count != 1+30/pollers {
			t.Errorf("a poll asks for %d messages", count)
		}
	})
}
