package cluster

import (
	"errors"
	"io"
	"os"

	"github.com/ferrymq/ferry/cluster/internal/layout"
	"github.com/ferrymq/ferry/cluster/repair"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/proposal"
)

// machine fits the broker's FSM to replica.StateMachine.
type machine struct {
	*fsm.FSM
	host *host
}

func openFSM(h *host, config Config, outcome repair.Outcome, manifest []byte, inFlight *proposal.Table) (*fsm.FSM, error) {
	tuning := config.Tuning
	state, err := fsm.Open(fsm.Config{
		Dir: string(layout.State(h.dir)), Manifest: manifest, InFlight: inFlight, Reserve: h.dir.Reserve(), Logger: h.logger, Metrics: h.metrics,
		SegmentBytes: tuning.SegmentBytes, MemoryBytes: tuning.MemoryBytes, Disk: tuning.Disk, BeforeKVWrite: tuning.BeforeKVWrite,
		Cache: config.Budgets.cacheFor(config), Shards: config.Budgets.Shards,
		Suspect: h.suspects.Add, Salvage: layout.DamagedState(h.dir), Recovered: outcome.Recovered, Diverged: outcome.Diverged,
	})
	if err != nil || !h.dir.Restored() {
		return state, err
	}
	// A restored backup takes the correction path, like any snapshot from elsewhere.
	if err = state.Restore(manifest); err == nil {
		err = h.dir.Settle()
	}
	if err != nil {
		return nil, errors.Join(err, state.Close())
	}
	return state, nil
}

func (m machine) Checkpoint() (replica.Checkpoint, error) { return m.FSM.Checkpoint() }

func (m machine) Missing(manifest []byte) (missing []replica.MissingFile, err error) {
	files, err := m.Lacks(manifest)
	for _, file := range files {
		missing = append(missing, replica.MissingFile{
			Name: file.Name, Length: file.Length, Staged: file.Staged, Stage: func(rest io.Reader) error { return m.Stage(file, rest) },
		})
	}
	return missing, err
}

// FreeSpace deletes a damaged shard, from which Missing has taken all that it could use.
func (m machine) FreeSpace() error { return os.RemoveAll(m.host.dir.DamagedPath()) }

func (m machine) Suspect(name string) { m.host.suspects.Add(name) }
