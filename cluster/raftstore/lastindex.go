package raftstore

import (
	"encoding/binary"
	"os"
)

// lastIndexFile notes an index that the log has reached. A log store can lose its tail
// silently (bbolt does when its newer meta page is damaged), and a leader
// never asks again for what was acknowledged. The frame's payload is:
//
//	0       8
//	+-------+
//	| index |
//	+-------+
//
// It is raised after the log is synced, with no sync of its own, so a power cut
// can only leave it too low. It is lowered, and synced, before the log is truncated.
type lastIndexFile struct {
	file *os.File
}

func encodeLastIndex(index uint64) []byte {
	return frame(binary.LittleEndian.AppendUint64(nil, index))
}

func readLastIndex(path string) (uint64, error) {
	framed, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	payload, err := unframe(framed, 8)
	if err != nil {
		return 0, err
	}
	return binary.LittleEndian.Uint64(payload), nil
}

func (m lastIndexFile) raise(index uint64) error {
	_, err := m.file.WriteAt(encodeLastIndex(index), 0)
	return err
}

func (m lastIndexFile) lower(index uint64) error {
	if err := m.raise(index); err != nil {
		return err
	}
	return m.file.Sync()
}
