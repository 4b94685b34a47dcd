package raftstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

// The keys that Raft asks for, and the one that is stored.
const (
	termKey      = "CurrentTerm"
	voteTermKey  = "LastVoteTerm"
	candidateKey = "LastVoteCand"
	hardStateKey = "ballot"
)

// hardState is the term and the vote, stored as one record. Raft writes a vote's term and its candidate
// separately, and a crash between the two would hand the new term's vote to the
// previous candidate, whatever its log. The frame's payload is:
//
//	0      8           16
//	+------+-----------+-----------+
//	| term | vote term | candidate |
//	+------+-----------+-----------+
type hardState struct {
	term, voteTerm uint64
	candidate      []byte
}

func (b hardState) encode() []byte {
	payload := binary.LittleEndian.AppendUint64(nil, b.term)
	payload = binary.LittleEndian.AppendUint64(payload, b.voteTerm)
	return frame(append(payload, b.candidate...))
}

func decodeHardState(framed []byte) (hardState, error) {
	payload, err := unframe(framed, 16)
	if err != nil {
		return hardState{}, err
	}
	return hardState{term: binary.LittleEndian.Uint64(payload), voteTerm: binary.LittleEndian.Uint64(payload[8:]), candidate: payload[16:]}, nil
}

// Votes is a raft.StableStore. It has a file of its own, so that an election
// never waits for the log's write lock.
type Votes struct {
	path   string
	bolt   *raftboltdb.BoltStore
	writer *writer
	stored atomic.Pointer[hardState]

	mu sync.Mutex
	// voteTerm waits here for its candidate.
	voteTerm uint64
}

func createVotes(path string) error {
	bolt, err := openBolt(path, 0)
	if err != nil {
		return fmt.Errorf("create %s: %w", path, err)
	}
	return errors.Join(bolt.Set([]byte(hardStateKey), hardState{}.encode()), bolt.Close())
}

func readHardState(bolt *raftboltdb.BoltStore) (stored hardState, err error) {
	err = guarded(func() error {
		framed, err := bolt.Get([]byte(hardStateKey))
		if err == nil {
			stored, err = decodeHardState(framed)
		}
		return err
	})
	return stored, err
}

func inspectVotes(path string) (stored hardState, err error) {
	err = inspectBolt(path, func(bolt *raftboltdb.BoltStore) (err error) {
		stored, err = readHardState(bolt)
		return err
	})
	if err != nil {
		return hardState{}, damaged(path, err)
	}
	return stored, nil
}

func openVotes(path string, writer *writer) (*Votes, error) {
	stored, err := inspectVotes(path)
	if err != nil {
		return nil, err
	}
	bolt, err := openBolt(path, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	votes := &Votes{path: path, bolt: bolt, writer: writer}
	votes.stored.Store(&stored)
	return votes, nil
}

// Term returns the current term. It never waits for the disk.
func (v *Votes) Term() uint64 { return v.stored.Load().term }

// GetUint64 implements raft.StableStore.
func (v *Votes) GetUint64(key []byte) (uint64, error) {
	switch string(key) {
	case termKey:
		return v.Term(), nil
	case voteTermKey:
		return v.stored.Load().voteTerm, nil
	}
	return 0, unknownKey(key)
}

// Get implements raft.StableStore.
func (v *Votes) Get(key []byte) ([]byte, error) {
	if string(key) != candidateKey {
		return nil, unknownKey(key)
	}
	return v.stored.Load().candidate, nil
}

// SetUint64 implements raft.StableStore.
func (v *Votes) SetUint64(key []byte, value uint64) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch string(key) {
	case termKey:
		if next := *v.stored.Load(); next.term != value {
			next.term = value
			_ = v.save(next) // Raft would panic on the error, and Fail has silenced the node.
		}
	case voteTermKey:
		v.voteTerm = value
	default:
		return unknownKey(key)
	}
	return nil
}

// Set implements raft.StableStore.
func (v *Votes) Set(key, value []byte) error {
	if string(key) != candidateKey {
		return unknownKey(key)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.save(hardState{term: v.Term(), voteTerm: v.voteTerm, candidate: value})
}

func (v *Votes) save(next hardState) error {
	return v.writer.do("store Raft's term and vote", func() error {
		if err := v.writer.reserve.WithRoom(func() error { return v.bolt.Set([]byte(hardStateKey), next.encode()) }); err != nil {
			return err
		}
		v.stored.Store(&next)
		return nil
	})
}

func unknownKey(key []byte) error {
	return fmt.Errorf("the vote store has no key %q", key)
}
