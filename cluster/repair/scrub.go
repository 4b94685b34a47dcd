package repair

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/cluster/internal/layout"
	"github.com/ferrymq/ferry/fsm/snapshot"
)

const (
	// firstScrub follows a start, which checks only part of a large state.
	firstScrub = time.Minute
	// idleFactor is how many times as long as it has worked a background check sleeps.
	idleFactor = 9
)

func (m *Monitor) scrubWhenDue() {
	every := m.node.ScrubEvery
	for pause := min(firstScrub, every); m.node.Life.Sleep(pause); pause = every {
		m.scrub()
	}
}

// scrub finds damage in what nobody reads, while another node still has an intact copy.
func (m *Monitor) scrub() {
	life, store := m.node.Life, m.node.Replica.Store()
	err := m.node.Replica.Checkpoints().WithFilesStable(life.Context(), func() error {
		m.config.NoteRewrite(store.Snapshots.Mend())
		m.config.NoteRewrite(store.Log.MendLastIndex())
		return nil
	})
	if err != nil {
		return
	}
	m.config.NoteRewrite(m.config.Dir.Mend())
	store.Scrub(life.Context())
	if m.node.State.CheckKV() != nil {
		m.node.Suspects.Add("")
	}
	for _, file := range m.stateFiles() {
		started := time.Now()
		if layout.State(m.config.Dir).Check(file) != nil {
			m.node.Suspects.Add(file.Name)
		}
		if !life.Sleep(idleFactor * time.Since(started)) {
			return
		}
	}
	m.config.Metrics.Scrubs.Inc()
}

func (m *Monitor) checkpointFiles() []snapshot.File {
	files, _ := snapshot.Files(m.node.Replica.Store().Snapshots.Newest().Manifest) // The state was opened from this manifest.
	return files
}

// stateFiles lists the last checkpoint's files, and the commit log as it is now.
func (m *Monitor) stateFiles() []snapshot.File {
	files, listed := m.node.State.Segments(), map[string]bool{}
	for _, segment := range files {
		listed[segment.Name] = true
	}
	return append(files, slices.DeleteFunc(m.checkpointFiles(), func(file snapshot.File) bool { return listed[file.Name] })...)
}
