package dedup

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestTableFindsEverySendUntilItIsTrimmed(t *testing.T) {
	const window = 20_000
	random := rand.New(rand.NewPCG(1, 1))
	var (
		table           Table
		keys, positions []uint64
		position        uint64
		strays          int
	)
	for clock := range int64(200_000) {
		position += uint64(1 + random.IntN(3000))
		keys, positions = append(keys, random.Uint64()), append(positions, position)
		table.Add(keys[clock], position, clock)
		table.Trim(func(block Block) bool { return block.Clock < clock-window })

		probe, found := uint64(max(0, clock-random.Int64N(2*window))), false
		for block := range table.Find(keys[probe]) {
			if block.Number <= probe && probe < block.Number+block.Count && block.Position == positions[block.Number] {
				found = true
			} else {
				strays++
			}
		}
		if age := clock - int64(probe); age <= window && !found || age > window+blockSends && found {
			t.Fatalf("after %d sends, one of age %d is found: %v", clock+1, age, found)
		}
	}
	if strays > 1000 || table.Bytes() > 16*window {
		t.Fatalf("%d blocks were named in vain, and %d sends take %d bytes", strays, table.Len(), table.Bytes())
	}
	if table.Trim(func(Block) bool { return true }); table.Len() != 0 || table.Bytes() != 0 {
		t.Fatalf("an emptied table has %d sends in %d bytes", table.Len(), table.Bytes())
	}
}

// The keys share the last bucket, so they overflow into the first.
func TestTableFindsKeysThatCollide(t *testing.T) {
	var table Table
	keyOf := func(send uint64) uint64 { return send<<48 | 1<<48 - 1 }
	for send := range uint64(5 * bucketSlots) {
		table.Add(keyOf(send), send*blockBytes, 0)
	}
	for send := range table.Sends() {
		if !slices.ContainsFunc(slices.Collect(table.Find(keyOf(send))), func(block Block) bool { return block.Number == send }) {
			t.Errorf("send %d is not found", send)
		}
	}
	if strays := slices.Collect(table.Find(keyOf(table.Sends()))); len(strays) > 0 {
		t.Errorf("a new key is found in %v", strays)
	}
}

func TestAMarkLastsAsLongAsItsSend(t *testing.T) {
	var table Table
	table.Add(1, 0, 0)
	before := table.HasMarked()
	table.Add(2, 100, blockMillis)
	table.Mark()
	table.Add(3, 200, 2*blockMillis)
	table.Trim(func(block Block) bool { return block.Number < 1 })
	during := table.HasMarked()
	table.Trim(func(block Block) bool { return block.Number < 2 })
	if before || !during || table.HasMarked() {
		t.Errorf("marked before its send: %v; as the oldest: %v; after it: %v", before, during, table.HasMarked())
	}
}

const generated = "0102420A0B0C0D00010A1B2C3D00000000"

func sample() *apipb.Message {
	return &apipb.Message{Id: "order-1", Body: []byte("b"), Tag: "t", Keys: []string{"k", "l"}, Properties: map[string]string{"p": "1", "q": "2"}}
}

func TestFingerprintCoversWhatTheApplicationGave(t *testing.T) {
	seen := map[Fingerprint]string{FingerprintOf(sample(), "ann"): "nothing"}
	for name, change := range map[string]func(*apipb.Message){
		"body":          func(m *apipb.Message) { m.Body = []byte("c") },
		"tag":           func(m *apipb.Message) { m.Tag = "u" },
		"keys":          func(m *apipb.Message) { m.Keys = m.Keys[:1] },
		"properties":    func(m *apipb.Message) { m.Properties = map[string]string{"p": "2", "q": "1"} },
		"message group": func(m *apipb.Message) { m.MessageGroup = "g" },
		"lite topic":    func(m *apipb.Message) { m.LiteTopic = "g" },
		"priority":      func(m *apipb.Message) { m.Priority = new(int32(1)) },
		"due":           func(m *apipb.Message) { m.DueMs = new(int64) },
		"later due":     func(m *apipb.Message) { m.DueMs = new(int64(1)) },
		"delay":         func(m *apipb.Message) { m.DelayMs = new(int64(1)) },
		"gzip":          func(m *apipb.Message) { m.Gzip = true },
		"transaction":   func(m *apipb.Message) { m.Transactional = true },
	} {
		message := sample()
		change(message)
		fingerprint := FingerprintOf(message, "ann")
		if other, taken := seen[fingerprint]; taken || fingerprint.MayCollide() {
			t.Errorf("changing the %s gives %x, as does changing %s", name, fingerprint, other)
		}
		seen[fingerprint] = name
	}
}

func TestFingerprintLeavesOutWhatATryMayChange(t *testing.T) {
	again := sample()
	again.BornMs, again.BornHost, again.TraceContext, again.Keys = 5, "host", "trace", []string{"l", "k"}
	if FingerprintOf(again, "bob") != FingerprintOf(sample(), "ann") {
		t.Fatal("a repeat has another fingerprint")
	}
}

func TestAGeneratedIDBelongsToItsClient(t *testing.T) {
	message := sample()
	message.Id = generated
	ann, bob, nobody := FingerprintOf(message, "ann"), FingerprintOf(message, "bob"), FingerprintOf(message, "")
	if ann == bob || !ann.MayCollide() || !bob.MayCollide() || nobody.MayCollide() {
		t.Fatalf("the fingerprints are %x, %x and, with no client, %x", ann, bob, nobody)
	}
}

// Records hold fingerprints, so a repeat across an upgrade needs the same one.
func TestFingerprintsNeverChange(t *testing.T) {
	if got := FingerprintOf(sample(), "ann"); got != 0x3a9502b3fa2db0f8 {
		t.Fatalf("the fingerprint is %#x", got)
	}
}

func TestEachSendOfAClassicClientHasItsOwnFingerprint(t *testing.T) {
	of := func(sendID uint64, flag int32, queue uint32, client string) Fingerprint {
		message := sample()
		message.SendId, message.Flag, message.Queue = sendID, flag, &queue
		return FingerprintOf(message, client)
	}
	first := of(1, 0, 0, "ann")
	if !first.MayCollide() || first == of(2, 0, 0, "ann") || first == of(1, 7, 0, "ann") || first != of(1, 0, 5, "") {
		t.Fatal("a fingerprint must follow the send id and the flag, and neither the queue nor the client")
	}
}
