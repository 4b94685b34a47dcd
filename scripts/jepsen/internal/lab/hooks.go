//go:build linux

package lab

import (
	"encoding/json"
	"os"
	"path/filepath"
	"time"
)

// hooks is the fault-injection file, which a node built with the faults tag polls.
type hooks struct {
	ClockOffsetMs int64 `json:"clock_offset_ms"`
	FailWrite     int64 `json:"fail_write"`

	FailKeyedWrite int64  `json:"fail_keyed_write,omitempty"`
	KeyedFile      string `json:"keyed_file,omitempty"`
}

func (n *Node) hooksPath() string { return filepath.Join(scratch, n.Name+"-faults.json") }

func (n *Node) changeHooks(change func(*hooks)) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	change(&n.hooks)
	text, err := json.Marshal(n.hooks)
	if err != nil {
		return err
	}
	temporary := n.hooksPath() + ".new"
	if err := os.WriteFile(temporary, text, 0o600); err != nil {
		return err
	}
	return os.Rename(temporary, n.hooksPath())
}

// SetClock skews the node's wall clock by offset.
func (n *Node) SetClock(offset time.Duration) error {
	return n.changeHooks(func(h *hooks) { h.ClockOffsetMs = offset.Milliseconds() })
}

// FailWrite makes one of the running process's next commit log writes fail.
func (n *Node) FailWrite() error { return n.changeHooks(func(h *hooks) { h.FailWrite++ }) }

// FailKeyedWrite fails the running process's next write to a KV store file whose name contains part.
func (n *Node) FailKeyedWrite(part string) error {
	return n.changeHooks(func(h *hooks) { h.FailKeyedWrite, h.KeyedFile = h.FailKeyedWrite+1, part })
}
