package replica

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ferrymq/ferry/internal/proposal"
)

// toy is a state machine that keeps a list of distinct ids. A command is an id, a space and
// padding. The empty id changes nothing. A snapshot is one file, and its manifest is that file's
// name and length.
type toy struct {
	dir      string
	inFlight *proposal.Table

	mu    sync.Mutex
	state toyState
	// truncations and installs count the two ways into the correction path.
	truncations, installs atomic.Int64
}

type toyState struct {
	Applied uint64
	IDs     []string
}

// receipt is the result of a command.
type receipt struct {
	index     uint64
	offset    int
	duplicate bool
}

func toyCommand(id string, padding int) []byte {
	return append([]byte(id+" "), make([]byte, padding)...)
}

func openToy(dir string, manifest []byte, inFlight *proposal.Table) (*toy, error) {
	m := &toy{dir: dir, inFlight: inFlight}
	if manifest == nil {
		return m, os.MkdirAll(dir, 0o700)
	}
	return m, m.load(manifest)
}

func (m *toy) Apply(entries []proposal.Entry) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, entry := range entries {
		m.state.Applied = entry.Index
		if entry.Data == nil {
			continue
		}
		var receipts []receipt
		header, err := proposal.Decode(entry.Data, func(command []byte) error {
			id := string(command[:bytes.IndexByte(command, ' ')])
			offset := slices.Index(m.state.IDs, id)
			duplicate := offset >= 0
			if id != "" && !duplicate {
				offset, m.state.IDs = len(m.state.IDs), append(m.state.IDs, id)
			}
			receipts = append(receipts, receipt{entry.Index, offset, duplicate})
			return nil
		})
		if err != nil {
			return err
		}
		m.inFlight.Complete(header.Batch, func(position int) (any, error) { return receipts[position], nil })
	}
	return nil
}

func (m *toy) current() toyState {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state
}

func (m *toy) Applied() uint64   { return m.current().Applied }
func (m *toy) DirtyBytes() int64 { return 0 }
func (m *toy) FreeSpace() error  { return nil }
func (m *toy) Suspect(string)    {}
func (m *toy) Close() error      { return nil }

func (m *toy) Truncated(uint64) {
	m.truncations.Add(1)
	m.inFlight.Release(m.inFlight.Newest(), errors.New("the log was truncated"))
}

func (m *toy) Restore(manifest []byte) error {
	m.installs.Add(1)
	m.inFlight.Release(m.inFlight.Newest(), errors.New("a snapshot was installed"))
	return m.load(manifest)
}

func (m *toy) load(manifest []byte) error {
	path, _, err := m.fileOf(manifest)
	if err != nil {
		return err
	}
	saved, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = toyState{}
	return json.Unmarshal(saved, &m.state)
}

func (m *toy) fileOf(manifest []byte) (path string, length int64, err error) {
	var index uint64
	_, err = fmt.Sscan(string(manifest), &index, &length)
	return filepath.Join(m.dir, fmt.Sprint(index)), length, err
}

type toyCheckpoint struct {
	dir   string
	state toyState
}

func (m *toy) Checkpoint() (Checkpoint, error) { return toyCheckpoint{m.dir, m.current()}, nil }

func (toyCheckpoint) Release() {}

func (c toyCheckpoint) Persist() ([]byte, error) {
	saved, err := json.Marshal(c.state)
	if err != nil {
		return nil, err
	}
	return fmt.Append(nil, c.state.Applied, len(saved)), os.WriteFile(filepath.Join(c.dir, fmt.Sprint(c.state.Applied)), saved, 0o600)
}

func (m *toy) Missing(manifest []byte) ([]MissingFile, error) {
	path, length, err := m.fileOf(manifest)
	if info, statErr := os.Stat(path); err != nil || statErr == nil && info.Size() == length {
		return nil, err
	}
	return []MissingFile{{Name: filepath.Base(path), Length: length, Stage: func(rest io.Reader) error {
		saved, err := io.ReadAll(rest)
		return errors.Join(err, os.WriteFile(path, saved, 0o600))
	}}}, nil
}

// OpenFile ignores the offset, since Missing never asks for part of a file.
func (m *toy) OpenFile(_ []byte, name string, _ int64) (io.ReadCloser, error) {
	return os.Open(filepath.Join(m.dir, name))
}

func (m *toy) Retain(manifests ...[]byte) error {
	files, err := filepath.Glob(filepath.Join(m.dir, "*"))
	for _, manifest := range manifests {
		kept, _, _ := m.fileOf(manifest)
		files = slices.DeleteFunc(files, func(file string) bool { return file == kept })
	}
	for _, file := range files {
		err = errors.Join(err, os.Remove(file))
	}
	return err
}
