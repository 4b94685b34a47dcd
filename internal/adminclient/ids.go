package adminclient

import (
	"crypto/rand"
	"encoding/binary"
	"sync/atomic"
)

// IDs generates message ids in the format of RocketMQ's clients: 34 upper-case hex digits, here 11
// random bytes and a 6-byte counter.
type IDs struct {
	prefix [11]byte
	count  atomic.Uint64
}

// NewIDs returns a generator with a random prefix.
func NewIDs() *IDs {
	ids := new(IDs)
	rand.Read(ids.prefix[:])
	return ids
}

// Next returns a new id.
func (ids *IDs) Next() string {
	const digits = "0123456789ABCDEF"
	var raw [17]byte
	binary.BigEndian.PutUint64(raw[9:], ids.count.Add(1))
	copy(raw[:], ids.prefix[:])
	var id [2 * len(raw)]byte
	for i, b := range raw {
		id[2*i], id[2*i+1] = digits[b>>4], digits[b&15]
	}
	return string(id[:])
}
