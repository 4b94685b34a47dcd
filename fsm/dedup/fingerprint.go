package dedup

import (
	"encoding/binary"
	"math/bits"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Fingerprint tells a retried send from a different message with the same id. It is stored, so
// its computation never changes. It is 0 only for a message that was sent below feature level
// 3, which is identified by its id alone.
type Fingerprint uint64

// mayCollide is the bit that marks an id which an official client generated.
const mayCollide = 1

// FingerprintOf covers what an application gave its client. It leaves out the
// born time, the host and the trace, which a client may set anew on each try.
//
// The official clients build an id from the MAC address, the process id, the second
// and a counter from 0. Threads and containers share those, so such an id names a
// message only together with its client.
func FingerprintOf(message *apipb.Message, clientID string) Fingerprint {
	if message.SendId != 0 {
		return FingerprintOfSend(ContentOf(message), message.SendId)
	}
	sum := sumOf(message)
	if clientID != "" && isGenerated(message.Id) {
		return Fingerprint(mix(sum, xxhash.Sum64String(clientID)) | mayCollide)
	}
	return Fingerprint(max(sum&^mayCollide, 2))
}

// Covering is for a message whose id names a whole send. It is called with each message of the send
// in turn, so that a list with one more, one fewer or another order is no retry.
func (f Fingerprint) Covering(id string, other Fingerprint) Fingerprint {
	return max(Fingerprint(mix(uint64(f), xxhash.Sum64String(id), uint64(other)))&^mayCollide, 2)
}

// FingerprintOfSend is for a classic client, which keeps a message's id when its application
// sends the message again. So only the send id tells Ferry's own retry from a new send.
func FingerprintOfSend(content, sendID uint64) Fingerprint {
	return Fingerprint(mix(content, sendID) | mayCollide)
}

// ContentOf covers what stays the same when a classic client retries a send. Its queue does not.
func ContentOf(message *apipb.Message) uint64 { return mix(sumOf(message), uint64(message.Flag)) }

func sumOf(message *apipb.Message) uint64 {
	// Clients keep keys and properties in sets, whose order may differ between tries.
	var labels uint64
	for _, key := range message.Keys {
		labels += mix(xxhash.Sum64String(key))
	}
	for name, value := range message.Properties {
		labels += mix(xxhash.Sum64String(name), xxhash.Sum64String(value))
	}
	if key := limits.ReplacedKey(message); key != "" {
		labels += mix(xxhash.Sum64String(key), 0, 0)
	}
	return mix(
		xxhash.Sum64(message.Body), bit(message.Gzip), labels, xxhash.Sum64String(message.Tag),
		xxhash.Sum64String(message.MessageGroup), xxhash.Sum64String(message.LiteTopic), uint64(message.GetPriority()), bit(message.Transactional),
		bit(message.DueMs != nil), uint64(message.GetDueMs()), bit(message.DelayMs != nil), uint64(message.GetDelayMs()),
	)
}

// MayCollide reports whether other messages may have the same id, with nobody at fault.
func (f Fingerprint) MayCollide() bool { return f&mayCollide != 0 }

// Key is what a Table files a send under. Messages whose ids collide get keys of
// their own, so that a lookup never has to read them all.
func Key(topic uint64, id string, fingerprint Fingerprint) uint64 {
	if !fingerprint.MayCollide() {
		fingerprint = 0
	}
	// The id's hash and the fingerprint are well mixed already, and no key is stored.
	const goldenRatio = 0x9e3779b97f4a7c15
	return xxhash.Sum64String(id) ^ bits.RotateLeft64(uint64(fingerprint), 32) ^ topic*goldenRatio
}

// isGenerated reports whether an id has version 1 of the official clients' form.
func isGenerated(id string) bool {
	return len(id) == 34 && strings.HasPrefix(id, "01") && strings.Trim(id, "0123456789ABCDEFabcdef") == ""
}

func mix(parts ...uint64) uint64 {
	var buffer [128]byte
	encoded := buffer[:0]
	for _, part := range parts {
		encoded = binary.LittleEndian.AppendUint64(encoded, part)
	}
	return xxhash.Sum64(encoded)
}

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}
