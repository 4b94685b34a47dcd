package httpapi

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// IdempotencyKeyBytes bounds an Idempotency-Key.
const IdempotencyKeyBytes = 255

// Repeatable is the parameter of a route that stores messages.
type Repeatable struct {
	IdempotencyKey string `header:"Idempotency-Key" doc:"Makes the call safe to repeat, through any node, inside the dedup window. Other messages under the same key are refused."`
}

// key returns the caller's key, or else a random one.
func (r Repeatable) key(c *call) (string, error) {
	// fingerprintLevel brought the check that tells a repeat from another message with the same id.
	const fingerprintLevel = 3
	switch level := c.server.Level(); {
	case len(c.request.Header.Values("Idempotency-Key")) == 0:
		return rand.Text(), nil
	case r.IdempotencyKey == "" || len(r.IdempotencyKey) > IdempotencyKeyBytes:
		return "", badRequest("the Idempotency-Key has %d bytes; use 1 to %d", len(r.IdempotencyKey), IdempotencyKeyBytes)
	case level > 0 && level < fingerprintLevel:
		return "", fault.New(apipb.Code_FAILED_PRECONDITION, "the cluster takes no Idempotency-Key until every node is upgraded; give each message an id")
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
