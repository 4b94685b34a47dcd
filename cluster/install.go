package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

const (
	// installTimeout lets a follower checksum and load a large state.
	installTimeout = 10 * time.Minute
	// installRounds bounds the offers of one snapshot. Two are the rule: one to
	// learn what is lacking, and one after it is staged.
	installRounds = 4
)

// sendSnapshot offers a snapshot, and stages whatever the follower lacks of it.
func (l link) sendSnapshot(snapshot *raftstore.Snapshot) (*peerpb.InstallResponse, error) {
	l.follower.catchingUp.Store(snapshot.Index)
	for range installRounds {
		ctx, cancel := context.WithTimeout(l.ctx, installTimeout)
		answer, err := l.peer.Install(ctx, &peerpb.InstallRequest{Leader: l.sender(), Term: l.term, Snapshot: encodeSnapshot(snapshot), History: l.history()})
		cancel()
		if err != nil || len(answer.Lacks) == 0 {
			return answer, err
		}
		l.logger.Info("sending a snapshot", "to", l.nameOf(l.server.ID), "index", snapshot.Index, "files", len(answer.Lacks))
		for _, file := range answer.Lacks {
			if err := l.sendFile(snapshot, file); err != nil {
				// If the fault is in this node's copy, no later try would do better.
				l.suspect(file.Name)
				return nil, fmt.Errorf("send %s: %w", file.Name, err)
			}
		}
	}
	return nil, fmt.Errorf("the follower still lacks files after %d rounds", installRounds)
}

func (l link) sendFile(snapshot *raftstore.Snapshot, file *peerpb.FileRest) error {
	rest, err := l.fsm.OpenFile(snapshot.Manifest, file.Name, file.Offset)
	if err != nil {
		return err
	}
	defer func() { _ = rest.Close() }() // It was only read.
	return l.peer.Stage(l.ctx, &peerpb.StageRequest{SnapshotIndex: snapshot.Index, File: file}, rest)
}

// staging is the one snapshot that a follower is receiving. Raft knows nothing of
// it, so the follower goes on answering heartbeats and votes meanwhile.
type staging struct {
	lock  semaphore
	index uint64
	lacks map[string]fsm.File
}

const busyStaging = "another snapshot"

func (s service) Install(ctx context.Context, request *peerpb.InstallRequest) (*peerpb.InstallResponse, error) {
	snapshot, err := decodeSnapshot(request)
	if err != nil {
		return nil, err
	}
	if err := s.acquire(ctx, s.staging.lock, busyStaging); err != nil {
		return nil, err
	}
	defer s.staging.lock.release()
	if err := checkSender(request.Leader, s.self.Id); err != nil {
		return nil, err
	}
	lineage := lineageOf(request.History).Then(raftstore.At(snapshot.Index, snapshot.Term))
	if err := s.disputes.vetLineage(request.Leader, request.Term, lineage); err != nil {
		return nil, err
	}
	term, err := s.follow(ctx, request.Leader, request.Term)
	if err != nil {
		return nil, err
	}
	answer := &peerpb.InstallResponse{Term: term}
	if term != request.Term {
		return answer, nil
	}
	if request.History != nil {
		s.disputes.accept(request.Leader, request.Term, request.History)
	}
	if !s.holds(snapshot) {
		if answer.Lacks, err = s.install(ctx, snapshot, lineage); err != nil {
			return nil, err
		}
	}
	answer.Success = len(answer.Lacks) == 0
	return answer, nil
}

// holds reports whether the node has all that a snapshot covers. Installing it then
// would move the state back, and drop later entries that the node has acknowledged.
func (n *Node) holds(snapshot *raftstore.Snapshot) bool {
	return n.store.Log.Holds(snapshot.Index, snapshot.Term) || snapshot.Index <= n.machine.applied()
}

