// Package faulthook injects clock offsets and write failures into a node, under the control of a
// JSON file. Only the build with the tag "faults" imports it. Hooks are safe for concurrent use.
//
//	{"clock_offset_ms": -5000, "fail_write": 3, "fail_keyed_write": 1, "keyed_file": ".sst"}
//
// The offset is added to the wall clock. Each time fail_write changes to a value other than 0, one
// later write to the commit log fails. The value at start does not count as a change, so a node
// that the failure killed can restart with the same file. fail_keyed_write does the same for a KV
// store file whose name contains keyed_file.
package faulthook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/commitlog"
)

const (
	pollInterval = 20 * time.Millisecond
	// boundaryWait is how long an armed failure is reserved for a segment allocation, which
	// happens in the middle of an apply. After that it may hit a checkpoint's sync too.
	boundaryWait = 3 * time.Second
)

// ErrInjected is the error of a write that was made to fail.
var ErrInjected = fmt.Errorf("injected write failure: %w", syscall.EIO)

type faults struct {
	ClockOffsetMs int64 `json:"clock_offset_ms"`
	FailWrite     int64 `json:"fail_write"`

	FailKeyedWrite int64  `json:"fail_keyed_write"`
	KeyedFile      string `json:"keyed_file"`
}

// Hooks is a clock and a commitlog.Disk that inject the faults in a file.
type Hooks struct {
	logger   hclog.Logger
	offsetMs atomic.Int64
	// armed is when a write failure was requested, or nil once it has been injected.
	armed atomic.Pointer[time.Time]
	// kvFile is a substring of the name of the KV store file whose next write fails, or nil.
	kvFile atomic.Pointer[string]
}

// Watch reads the file at path, and polls it until ctx ends. A missing or empty file changes
// nothing.
func Watch(ctx context.Context, path string, logger hclog.Logger) (*Hooks, error) {
	current, err := read(path, faults{})
	if err != nil {
		return nil, err
	}
	h := &Hooks{logger: logger}
	h.apply(faults{FailWrite: current.FailWrite, FailKeyedWrite: current.FailKeyedWrite}, current)
	go func() {
		ticker := time.NewTicker(pollInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			// A file that does not parse is being written.
			if next, err := read(path, current); err == nil {
				h.apply(current, next)
				current = next
			}
		}
	}()
	return h, nil
}

func read(path string, current faults) (next faults, err error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) || err == nil && len(content) == 0 {
		return current, nil
	}
	if err == nil {
		decoder := json.NewDecoder(bytes.NewReader(content))
		decoder.DisallowUnknownFields()
		err = decoder.Decode(&next)
	}
	if err != nil {
		return current, fmt.Errorf("read the faults in %s: %w", path, err)
	}
	return next, nil
}

func (h *Hooks) apply(before, now faults) {
	if now.FailWrite != before.FailWrite && now.FailWrite != 0 {
		h.armed.Store(new(time.Now()))
	}
	if now.FailKeyedWrite != before.FailKeyedWrite && now.FailKeyedWrite != 0 {
		h.kvFile.Store(&now.KeyedFile)
	}
	if now.ClockOffsetMs != before.ClockOffsetMs {
		h.offsetMs.Store(now.ClockOffsetMs)
		h.logger.Warn("injected clock offset", "ms", now.ClockOffsetMs)
	}
}

// Now returns the shifted wall clock. It strips the monotonic reading, which would hide the step.
func (h *Hooks) Now() time.Time {
	return time.Now().Round(0).Add(time.Duration(h.offsetMs.Load()) * time.Millisecond)
}

// Allocate implements commitlog.Disk.
func (h *Hooks) Allocate(file *os.File, size int64) error {
	if h.shouldFail(0, file.Name()) {
		return ErrInjected
	}
	return commitlog.SystemDisk{}.Allocate(file, size)
}

// Sync implements commitlog.Disk.
func (h *Hooks) Sync(path string, mapping []byte) error {
	if h.shouldFail(boundaryWait, path) {
		return ErrInjected
	}
	return commitlog.SystemDisk{}.Sync(path, mapping)
}

// KeyedWrite is called before each write to a file of the KV store.
func (h *Hooks) KeyedWrite(path string) error {
	part := h.kvFile.Load()
	if part == nil || !strings.Contains(filepath.Base(path), *part) || !h.kvFile.CompareAndSwap(part, nil) {
		return nil
	}
	h.logger.Warn("injected write failure", "file", path)
	return ErrInjected
}

// shouldFail consumes the armed failure, if it was armed at least minAge ago.
func (h *Hooks) shouldFail(minAge time.Duration, path string) bool {
	since := h.armed.Load()
	if since == nil || time.Since(*since) < minAge || !h.armed.CompareAndSwap(since, nil) {
		return false
	}
	h.logger.Warn("injected write failure", "file", path)
	return true
}
