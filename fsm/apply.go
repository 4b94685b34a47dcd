package fsm

import (
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/proposal"
)

// Apply applies committed entries, skipping any that it has applied before, and
// answers the requests that wait for them. An error means that this replica's
// state is undefined: the process must end, and recover by replay.
func (f *FSM) Apply(entries []proposal.Entry) error {
	f.mu.Lock()
	defer f.unlockAndNotify()
	for _, entry := range entries {
		if f.err == nil && entry.Index > f.Applied() {
			if err := f.applyEntry(entry); err != nil {
				f.fail(fmt.Errorf("apply entry %d: %w", entry.Index, err))
			}
		}
	}
	if f.err == nil {
		f.fail(f.keyed.Commit())
		f.publishDirty()
	}
	return f.err
}

// fail records a storage failure, if err is one.
func (f *FSM) fail(err error) {
	if err != nil && f.err == nil {
		f.err = err
		f.inFlight.Close(errors.New("the node's storage failed"))
	}
}

func (f *FSM) applyEntry(entry proposal.Entry) error {
	if entry.Data == nil {
		f.applied.Store(entry.Index)
		return nil
	}
	header, commands, err := decodeEntry(entry.Data)
	if err != nil {
		return err
	}
	f.unsavedBytes += int64(len(entry.Data))
	f.advanceTime(header.StampMillis)
	f.filtered = 0
	results := make([]*statepb.Result, len(commands))
	verify := false
	for i, command := range commands {
		results[i] = f.applyCommand(entry, command)
		verify = verify || command.GetVerify() != nil
		f.queues.Trim()
		if err := f.keyed.Err(); err != nil {
			return err
		}
	}
	if verify {
		if err := f.startHash(entry.Index); err != nil {
			return err
		}
	}
	f.applied.Store(entry.Index)
	f.inFlight.Complete(header.Batch, func(i int) (any, error) {
		if rejection := fault.Decode(results[i].Fault); rejection != nil {
			return nil, rejection
		}
		return results[i], nil
	})
	return nil
}

// advanceTime takes an entry's stamp. Timers compare against the stamp, which
// may step back. Leases and expiries compare against the clock, which counts
// only its forward steps, so a corrected wall clock freezes none of them.
func (f *FSM) advanceTime(stamp int64) {
	stamp = max(stamp, 0)
	f.root.Clock, f.root.StampMs = f.clockAt(stamp), stamp
	f.root.DedupFloorClock = max(f.root.DedupFloorClock, f.root.Clock-f.dedupWindow(f.root.Clock))
}

// clockAt is what the clock would read in an entry stamped now.
func (f *FSM) clockAt(now int64) int64 { return f.root.Clock + max(0, now-f.root.StampMs) }

func (f *FSM) applyCommand(entry proposal.Entry, command *statepb.Command) *statepb.Result {
	result := &statepb.Result{Index: entry.Index}
	if command.Term != 0 && command.Term != entry.Term {
		result.Fault = fault.Encode(fault.New(apipb.Code_NOT_LEADER,
			"a command decided in term %d reached the log in term %d", command.Term, entry.Term))
		return result
	}
	if earlier := f.recall(command.RequestId, f.root.Clock); earlier != nil {
		return f.retell(command, earlier)
	}
	if rejection := f.dispatch(command, result); rejection != nil {
		return &statepb.Result{Index: entry.Index, Fault: fault.Encode(rejection)}
	}
	// An empty poll, or a command that is not finished, goes on under the same id.
	if len(command.RequestId) > 0 && (len(result.Leased) > 0 || command.GetLease() == nil && !result.Unfinished) {
		f.memos.add(&statepb.Memo{RequestId: command.RequestId, Clock: f.root.Clock, Result: f.storedForm(result)})
		f.expireMemos()
	}
	return result
}

// dispatch returns only rejections, which every replica reaches alike. Storage
// failures stick in the keyed store.
func (f *FSM) dispatch(command *statepb.Command, result *statepb.Result) (rejection error) {
	row := rowOf(command)
	if row == nil {
		// Skipping it would leave this replica different from the others.
		f.keyed.Fail(errors.New("a command is unknown to this program; run a newer Ferry"))
		return nil
	}
	return row.apply(f, command, result)
}
