package fsm

import (
	"context"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/fsm/statehash"
)

// startHash follows an entry that holds a verify command.
func (f *FSM) startHash(index uint64) error {
	s := f.state
	s.Flush()
	rows, err := s.KV.View()
	if err != nil {
		return err
	}
	f.hashes.Start(statehash.Input{
		Index: index, Level: s.Root.FeatureLevel, Rows: rows, Indexes: s.Queues.Snapshots(queue.NewBlockCache(rows)), Log: s.Log(), Files: f.files.Last(),
	}, func() { f.config.Suspect("") })
	return nil
}

// Hash returns the hash of the state as of the entry at an index, which must hold a verify
// command. It waits until this replica has applied the entry and hashed the state.
func (f *FSM) Hash(ctx context.Context, index uint64) (string, error) {
	for f.Applied() < index {
		select {
		case <-ctx.Done():
			return "", fmt.Errorf("it has applied entries up to %d, not yet %d: %w", f.Applied(), index, ctx.Err())
		case <-time.After(5 * time.Millisecond):
		}
	}
	job, err := state.Inspect(f.guard, func(*state.State) (*statehash.Job, error) { return f.hashes.At(index), nil })
	if err != nil {
		return "", err
	} else if job == nil {
		return "", fmt.Errorf("it has no hash for index %d, which a snapshot or newer checks replaced; verify again", index)
	}
	return job.Wait(ctx)
}
