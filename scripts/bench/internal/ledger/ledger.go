// Package ledger generates the benchmark's messages, and checks that each acknowledged one is read back
// unchanged. A message's id and body are derived from its number, so the state is one byte a message. A Ledger
// is safe for concurrent use.
package ledger

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"sync"
)

// BodyBytes is the size of every body.
const BodyBytes = 1024

const (
	// idBytes is the length of an official RocketMQ client's ids.
	idBytes     = 34
	prefixBytes = idBytes - 16
	// Bodies are slices of one random buffer. The stride keeps consecutive bodies from overlapping, so that no
	// store can compress them.
	noiseBytes = 4 << 20
	stride     = BodyBytes + 7
)

var noise = func() []byte {
	random := make([]byte, noiseBytes+BodyBytes)
	_, _ = rand.Read(random)
	return random
}()

const (
	acked uint8 = 1 << iota
	read
)

// Ledger records which of one topic's messages were acknowledged, and which one group has read.
type Ledger struct {
	prefix string

	mu     sync.Mutex
	states []uint8
	unread int
	fault  error
}

// New returns a ledger with a unique id prefix.
func New() *Ledger {
	var salt [8]byte
	_, _ = rand.Read(salt[:])
	return &Ledger{prefix: "01" + hex.EncodeToString(salt[:])}
}

// Copy returns an independent copy, for another group to read against.
func (l *Ledger) Copy() *Ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	return &Ledger{prefix: l.prefix, states: bytes.Clone(l.states), unread: l.unread, fault: l.fault}
}

// Issue numbers count new messages, and returns the first.
func (l *Ledger) Issue(count int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := len(l.states)
	l.states = append(l.states, make([]uint8, count)...)
	return first
}

// ID returns a message's id.
func (l *Ledger) ID(number int) string {
	var id [idBytes]byte
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], uint64(number))
	hex.Encode(id[copy(id[:], l.prefix):], raw[:])
	return string(id[:])
}

// Body returns a message's body, which the caller must not change.
func (l *Ledger) Body(number int) []byte {
	start := number * stride % noiseBytes
	return noise[start : start+BodyBytes]
}

// Ack records that the server acknowledged count messages from first on.
func (l *Ledger) Ack(first, count int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for number := first; number < first+count; number++ {
		if l.states[number] == 0 {
			l.unread++
		}
		l.states[number] |= acked
	}
}

// Read records a delivery. It returns the message's number, and whether this is its first intact delivery.
// Duplicates are allowed, since every system delivers at least once.
func (l *Ledger) Read(id string, body []byte) (number int, first bool) {
	number, ours := l.parse(id)
	intact := ours && bytes.Equal(body, l.Body(number))

	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case !ours || number >= len(l.states):
		l.fault = fmt.Errorf("read back the id %q, which was never sent", id)
		return 0, false
	case !intact:
		l.fault = fmt.Errorf("read back %s with a changed body, of %d bytes; %d were sent", id, len(body), BodyBytes)
		return 0, false
	}
	before := l.states[number]
	l.states[number] |= read
	if before == acked {
		l.unread--
	}
	return number, before&read == 0
}

func (l *Ledger) parse(id string) (int, bool) {
	if len(id) != idBytes || !strings.HasPrefix(id, l.prefix) {
		return 0, false
	}
	number, err := strconv.ParseUint(id[prefixBytes:], 16, 31)
	return int(number), err == nil
}

// Unread counts the messages that were acknowledged and not yet read.
func (l *Ledger) Unread() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unread
}

// Check fails if a message was changed or invented, or an acknowledged one is unread.
func (l *Ledger) Check() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fault != nil || l.unread == 0 {
		return l.fault
	}
	return fmt.Errorf("%d acknowledged messages were not read back; the first is %s",
		l.unread, l.ID(bytes.IndexByte(l.states, acked)))
}
