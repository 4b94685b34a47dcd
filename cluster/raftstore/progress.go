package raftstore

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"maps"
	"os"
	"sync"
	"sync/atomic"

	"github.com/ferrymq/ferry/internal/disk"
)

const (
	progressHeader = spanBytes + 2
	idBytes        = 8
	reachedBytes   = idBytes + 16
	maxReached     = 16
	// progressBytes keeps the frame inside one sector, which a power cut does not tear.
	progressBytes = progressHeader + maxReached*reachedBytes
)

// Position is the place of an entry in a history.
type Position struct{ Term, Index uint64 }

// Before reports whether a log that ends at p is less up to date than one that ends at other.
func (p Position) Before(other Position) bool {
	return p.Term < other.Term || p.Term == other.Term && p.Index < other.Index
}

// Progress is how far this node and the others are known to have come. Raft forgets
// its commit index at each start, and would then truncate applied entries like any others.
// The frame's payload is:
//
//	0           32            33      34
//	+-----------+-------------+-------+--------------------------------+
//	| committed | rolled back | count | 16 times: node id, term, index |
//	+-----------+-------------+-------+--------------------------------+
//
// Committed is a Span. The file is rewritten in place before entries are applied, and
// synced by Flush. So a kill loses none of it, and a power cut leaves it too low.
type Progress struct {
	file *os.File
	log  *Log
	// writer is separate, so that the watchdog does not count these writes as the log's.
	writer    *writer
	committed atomic.Uint64
	// rolledBack is read without mu, which a slow disk can hold.
	rolledBack atomic.Bool
	// reached is replaced, never changed.
	reached atomic.Pointer[map[string]Position]
	dirty   atomic.Bool

	// flushing is taken before mu, which covers a write.
	flushing, mu sync.Mutex
}

// ReadCommitted returns what the files of a store that is not open say of its committed
// entries. It reads no log, so it works on a damaged store too.
func ReadCommitted(layout Layout) Lineage {
	lineage, _ := readLineage(layout.path(lineageFile)) // What cannot be read says nothing.
	if snapshot, err := ReadSnapshot(layout.Dir); err == nil {
		lineage = lineage.Through(snapshot.Index).Then(At(snapshot.Index, snapshot.Term))
	}
	if payload, _ := readOptional(layout.path(progressFile), progressBytes); payload != nil {
		if span := decodeSpan(payload); span.Last > 0 && span.Last >= lineage.End().Last {
			lineage = lineage.Through(span.First - 1).Then(Lineage{span})
		}
	}
	return lineage
}

func openProgress(path string, log *Log, snapshot *Snapshot) (*Progress, error) {
	p := &Progress{log: log, writer: &writer{fail: log.writer.fail, reserve: log.writer.reserve}}
	p.committed.Store(snapshot.Index)
	reached := map[string]Position{}
	p.reached.Store(&reached)
	payload, err := readOptional(path, progressBytes)
	if payload != nil {
		// A release that does not keep this file may have run on the folder since.
		if span, lineage := decodeSpan(payload), log.Lineage(); lineage.Covers(span.Last) && !lineage.Contradicts(Lineage{span}) {
			p.committed.Store(max(snapshot.Index, span.Last))
		}
		p.rolledBack.Store(payload[spanBytes] != 0)
		for i := range min(int(payload[spanBytes+1]), maxReached) {
			row := payload[progressHeader+i*reachedBytes:]
			reached[hex.EncodeToString(row[:idBytes])] = Position{binary.LittleEndian.Uint64(row[idBytes:]), binary.LittleEndian.Uint64(row[idBytes+8:])}
		}
	} else if err == nil {
		err = log.config.Reserve.WriteFileAtomic(path, p.encode())
	}
	if err == nil {
		p.file, err = os.OpenFile(path, os.O_WRONLY, 0)
	}
	return p, err
}

func (p *Progress) encode() []byte {
	payload := append(p.log.SpanThrough(p.Committed()).appendTo(make([]byte, 0, progressBytes)), 0, 0)
	if p.RolledBack() {
		payload[spanBytes] = 1
	}
	for id, at := range p.Reached() {
		if raw, err := hex.DecodeString(id); err == nil && len(raw) == idBytes && len(payload) < progressBytes {
			payload = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(append(payload, raw...), at.Term), at.Index)
			payload[spanBytes+1]++
		}
	}
	return frame(payload[:progressBytes])
}

// write needs mu.
func (p *Progress) write() error {
	return p.writer.do("note the log's progress", func() error {
		return p.writer.reserve.WithRoom(func() error {
			_, err := p.file.WriteAt(p.encode(), 0)
			return err
		})
	})
}

// Committed is the last index that is known to be committed, even before a restart.
func (p *Progress) Committed() uint64 { return p.committed.Load() }

// Commit raises Committed.
func (p *Progress) Commit(index uint64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if index <= p.Committed() {
		return nil
	}
	p.committed.Store(index)
	defer p.dirty.Store(true)
	return p.write()
}

// Reached gives, by node id, a committed entry that the node once had. The caller must
// not change it.
func (p *Progress) Reached() map[string]Position { return *p.reached.Load() }

// NoteReached raises positions in Reached, and drops each that no longer counts. It never waits for the disk.
func (p *Progress) NoteReached(seen map[string]Position, counts func(id string, at Position) bool) {
	for {
		old := p.reached.Load()
		next := maps.Clone(*old)
		for id, at := range seen {
			if next[id].Before(at) {
				next[id] = at
			}
		}
		maps.DeleteFunc(next, func(id string, at Position) bool { return !counts(id, at) })
		if maps.Equal(next, *old) {
			return
		}
		if p.reached.CompareAndSwap(old, &next) {
			p.dirty.Store(true)
			return
		}
	}
}

// RolledBack says that the node is known to have lost entries, and has not caught up since.
func (p *Progress) RolledBack() bool { return p.rolledBack.Load() }

// SetRolledBack changes RolledBack durably.
func (p *Progress) SetRolledBack(rolledBack bool) (changed bool) {
	if changed = p.rolledBack.Swap(rolledBack) != rolledBack; changed {
		p.dirty.Store(true)
		_ = p.Flush() // Fail has silenced the node.
	}
	return changed
}

// Flush makes the file durable. Commit does not wait for the sync.
func (p *Progress) Flush() error {
	p.flushing.Lock()
	defer p.flushing.Unlock()
	if !p.dirty.Swap(false) {
		return nil
	}
	p.mu.Lock()
	err := p.write()
	p.mu.Unlock()
	if err != nil {
		return err
	}
	return p.writer.do("sync the log's progress", func() error { return disk.SyncData(p.file) })
}

func (p *Progress) close() (err error) {
	if p.log.writer.failure.Load() == nil && p.writer.failure.Load() == nil {
		err = p.Flush()
	}
	return errors.Join(err, p.file.Close())
}
