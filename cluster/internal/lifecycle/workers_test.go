package lifecycle

import (
	"context"
	"testing"
	"testing/synctest"
)

func TestWorkersStartEveryTaskAtOnceAndEndWithTheirContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state := New(Config{})
		ctx, cancel := context.WithCancel(state.Context())
		workers, done := state.NewWorkers(ctx), make(chan int)
		for round := range 3 {
			if round == 2 {
				cancel()
			}
			// The first task ends only if the second runs beside it.
			relay := make(chan int)
			workers.Go(func() { done <- <-relay })
			workers.Go(func() { relay <- round })
			if got := <-done; got != round {
				t.Fatalf("round %d gave %d", round, got)
			}
			synctest.Wait()
		}
		cancel()
		state.Wait()
	})
}
