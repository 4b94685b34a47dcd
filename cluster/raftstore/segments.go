package raftstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/commitlog"
)

// The segment log is a journal of what was done to the log, so no byte of it is
// ever rewritten. A record is an entry or a deletion:
//
//	0   1       9      17               25     26              27
//	+---+-------+------+----------------+------+---------------+----------+------+
//	| 1 | index | term | appended at ms | type | checksum size | checksum | data |
//	+---+-------+------+----------------+------+---------------+----------+------+
//
//	0   1      9         17
//	+---+------+---------+
//	| 2 | from | through |
//	+---+------+---------+
const (
	entryRecord    = 1
	deletionRecord = 2
	entryHeader    = 27
	deletionBytes  = 17
)

// segmentLog is a raft.LogStore with one flush for each change. Changes must not
// overlap each other, and a deletion must take an end of the log.
type segmentLog struct {
	journal *commitlog.Journal

	mu    sync.RWMutex
	first uint64
	// positions[i] is where entry first+i is.
	positions []uint64
}

func openSegmentLog(config commitlog.JournalConfig) (s *segmentLog, err error) {
	s = &segmentLog{}
	s.journal, err = commitlog.OpenJournal(config, s.replay)
	return s, err
}

// replay may meet deletions of entries whose segments are gone.
func (s *segmentLog) replay(position uint64, record []byte) error {
	if len(record) == deletionBytes && record[0] == deletionRecord {
		return s.drop(binary.LittleEndian.Uint64(record[1:]), binary.LittleEndian.Uint64(record[9:]))
	}
	var entry raft.Log
	if err := decodeEntry(record, &entry); err != nil {
		return err
	}
	return s.add(entry.Index, position)
}

func (s *segmentLog) next() uint64 { return s.first + uint64(len(s.positions)) }

func (s *segmentLog) add(index, position uint64) error {
	if len(s.positions) == 0 {
		s.first = index
	}
	if index != s.next() {
		return fmt.Errorf("entry %d follows entry %d", index, s.next()-1)
	}
	s.positions = append(s.positions, position)
	return nil
}

func (s *segmentLog) drop(from, through uint64) error {
	switch last := s.next() - 1; {
	case len(s.positions) == 0 || through < s.first || from > last:
	case through >= last:
		s.positions = s.positions[:max(from, s.first)-s.first]
	case from <= s.first:
		s.positions, s.first = s.positions[through+1-s.first:], through+1
	default:
		return fmt.Errorf("entries %d to %d are in the middle of %d to %d", from, through, s.first, last)
	}
	return nil
}

func encodeEntry(entry *raft.Log) commitlog.Parts {
	record := append(make([]byte, 0, entryHeader+len(entry.Extensions)), entryRecord)
	record = binary.LittleEndian.AppendUint64(record, entry.Index)
	record = binary.LittleEndian.AppendUint64(record, entry.Term)
	record = binary.LittleEndian.AppendUint64(record, uint64(entry.AppendedAt.UnixMilli()))
	record = append(record, byte(entry.Type), byte(len(entry.Extensions)))
	return commitlog.Parts{Head: append(record, entry.Extensions...), Body: entry.Data}
}

// decodeEntry shares the record's memory.
func decodeEntry(record []byte, entry *raft.Log) error {
	if len(record) < entryHeader || record[0] != entryRecord || len(record) < entryHeader+int(record[26]) {
		return errors.New("a record is neither an entry nor a deletion")
	}
	data := entryHeader + int(record[26])
	*entry = raft.Log{
		Index: binary.LittleEndian.Uint64(record[1:]), Term: binary.LittleEndian.Uint64(record[9:]),
		AppendedAt: time.UnixMilli(int64(binary.LittleEndian.Uint64(record[17:]))).UTC(),
		Type:       raft.LogType(record[25]), Extensions: record[entryHeader:data:data],
	}
	if len(record) > data {
		entry.Data = record[data:]
	}
	return nil
}

func (s *segmentLog) bounds() (first, last uint64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if len(s.positions) == 0 {
		return 0, 0
	}
	return s.first, s.next() - 1
}

func (s *segmentLog) FirstIndex() (uint64, error) {
	first, _ := s.bounds()
	return first, nil
}

func (s *segmentLog) LastIndex() (uint64, error) {
	_, last := s.bounds()
	return last, nil
}

func (s *segmentLog) GetLog(index uint64, entry *raft.Log) error {
	s.mu.RLock()
	if index < s.first || index >= s.next() {
		s.mu.RUnlock()
		return raft.ErrLogNotFound
	}
	position := s.positions[index-s.first]
	s.mu.RUnlock()
	record, err := s.journal.Read(position)
	if errors.Is(err, commitlog.ErrOutOfBounds) {
		return raft.ErrLogNotFound
	} else if err != nil {
		return err
	}
	return decodeEntry(record, entry)
}

func (s *segmentLog) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

func (s *segmentLog) StoreLogs(entries []*raft.Log) error {
	records := make([]commitlog.Parts, len(entries))
	for i, entry := range entries {
		if len(entry.Extensions) > math.MaxUint8 {
			return fmt.Errorf("entry %d has a checksum of %d bytes", entry.Index, len(entry.Extensions))
		}
		records[i] = encodeEntry(entry)
	}
	positions, err := s.journal.Append(records...)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := 0; err == nil && i < len(entries); i++ {
		err = s.add(entries[i].Index, positions[i])
	}
	return err
}

func (s *segmentLog) DeleteRange(from, through uint64) error {
	record := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64([]byte{deletionRecord}, from), through)
	_, err := s.journal.Append(commitlog.Parts{Head: record})
	if err != nil {
		return err
	}
	s.mu.Lock()
	err = s.drop(from, through)
	needed := s.journal.End()
	if len(s.positions) > 0 {
		needed = s.positions[0]
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	return s.journal.DeleteBefore(needed)
}

func (s *segmentLog) Close() error { return s.journal.Close() }
