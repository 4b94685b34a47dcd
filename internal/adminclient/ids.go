package adminclient

import (
	"crypto/rand"
	"encoding/binary"
	"strings"
	"sync/atomic"
)

// IDs generates message ids in the format of RocketMQ's clients: 34 upper-case hex digits, here 87
// random bits and a 6-byte counter.
type IDs struct {
	prefix [11]byte
	count  atomic.Uint64
}

// NewIDs returns a generator with a random prefix.
func NewIDs() *IDs {
	ids := new(IDs)
	rand.Read(ids.prefix[:])
	ids.prefix[0] |= 0x80 // See BoundToClient.
	return ids
}

// BoundToClient reports whether an id may be one that an official RocketMQ client generated. The broker
// takes such an id from another client id for a collision, and stores the message again.
func BoundToClient(id string) bool { return len(id) == 34 && strings.HasPrefix(id, "01") }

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
