package fsm

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/txn"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/timer"
)

// keptHashes is how many verify commands can overlap.
const keptHashes = 4

// hashJob hashes the state as of one index, beside apply. It covers logical
// content only: every key, every index entry, and every message that one of
// them points at, read back from disk. How those lie in files does not count.
type hashJob struct {
	index uint64
	// reads names the index files that must stay while it runs.
	reads  *statepb.Manifest
	cancel context.CancelFunc
	done   chan struct{}
	hash   string
	err    error
}

func (j *hashJob) running() bool {
	select {
	case <-j.done:
		return false
	default:
		return true
	}
}

func (f *FSM) startHash(index uint64) error {
	f.stopHashes(keptHashes - 1)
	f.flush()
	view, err := f.keyed.View()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	job := &hashJob{index: index, reads: f.manifest, cancel: cancel, done: make(chan struct{})}
	f.hashes = append(f.hashes, job)
	h := &hasher{digest: xxhash.New(), level: f.root.FeatureLevel, log: f.log.Load(), buffer: make([]byte, 0, 1<<20)}
	indexes := f.queues.Snapshots(&queue.BlockCache{})
	go func() {
		defer close(job.done)
		defer cancel()
		job.err = errors.Join(h.keys(ctx, view), view.Close(), h.indexes(ctx, indexes))
		if disk.IsDamage(job.err) {
			f.config.Suspect("")
		}
		job.hash = fmt.Sprintf("%016x", h.digest.Sum64())
	}()
	return nil
}

func (f *FSM) hashing() bool { return slices.ContainsFunc(f.hashes, (*hashJob).running) }

// stopHashes ends all jobs but the newest few.
func (f *FSM) stopHashes(keep int) {
	for len(f.hashes) > keep {
		f.hashes[0].cancel()
		<-f.hashes[0].done
		f.hashes = f.hashes[1:]
	}
}

// Hash returns the hash of the state as of the entry at an index, which holds a
// verify command. It waits until this replica has applied and hashed it.
func (f *FSM) Hash(ctx context.Context, index uint64) (string, error) {
	for f.Applied() < index {
		select {
		case <-ctx.Done():
			return "", fmt.Errorf("it has applied entries up to %d, not yet %d: %w", f.Applied(), index, ctx.Err())
		case <-time.After(5 * time.Millisecond):
		}
	}
	job, err := query(f, func() (*hashJob, error) {
		if at := slices.IndexFunc(f.hashes, func(job *hashJob) bool { return job.index == index }); at >= 0 {
			return f.hashes[at], nil
		}
		return nil, fmt.Errorf("it has no hash for index %d, which a snapshot or newer checks replaced; verify again", index)
	})
	if err != nil {
		return "", err
	}
	select {
	case <-ctx.Done():
		return "", fmt.Errorf("it is still reading its data: %w", ctx.Err())
	case <-job.done:
	}
	if job.err != nil {
		return "", job.err
	}
	return job.hash, nil
}

type hasher struct {
	digest *xxhash.Digest
	level  uint32
	log    *commitlog.Log
	buffer []byte
}

// add writes a length first, so that parts cannot run together.
func (h *hasher) add(part []byte) {
	var length [4]byte
	binary.LittleEndian.PutUint32(length[:], uint32(len(part)))
	_, _ = h.digest.Write(length[:])
	_, _ = h.digest.Write(part)
}

func (h *hasher) record(position uint64) error {
	payload, err := h.log.Read(position, h.buffer)
	h.add(payload)
	return asDamage(err)
}

func (h *hasher) keys(ctx context.Context, view *kv.View) (err error) {
	walkErr := view.Walk(func(key kv.Key, value []byte) bool {
		h.add(key)
		switch kv.Table(key[0]) {
		case kv.TableCursors:
			err = queue.HashCursor(h.digest, h.level, value)
		case kv.TableIndexes:
			err = queue.HashIndex(h.digest, h.level, value)
		case kv.TableKept:
			var entry queue.Entry
			if _, entry, err = queue.DecodeKept(key, value); err == nil {
				err = h.record(entry.Position)
			}
			h.add(value)
		case kv.TableTransactions:
			err = h.record(txn.Position(key))
			h.add(value)
		case kv.TableTimers:
			var pending timer.Timer
			if pending, err = timer.Decode(key, value); err == nil {
				err = h.record(pending.Position)
			}
			h.add(value)
		default:
			h.add(value)
		}
		return err == nil && ctx.Err() == nil
	})
	return cmp.Or(err, walkErr, ctx.Err())
}

func (h *hasher) indexes(ctx context.Context, indexes []queue.Reader) error {
	slices.SortFunc(indexes, func(a, b queue.Reader) int { return cmp.Compare(a.Topic, b.Topic) })
	var encoded []byte
	for _, index := range indexes {
		for offset := index.Filed; offset < index.Next; offset++ {
			if !index.Holds(offset) {
				continue
			}
			entry, err := index.Get(offset)
			if err == nil {
				encoded = entry.AppendTo(encoded[:0], offset)
				h.add(encoded)
				err = h.record(entry.Position)
			}
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
		}
	}
	return nil
}
