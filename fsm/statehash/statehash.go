// Package statehash hashes the state as of one log index, so that replicas can be compared.
// The hash covers logical content only: every key, every index entry, and every message that
// one of them points at, read back from disk. The layout of the files does not count, since
// each replica compacts by itself.
//
// A Job runs beside apply. Jobs has no lock, and the state machine serialises its use.
package statehash

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// keptJobs is how many verify commands can overlap.
const keptJobs = 4

// Input is a snapshot of the state.
type Input struct {
	Index uint64
	Level uint32
	// The job closes Rows.
	Rows    *kv.View
	Indexes []queue.Reader
	Log     *commitlog.Log
	// Files names the index files, which must stay while the job runs.
	Files *statepb.Manifest
}

// Job computes one hash.
type Job struct {
	index  uint64
	files  *statepb.Manifest
	cancel context.CancelFunc
	done   chan struct{}
	hash   string
	err    error
}

func (j *Job) running() bool {
	select {
	case <-j.done:
		return false
	default:
		return true
	}
}

// Wait returns the hash.
func (j *Job) Wait(ctx context.Context) (string, error) {
	select {
	case <-ctx.Done():
		return "", fmt.Errorf("it is still reading its data: %w", ctx.Err())
	case <-j.done:
	}
	if j.err != nil {
		return "", j.err
	}
	return j.hash, nil
}

// Jobs holds the newest few jobs, oldest first. Its zero value is empty.
type Jobs struct{ list []*Job }

// Start hashes a snapshot in the background, and calls onDamage if that meets corruption.
func (s *Jobs) Start(input Input, onDamage func()) {
	s.stopAllBut(keptJobs - 1)
	ctx, cancel := context.WithCancel(context.Background())
	job := &Job{index: input.Index, files: input.Files, cancel: cancel, done: make(chan struct{})}
	s.list = append(s.list, job)
	h := &hasher{digest: xxhash.New(), level: input.Level, log: input.Log, buffer: make([]byte, 0, 1<<20)}
	go func() {
		defer close(job.done)
		defer cancel()
		job.err = errors.Join(h.keys(ctx, input.Rows), h.indexes(ctx, input.Indexes), input.Rows.Close())
		if disk.IsDamage(job.err) {
			onDamage()
		}
		job.hash = fmt.Sprintf("%016x", h.digest.Sum64())
	}()
}

// Stop ends and forgets every job.
func (s *Jobs) Stop() { s.stopAllBut(0) }

func (s *Jobs) stopAllBut(newest int) {
	for len(s.list) > newest {
		s.list[0].cancel()
		<-s.list[0].done
		s.list = s.list[1:]
	}
}

// At returns the job for a log index, or nil.
func (s *Jobs) At(index uint64) *Job {
	if at := slices.IndexFunc(s.list, func(job *Job) bool { return job.index == index }); at >= 0 {
		return s.list[at]
	}
	return nil
}

// Reading returns the Files of each job that is still running.
func (s *Jobs) Reading() (files []*statepb.Manifest) {
	for _, job := range s.list {
		if job.running() {
			files = append(files, job.files)
		}
	}
	return files
}
