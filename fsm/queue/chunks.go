package queue

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/fsm/kv"
)

const (
	// chunkOffsets is how many topic offsets one row of a queue's list holds. It is stored.
	chunkOffsets = 256
	cachedChunks = 1024
)

// chunkID names a row of a list by its first queue offset.
type chunkID struct{ topic, queue, first uint64 }

func (id chunkID) key() kv.Key { return kv.TableQueueLists.Key().Uint(id.topic, id.queue, id.first) }

// chunkStore reads and writes the rows of all lists.
type chunkStore struct {
	kv *kv.Store
	// growing has the last chunk of each list that has grown since the last flush.
	growing map[chunkID][]uint64
	cache   [cachedChunks]cachedChunk
}

type cachedChunk struct {
	id      chunkID
	offsets []uint64
}

func (s *chunkStore) slot(id chunkID) *cachedChunk {
	return &s.cache[(id.topic*613+id.queue*61+id.first/chunkOffsets)%cachedChunks]
}

// get returns a chunk that must exist. It fails the KV store if there is none.
func (s *chunkStore) get(id chunkID) (offsets []uint64) {
	if offsets = s.growing[id]; offsets != nil {
		return offsets
	}
	slot := s.slot(id)
	if slot.id == id {
		return slot.offsets
	}
	encoded, found := s.kv.Get(id.key())
	if !found {
		s.kv.Fail(fmt.Errorf("damaged state: queue %d of topic %d has no list from offset %d", id.queue, id.topic, id.first))
		return nil
	}
	offsets = make([]uint64, 0, chunkOffsets)
	for last := uint64(0); len(encoded) > 0 && len(offsets) < chunkOffsets; offsets = append(offsets, last) {
		var step uint64
		encoded = kv.CutVarints(encoded, &step)
		last += step
	}
	*slot = cachedChunk{id, offsets}
	return offsets
}

func (s *chunkStore) append(id chunkID, isNew bool, offset uint64) {
	offsets := s.growing[id]
	if offsets == nil && !isNew {
		offsets = slices.Clone(s.get(id))
	}
	if offsets = append(offsets, offset); len(offsets) < chunkOffsets {
		s.growing[id] = offsets
		return
	}
	s.write(id, offsets)
	delete(s.growing, id)
}

func (s *chunkStore) write(id chunkID, offsets []uint64) {
	encoded, last := make([]byte, 0, 2*len(offsets)+8), uint64(0)
	for _, offset := range offsets {
		encoded, last = binary.AppendUvarint(encoded, offset-last), offset
	}
	s.kv.Set(id.key(), encoded)
	*s.slot(id) = cachedChunk{id, offsets}
}

func (s *chunkStore) flush() {
	for id, offsets := range s.growing {
		s.write(id, offsets)
	}
	s.growing = make(map[chunkID][]uint64)
}

func (s *chunkStore) deleteTopic(topic uint64) {
	maps.DeleteFunc(s.growing, func(id chunkID, _ []uint64) bool { return id.topic == topic })
	s.kv.DeletePrefix(kv.TableQueueLists.Key().Uint(topic))
}
