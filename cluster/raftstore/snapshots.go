package raftstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// Snapshot is a checkpoint's manifest with its place in the log. It is immutable.
// The frame's payload is:
//
//	0       8      16                    24       28
//	+-------+------+---------------------+--------+---------------+----------+
//	| index | term | configuration index | length | configuration | manifest |
//	+-------+------+---------------------+--------+---------------+----------+
//
// Length counts the configuration, which is in hashicorp/raft's encoding.
type Snapshot struct {
	Index, Term        uint64
	Configuration      raft.Configuration
	ConfigurationIndex uint64
	Manifest           []byte
}

const snapshotHeader = 28

func (s *Snapshot) encode() []byte {
	configuration := raft.EncodeConfiguration(s.Configuration)
	payload := binary.LittleEndian.AppendUint64(nil, s.Index)
	payload = binary.LittleEndian.AppendUint64(payload, s.Term)
	payload = binary.LittleEndian.AppendUint64(payload, s.ConfigurationIndex)
	payload = binary.LittleEndian.AppendUint32(payload, uint32(len(configuration)))
	return frame(append(append(payload, configuration...), s.Manifest...))
}

func decodeSnapshot(framed []byte) (*Snapshot, error) {
	payload, err := unframe(framed, snapshotHeader)
	if err != nil {
		return nil, err
	}
	length, rest := uint64(binary.LittleEndian.Uint32(payload[24:])), payload[snapshotHeader:]
	if length > uint64(len(rest)) {
		return nil, errors.New("the configuration runs past the end")
	}
	configuration, err := DecodeConfiguration(rest[:length])
	return &Snapshot{
		Index:              binary.LittleEndian.Uint64(payload),
		Term:               binary.LittleEndian.Uint64(payload[8:]),
		ConfigurationIndex: binary.LittleEndian.Uint64(payload[16:]),
		Configuration:      configuration,
		Manifest:           rest[length:],
	}, err
}

// DecodeConfiguration returns an error where Raft's own decoder panics.
func DecodeConfiguration(encoded []byte) (configuration raft.Configuration, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return raft.DecodeConfiguration(encoded), nil
}

// Snapshots holds the newest snapshot only. The state's files move on from one
// checkpoint to the next, so an older one would be nothing to fall back on.
type Snapshots struct {
	path   string
	writer *writer
	newest atomic.Pointer[Snapshot]
}

func openSnapshots(path string, writer *writer) (*Snapshots, error) {
	newest := &Snapshot{}
	framed, err := os.ReadFile(path)
	if err == nil {
		newest, err = decodeSnapshot(framed)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, damaged(path, err)
	}
	snapshots := &Snapshots{path: path, writer: writer}
	snapshots.newest.Store(newest)
	return snapshots, nil
}

// Newest has index 0 and a nil manifest until there is a snapshot.
func (s *Snapshots) Newest() *Snapshot { return s.newest.Load() }

// Commit durably replaces the newest snapshot. Calls must not overlap.
func (s *Snapshots) Commit(snapshot *Snapshot) error {
	return s.writer.do("commit a snapshot", func() error {
		if newest := s.Newest(); snapshot.Index < newest.Index {
			return fmt.Errorf("its index %d is before the newest, %d", snapshot.Index, newest.Index)
		}
		if err := s.writer.reserve.WriteFileAtomic(s.path, snapshot.encode()); err != nil {
			return err
		}
		s.newest.Store(snapshot)
		return nil
	})
}
