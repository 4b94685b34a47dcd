package httpapi

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// IdempotencyKeyBytes bounds an Idempotency-Key.
	IdempotencyKeyBytes = 255
	// Below fingerprintLevel, another message with the same id would be dropped as a repeat.
	fingerprintLevel = 3
	levelPause       = 25 * time.Millisecond
)

// Repeatable is the parameter of a route that stores messages.
type Repeatable struct {
	IdempotencyKey string `header:"Idempotency-Key" doc:"Makes the call safe to repeat, through any node, inside the dedup window. A different request under the same key is refused."`
}

// key returns the caller's key, or else a random one.
func (r Repeatable) key(c *call) (string, error) {
	if len(c.request.Header.Values("Idempotency-Key")) == 0 {
		return rand.Text(), nil
	}
	if size := len(r.IdempotencyKey); size == 0 || size > IdempotencyKeyBytes {
		return "", badRequest("the Idempotency-Key has %d bytes; use 1 to %d", size, IdempotencyKeyBytes)
	}
	// A node that has just started learns the level as it catches up.
	for c.server.Level() < fingerprintLevel {
		select {
		case <-time.After(levelPause):
		case <-c.Done():
			return "", fault.New(apipb.Code_UNAVAILABLE,
				"an Idempotency-Key needs a node that has caught up, in a cluster whose nodes are all upgraded; see `ferry cluster status`")
		}
	}
	return r.IdempotencyKey, nil
}

// messageID derives an id in the form of adminclient.IDs. Nodes of any version must agree on it. The
// broker deduplicates by topic and id, and refuses an id that comes with other content.
func messageID(owner, key string, index int) string {
	sum := sha256.Sum256(binary.BigEndian.AppendUint64([]byte(owner+"\x00"+key), uint64(index)))
	sum[0] |= 0x80 // An id that starts with 01 would pass for one of a RocketMQ client.
	return fmt.Sprintf("%X", sum[:17])
}
