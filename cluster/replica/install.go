package replica

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// installer receives one snapshot at a time. Raft knows nothing of the transfer, so the
// follower goes on answering heartbeats and votes meanwhile.
type installer struct {
	*core
	applier     *applier
	runner      *runner
	checkpoints *Checkpointer

	// lock covers an offer or a file's transfer, and the fields below.
	lock *lifecycle.Lock
	// index is that of the snapshot last offered, and missing is by file name.
	index   uint64
	missing map[string]MissingFile
}

// Install takes a leader's offer of a snapshot. It answers with the files to stage, and
// installs the snapshot once there are none.
func (h *Handler) Install(ctx context.Context, request *peerpb.InstallRequest) (*peerpb.InstallResponse, error) {
	snapshot, err := decodeSnapshot(request)
	if err != nil {
		return nil, err
	}
	if err := h.life.Acquire(ctx, h.installer.lock); err != nil {
		return nil, err
	}
	defer h.installer.lock.Unlock()
	if err := rpc.CheckSender(request.Leader, h.self.Id); err != nil {
		return nil, err
	}
	lineage := LineageOf(request.History).Then(raftstore.At(snapshot.Index, snapshot.Term))
	if err := h.divergence.checkLineage(request.Leader, request.Term, lineage); err != nil {
		return nil, err
	}
	term, err := h.follow(ctx, request.Leader, request.Term)
	if err != nil {
		return nil, err
	}
	answer := &peerpb.InstallResponse{Term: term}
	if term != request.Term {
		return answer, nil
	}
	if request.History != nil {
		h.divergence.accept(request.Leader, request.Term, request.History)
	}
	if !h.installer.holds(snapshot) {
		// Under the lock, so that no checkpoint deletes a file that is counted as present.
		err = h.installer.checkpoints.WithFilesStable(ctx, func() (err error) {
			answer.Lacks, err = h.installer.install(snapshot, lineage)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	answer.Success = len(answer.Lacks) == 0
	return answer, nil
}

// Stage takes the rest of a file that Install asked for.
func (h *Handler) Stage(ctx context.Context, request *peerpb.StageRequest, rest io.Reader) error {
	if err := h.life.Acquire(ctx, h.installer.lock); err != nil {
		return err
	}
	defer h.installer.lock.Unlock()
	return h.installer.stage(request, rest)
}

// holds reports whether the replica has all that a snapshot covers. Installing the snapshot
// then would move the state back, and drop later entries that the replica has acknowledged.
func (i *installer) holds(snapshot *raftstore.Snapshot) bool {
	return i.store.Log.Holds(snapshot.Index, snapshot.Term) || snapshot.Index <= i.machine.Applied()
}

// install returns the files that must be staged first, if there are any.
func (i *installer) install(snapshot *raftstore.Snapshot, lineage raftstore.Lineage) (wanted []*peerpb.FileRest, err error) {
	files, err := i.machine.Missing(snapshot.Manifest)
	if err != nil {
		return nil, err
	}
	if err := i.admit(files); err != nil {
		return nil, errors.Join(err, i.machine.FreeSpace())
	}
	i.index, i.missing = snapshot.Index, map[string]MissingFile{}
	for _, file := range files {
		i.missing[file.Name] = file
		wanted = append(wanted, &peerpb.FileRest{Name: file.Name, Offset: file.Staged})
	}
	if len(wanted) > 0 {
		return wanted, nil
	}

	i.runner.stop()
	if err = i.replaceState(snapshot, lineage); err == nil {
		err = i.runner.start()
	}
	if err != nil {
		i.life.Fail(fmt.Errorf("install the snapshot of entry %d: %w", snapshot.Index, err))
	}
	return nil, i.life.Failed()
}

func (i *installer) admit(files []MissingFile) error {
	if len(files) == 0 {
		return nil
	}
	var needed int64
	for _, file := range files {
		needed += file.Length - file.Staged
	}
	return i.disk.AdmitSnapshot(i.disk.Measure(i.machine), needed)
}

// replaceState runs while Raft is stopped.
func (i *installer) replaceState(snapshot *raftstore.Snapshot, lineage raftstore.Lineage) error {
	if err := i.life.Failed(); err != nil {
		return err
	}
	if i.holds(snapshot) {
		// Another leader has sent the entries since the last check. The next instance
		// starts from the newest snapshot, so bring that up to date.
		return i.checkpoints.takeIfChanged()
	}
	own := i.committedLineage()
	if end := own.End(); end.Last > 0 && end.Term != snapshot.Term && !lineage.Covers(end.Last) {
		i.logger.Warn("the leader does not know its history as far back as this node's, so the snapshot replaces it unchecked", "applied", end.Last)
	}
	if err := i.store.Log.SaveLineage(own.Then(lineage.Through(snapshot.Index)).Then(raftstore.At(snapshot.Index, snapshot.Term))); err != nil {
		return err
	}
	// The commit point. After a crash, the next start does the remaining steps.
	if err := i.store.Snapshots.Commit(snapshot); err != nil {
		return err
	}
	if err := i.store.Log.Reset(snapshot.Index); err != nil {
		return err
	}
	if err := i.store.Progress.Commit(snapshot.Index); err != nil {
		return err
	}
	i.checkpoints.snapshots.installs.Add(1)
	if err := i.machine.Restore(snapshot.Manifest); err != nil {
		return err
	}
	if err := i.applier.resume(snapshot); err != nil {
		return err
	}
	i.checkpoints.snapshots.sweep()
	i.logger.Info("installed a snapshot", "index", snapshot.Index)
	return nil
}

func (i *installer) stage(request *peerpb.StageRequest, rest io.Reader) error {
	name := request.File.GetName()
	file, missing := i.missing[name]
	if !missing || request.SnapshotIndex != i.index || request.File.GetOffset() != file.Staged {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "node %q is not waiting for %s from byte %d; offer the snapshot again",
			i.self.Name, fault.Quote(name), request.File.GetOffset())
	}
	// Whatever happens, the offset is out of date until the next offer.
	delete(i.missing, name)

	// The pipe keeps a slow sender from holding up Close.
	piped, pipe := io.Pipe()
	defer context.AfterFunc(i.life.Context(), func() { pipe.CloseWithError(i.life.ErrClosed()) })()
	defer func() { _ = piped.Close() }()
	go func() {
		received, err := io.Copy(pipe, rest)
		i.metrics.StagedBytes.Add(float64(received))
		pipe.CloseWithError(err)
	}()
	return file.Stage(piped)
}
