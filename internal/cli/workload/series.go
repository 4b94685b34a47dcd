package workload

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	mathrand "math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// A series generates numbered messages, and recognises them later without storing them. Its ids
// have the format of RocketMQ's clients, and end in the number.
type series struct {
	name       string // random: 18 hex digits
	bodySize   int
	randomData []byte
}

func newSeries(bodySize int) *series { return seriesOf(rand.Text(), bodySize) }

// seriesOf gives the same series for the same seed, in any process.
func seriesOf(seed string, bodySize int) *series {
	const nameBytes = 9
	random := make([]byte, nameBytes+randomBytes+bodySize)
	_, _ = mathrand.NewChaCha8(sha256.Sum256([]byte(seed))).Read(random) // it cannot fail
	return &series{name: hex.EncodeToString(random[:nameBytes]), bodySize: bodySize, randomData: random[nameBytes:]}
}

func (s *series) body(n int64) []byte {
	return s.randomData[n*int64(s.bodySize|1)%randomBytes:][:s.bodySize]
}

func (s *series) fill(n int64, message *apipb.Message) *apipb.Message {
	var number [8]byte
	var digits [16]byte
	binary.BigEndian.PutUint64(number[:], uint64(n))
	hex.Encode(digits[:], number[:])
	message.Id, message.Body, message.BornMs = s.name+string(digits[:]), s.body(n), time.Now().UnixMilli()
	return message
}

// number returns false for a message that is not of the series.
func (s *series) number(message *apipb.Message) (int64, bool) {
	digits, ours := strings.CutPrefix(message.GetId(), s.name)
	n, err := strconv.ParseUint(digits, 16, 32)
	return int64(n), ours && err == nil
}

func (s *series) intact(n int64, message *apipb.Message) bool {
	return bytes.Equal(message.Body, s.body(n))
}

func key(prefix string, n int64) string {
	return prefix + "-" + strconv.FormatInt(n, 10)
}

// A bitset is a set of small numbers. It is safe for concurrent use.
type bitset []atomic.Uint64

func newBitset(size int64) bitset { return make(bitset, size/64+1) }

// add reports whether n is new.
func (b bitset) add(n int64) bool { return b[n/64].Or(1<<(n%64))&(1<<(n%64)) == 0 }
func (b bitset) has(n int64) bool { return b[n/64].Load()&(1<<(n%64)) != 0 }
