package repair

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/cluster/internal/layout"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/disk"
)

// handleDamage checks suspects, and stops the node for repair when the cluster can spare it.
// Until then the node serves all that is intact, and does not lead if another can.
func (m *Monitor) handleDamage() {
	life, limit, known := m.node.Life, m.config.Timeouts, m.unrepaired
	// After a repair that failed, the next is unlikely to do better at once.
	notBefore, pause := time.Now(), limit.RPC()
	if len(known) > 0 {
		notBefore = notBefore.Add(4 * limit.Stall())
	}
	for {
		if len(known) == 0 {
			select {
			case <-life.Context().Done():
				return
			case <-m.node.Suspects.added:
			}
		}
		started := time.Now()
		found := m.checkSuspects(known)
		worked := time.Since(started)
		if m.setDamaged(found != nil); found == nil {
			known, pause = nil, limit.RPC()
		} else {
			// Back off, since each try may fetch whole files from every peer.
			pause = min(pause*3/2, 4*limit.Stall())
			if len(found.files) > len(known) {
				m.config.Logger.Error("found damage", "error", found)
			}
			if known = found.files; m.node.CanReopen {
				m.stepDown()
				if time.Now().After(notBefore) && m.stopIfRepairable(found) {
					return
				}
			}
		}
		if !life.Sleep(max(pause, idleFactor*worked)) {
			return
		}
	}
}

// checkSuspects returns the damage among the suspects and the files known to be damaged.
func (m *Monitor) checkSuspects(known []snapshot.File) *DamageError {
	picked, all := m.node.Suspects.take(m.stateFiles())
	// The first pass takes no lock, so it may fail on a file that is being replaced.
	failed := slices.DeleteFunc(picked, func(file snapshot.File) bool {
		return m.node.Life.Context().Err() != nil || layout.State(m.config.Dir).Check(file) == nil
	})
	found := m.confirm(m.stateFiles, append(failed, known...))
	if found == nil && all {
		if err := m.node.State.CheckKV(); disk.IsDamage(err) {
			found = &DamageError{cause: err}
		}
	}
	return found
}

// confirm checks files again while no checkpoint, install or compaction can replace them.
func (m *Monitor) confirm(list func() []snapshot.File, suspects []snapshot.File) *DamageError {
	if len(suspects) == 0 {
		return nil
	}
	checkpoints := m.node.Replica.Checkpoints()
	found, _ := errors.AsType[*DamageError](checkpoints.WithFilesStable(m.node.Life.Context(), func() (err error) {
		checkpoints.WithoutCheckpoint(func() { err = findDamage(sameNames(suspects)(list()), layout.State(m.config.Dir).Check) })
		return err
	}))
	return found
}

// stepDown has an intact node lead, if there is one.
func (m *Monitor) stepDown() {
	if !m.node.Replica.Leadership().Local {
		return
	}
	if err := m.node.Transfer(); err != nil {
		m.config.Throttled.Warn("this node leads though it has damaged files", "reason", err)
	}
}

// stopIfRepairable stops the node if its repair will be quick, or if a quorum remains without it.
func (m *Monitor) stopIfRepairable(found *DamageError) bool {
	// Files that no checkpoint holds are rebuilt from the Raft log.
	saved := m.confirm(m.checkpointFiles, found.files)
	if saved != nil && !m.canBeSpared() {
		if err := fetchFiles(m.node.Life.Context(), m.config, saved.files); err != nil {
			m.config.Throttled.Warn("cannot repair this node yet", "reason", fmt.Errorf("the cluster needs its vote, and %w", err))
			return false
		}
	}
	m.node.Life.Fail(cmp.Or(saved, found))
	return true
}

// canBeSpared reports whether the other voters that are ready make a quorum.
func (m *Monitor) canBeSpared() bool {
	voters, ready := m.node.Replica.Servers().Voters(), 0
	for _, answer := range m.node.Peers.ProbeAll(m.node.Life.Context(), voters.Without(m.config.Self.Id)) {
		if answer.GetReady() {
			ready++
		}
	}
	return ready > len(voters)/2
}