// install returns the files that must be staged first, if there are any.
func (n *Node) install(ctx context.Context, snapshot *raftstore.Snapshot, lineage raftstore.Lineage) ([]*peerpb.FileRest, error) {
	// Taken first, so that no checkpoint deletes a file that is counted as present.
	if err := n.acquire(ctx, n.lifecycle, busyLifecycle); err != nil {
		return nil, err
	}
	defer n.lifecycle.release()
	files, err := n.fsm.Lacks(snapshot.Manifest)
	if err != nil {
		return nil, err
	}
	if err := n.disk.admitFiles(files); err != nil {
		// Lacks has taken all that a damaged shard could give.
		return nil, errors.Join(err, os.RemoveAll(n.dir.DamagedPath()))
	}
	n.staging.index, n.staging.lacks = snapshot.Index, map[string]fsm.File{}
	var lacks []*peerpb.FileRest
	for _, file := range files {
		n.staging.lacks[file.Name] = file
		lacks = append(lacks, &peerpb.FileRest{Name: file.Name, Offset: file.Staged})
	}
	if len(lacks) > 0 {
		return lacks, nil
	}

	n.stopRaft()
	if err = n.replaceState(snapshot, lineage); err == nil {
		err = n.startRaft()
	}
	if err != nil {
		n.fail(fmt.Errorf("install the snapshot of entry %d: %w", snapshot.Index, err))
	}
	return nil, n.failed()
}

// replaceState runs while Raft is stopped.
func (n *Node) replaceState(snapshot *raftstore.Snapshot, lineage raftstore.Lineage) error {
	if err := n.failed(); err != nil {
		return err
	}
	if n.holds(snapshot) {
		// Another leader sent the entries since the last look. The next instance
		// starts from the newest snapshot, so bring that up to date.
		return n.checkpoint()
	}
	own := n.committedLineage()
	if end := own.End(); end.Last > 0 && end.Term != snapshot.Term && !lineage.Covers(end.Last) {
		n.logger.Warn("the leader does not know its history as far back as this node's, so the snapshot replaces it unchecked", "applied", end.Last)
	}
	if err := n.store.Log.Remember(own.Then(lineage.Through(snapshot.Index)).Then(raftstore.At(snapshot.Index, snapshot.Term))); err != nil {
		return err
	}
	// The commit point. After a crash, the next start does the other two steps.
	if err := n.store.Snapshots.Commit(snapshot); err != nil {
		return err
	}
	if err := n.store.Log.Reset(snapshot.Index); err != nil {
		return err
	}
	if err := n.store.Progress.Commit(snapshot.Index); err != nil {
		return err
	}
	n.shelf.installs.Add(1)
	if err := n.fsm.Restore(snapshot.Manifest); err != nil {
		return err
	}
	if err := n.machine.resume(snapshot); err != nil {
		return err
	}
	n.shelf.sweep()
	n.logger.Info("installed a snapshot", "index", snapshot.Index)
	return nil
}

func (s service) Stage(ctx context.Context, header *peerpb.StageRequest, rest io.Reader) error {
	if err := s.acquire(ctx, s.staging.lock, busyStaging); err != nil {
		return err
	}
	defer s.staging.lock.release()
	name := header.File.GetName()
	file, lacking := s.staging.lacks[name]
	if !lacking || header.SnapshotIndex != s.staging.index || header.File.GetOffset() != file.Staged {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "node %q is not waiting for %s from byte %d; offer the snapshot again",
			s.self.Name, fault.Quote(name), header.File.GetOffset())
	}
	// Whatever happens, the offset is out of date until the next offer.
	delete(s.staging.lacks, name)

	// A slow sender must not hold up Close.
	piped, pipe := io.Pipe()
	defer context.AfterFunc(s.ctx, func() { pipe.CloseWithError(s.errClosed()) })()
	defer func() { _ = piped.Close() }()
	go func() {
		received, err := io.Copy(pipe, rest)
		s.metrics.StagedBytes.Add(float64(received))
		pipe.CloseWithError(err)
	}()
	return s.fsm.Stage(file, piped)
}
