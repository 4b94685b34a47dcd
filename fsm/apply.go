package fsm

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/proposal"
	"github.com/ferrymq/ferry/internal/refusal"
)

// Apply applies committed entries, skipping any that it has applied before, and answers the
// requests that wait for them. An error means that this replica's state is undefined: the
// process must end, and recover by replay.
func (f *FSM) Apply(entries []proposal.Entry) error {
	f.guard.Lock()
	defer f.unlockAndNotify()
	for _, entry := range entries {
		if f.guard.Err() == nil && entry.Index > f.Applied() {
			if err := f.applyEntry(entry); err != nil {
				f.guard.Fail(fmt.Errorf("apply entry %d: %w", entry.Index, err))
			}
		}
	}
	if f.guard.Err() == nil {
		f.guard.Fail(f.state.KV.Commit())
		f.state.PublishDirty()
	}
	return f.guard.Err()
}

func (f *FSM) applyEntry(entry proposal.Entry) error {
	s := f.state
	if entry.Data == nil {
		s.SetApplied(entry.Index)
		return nil
	}
	header, commands, err := decodeEntry(entry.Data)
	if err != nil {
		return err
	}
	s.UnsavedBytes += int64(len(entry.Data))
	f.handlers.beginEntry(header.StampMillis)
	results := make([]*statepb.Result, len(commands))
	verify := false
	for i, command := range commands {
		results[i], err = f.handlers.apply(entry, command)
		verify = verify || command.GetVerify() != nil
		s.Queues.Trim()
		// The KV store's failure comes first, since it can cause the handler's.
		if err := cmp.Or(s.KV.Err(), err); err != nil {
			return err
		}
	}
	s.Dedup.Trim()
	if verify {
		if err := f.startHash(entry.Index); err != nil {
			return err
		}
	}
	s.SetApplied(entry.Index)
	f.inFlight.Complete(header.Batch, func(i int) (any, error) {
		if refused := fault.Decode(results[i].Fault); refused != nil {
			return nil, refused
		}
		return results[i], nil
	})
	return nil
}

// beginEntry takes an entry's stamp. Timers compare against the stamp, which may step back.
// Leases and expiries compare against the lease clock, which counts only the stamp's forward
// steps, so a corrected wall clock freezes none of them.
func (h *handlers) beginEntry(stamp int64) {
	s := h.state
	stamp = max(stamp, 0)
	s.Root.Clock, s.Root.StampMs = s.ClockAt(stamp), stamp
	s.Activity.Entry(stamp)
	s.Dedup.Advance()
	h.consume.filterWork = 0
}

// apply runs a command's handler, unless the command is stale or a retry. A refusal is
// returned in the result, and the error is a storage failure.
func (h *handlers) apply(entry proposal.Entry, command *statepb.Command) (*statepb.Result, error) {
	s, row, result := h.state, rowOf(command), &statepb.Result{Index: entry.Index}
	if command.Term != 0 && command.Term != entry.Term {
		result.Fault = fault.Encode(refusal.StaleTerm(command.Term, entry.Term))
		return result, nil
	}
	if cached := s.Results.Get(command.RequestId, s.Root.Clock); cached != nil {
		return replay(s, row, command, cached), nil
	}
	if row == nil {
		// Skipping it would leave this replica different from the others.
		return nil, errors.New("a command is unknown to this program; run a newer Ferry")
	}
	if err := row.apply(h, command, result); err != nil {
		return &statepb.Result{Index: entry.Index, Fault: fault.Encode(err)}, state.StorageError(err)
	}
	// An empty poll, or a command that is not finished, goes on under the same request id.
	if len(command.RequestId) > 0 && (len(result.Leased) > 0 || command.GetLease() == nil && !result.Unfinished) {
		s.Results.Put(command.RequestId, cachedForm(result, s.Root.FeatureLevel), s.Root.Clock)
	}
	return result, nil
}

func decodeEntry(data []byte) (header proposal.Header, commands []*statepb.Command, err error) {
	header, err = proposal.Decode(data, func(encoded []byte) error {
		command, err := decodeCommand(encoded)
		commands = append(commands, command)
		return err
	})
	return header, commands, err
}
