package handle

import (
	"encoding/binary"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// decoders undo each kind of handle, and make it again from what they found.
var decoders = map[string]struct {
	refusal apipb.Code
	remake  func(s Signer, text string) (string, error)
}{
	receiptKind: {apipb.Code_INVALID_HANDLE, func(s Signer, text string) (string, error) {
		claim, err := s.Claim(text)
		if err != nil {
			claim = &statepb.Claim{}
		}
		return s.Receipt(claim), err
	}},
	timerKind: {apipb.Code_INVALID_HANDLE, func(s Signer, text string) (string, error) {
		name, id, err := s.TimerName(text)
		return s.Timer(name.GetTopicId(), name.GetPosition(), id), err
	}},
	transactionKind: {apipb.Code_INVALID_TRANSACTION, func(s Signer, text string) (string, error) {
		topicID, position, err := s.Half(text)
		return s.Transaction(topicID, position), err
	}},
}

func FuzzOnlyWhatWasSignedDecodes(f *testing.F) {
	signer := NewSigner([]byte("key"), 0, "topic", "")
	signed := map[string]string{
		receiptKind:     signer.Receipt(claim),
		timerKind:       signer.Timer(300, 1<<40, "id"),
		transactionKind: signer.Transaction(300, 1<<40),
	}
	for kind, text := range signed {
		for _, seed := range []string{text, kind, text[:len(text)-1], text + "A", text + "=", strings.Repeat(text, 20)} {
			f.Add(seed)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		for kind, decoder := range decoders {
			remade, err := decoder.remake(signer, text)
			if err == nil && remade != signed[kind] || err != nil && (text == signed[kind] || fault.CodeOf(err) != decoder.refusal) {
				t.Fatalf("as %s, %q decoded to %q, %v", kind, text, remade, err)
			}
		}
	})
}

// A signature keeps random text from reaching the numbers, so this signs it.
func FuzzSignedBody(f *testing.F) {
	huge := binary.AppendUvarint(nil, 1<<64-1)
	for _, seed := range []string{
		"", "\x00", "\x00\x01\x02", "\x00\x01\x02id", "\x00\x01\x02\x03\x04", "\x01\x01\x02\x03\x04", "\x00\x01\x80",
		"\x00\x01" + string(huge), "\x00\x01\xff" + string(huge), "\x00\x81\x00\x02",
	} {
		f.Add([]byte(seed))
	}
	signer := NewSigner([]byte("key"), 0, "topic", "")
	f.Fuzz(func(t *testing.T, body []byte) {
		for kind, decoder := range decoders {
			text := kind + encoding.EncodeToString(append(body[:len(body):len(body)], signer.sign(kind, body)...))
			remade, err := decoder.remake(signer, text)
			if err != nil {
				if fault.CodeOf(err) != decoder.refusal {
					t.Fatalf("as %s, %x gave %v", kind, body, err)
				}
				continue
			}
			// A varint may be padded, so only one of the same length is the same text.
			if len(remade) > len(text) || len(remade) == len(text) && remade != text {
				t.Fatalf("%q decoded to what makes %q", text, remade)
			}
			if again, err := decoder.remake(signer, remade); err != nil || again != remade {
				t.Fatalf("%q decoded to what makes %q, %v", remade, again, err)
			}
		}
	})
}
