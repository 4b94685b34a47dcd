package handle

import (
	"testing"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

var claim = &statepb.Claim{TopicId: 1, GroupId: 300, Offset: 1<<64 - 1, Token: 7}

func TestReceiptWorksOnlyWhereItWasMade(t *testing.T) {
	signer := NewSigner([]byte("key"), 0, "topic", "group")
	text := signer.Receipt(claim)
	if got, err := signer.Claim(text); err != nil || got.String() != claim.String() {
		t.Fatalf("%s decoded to %v, %v", text, got, err)
	}
	refuse := func(signer Signer, text string) {
		t.Helper()
		if got, err := signer.Claim(text); fault.CodeOf(err) != apipb.Code_INVALID_HANDLE {
			t.Errorf("%q decoded to %v, %v", text, got, err)
		}
	}
	refuse(NewSigner([]byte("other"), 0, "topic", "group"), text)
	refuse(NewSigner([]byte("key"), 0, "other", "group"), text)
	refuse(NewSigner([]byte("key"), 0, "topic", "other"), text)
	refuse(NewSigner([]byte("key"), 0, "topicg", "roup"), text)
	refuse(signer, receiptKind+signer.Timer(1, 2, "\x03\x04")[len(timerKind):])
	refuse(signer, signer.encode(receiptKind, "", 1, 2, 3))
	for i := range text {
		refuse(signer, text[:i])
		refuse(signer, text[:i]+string(text[i]^1)+text[i+1:])
	}
}

func FuzzClaim(f *testing.F) {
	f.Add(NewSigner(nil, 0, "t", "g").Receipt(claim))
	f.Add("r1")
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := NewSigner(nil, 0, "t", "g").Claim(text); err == nil && got.String() != claim.String() {
			t.Fatalf("%q decoded to %v, which was never signed", text, got)
		}
	})
}

func TestAHandleNamesItsShardAndWorksOnNoOther(t *testing.T) {
	for _, shard := range []uint32{0, 1, 63, 300} {
		signer := NewSigner([]byte("key"), shard, "topic", "group")
		for _, text := range []string{signer.Receipt(claim), signer.Timer(1, 2, "id"), signer.Transaction(1, 2)} {
			if got := Shard(text); got != shard {
				t.Errorf("%s names shard %d, want %d", text, got, shard)
			}
		}
		if _, err := NewSigner([]byte("key"), shard+1, "topic", "group").Claim(signer.Receipt(claim)); err == nil {
			t.Errorf("shard %d takes a handle of shard %d", shard+1, shard)
		}
	}
	for _, text := range []string{"", "r1", "r1!!!!!!", "r1________", "key:order-42"} {
		if got := Shard(text); got != 0 {
			t.Errorf("%q names shard %d", text, got)
		}
	}
}
