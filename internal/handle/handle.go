// Package handle makes and checks the texts that name a delivery, a timer or a
// transaction to a client. A handle works on any node, and only in the cluster,
// topic and group that it was made for. A Signer is for one goroutine.
//
// A handle is a letter for its kind, a digit for its version, and then this, in
// unpadded URL-safe base64:
//
//	receipt     "r1"  | shard | topic id | group id | offset | token | signature |
//	timer       "t1"  | shard | topic id | position | message id | signature |
//	transaction "x1"  | shard | topic id | position | signature |
//
// The numbers are varints. The signature is the first 12 bytes of an HMAC-SHA256
// of the kind, what precedes it and the names of the topic and group.
package handle

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"hash"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	receiptKind     = "r1"
	timerKind       = "t1"
	transactionKind = "x1"
	signatureBytes  = 12
	longest         = 256
)

var encoding = base64.RawURLEncoding.Strict()

// Shard reads the shard of a handle of any kind, and checks nothing: only that shard's leader can.
// It returns 0 for a text that is no handle, which any shard refuses.
func Shard(text string) uint32 {
	const start, chars = len(receiptKind), 4
	var first [3]byte
	if len(text) < start+chars {
		return 0
	}
	if _, err := encoding.Decode(first[:], []byte(text[start:start+chars])); err != nil {
		return 0
	}
	shard, _ := binary.Uvarint(first[:])
	return uint32(shard)
}

// IsTransaction reports whether a text has the form of a transaction id, and checks nothing else.
func IsTransaction(text string) bool {
	encoded, ofKind := strings.CutPrefix(text, transactionKind)
	data, err := encoding.DecodeString(encoded)
	return ofKind && err == nil && len(data) > signatureBytes
}

// Signer makes and checks the handles of one shard, topic and group.
type Signer struct {
	mac          hash.Hash
	shard        uint32
	topic, group string
	// scratch holds what is being signed, and then its signature.
	scratch []byte
}

// NewSigner takes the shard's key. The group is empty for timers, and the
// topic too for transactions.
func NewSigner(key []byte, shard uint32, topic, group string) Signer {
	return Signer{mac: hmac.New(sha256.New, key), shard: shard, topic: topic, group: group, scratch: make([]byte, 0, 128)}
}

// Receipt names one delivery.
func (s Signer) Receipt(claim *statepb.Claim) string {
	return s.encode(receiptKind, "", claim.TopicId, claim.GroupId, claim.Offset, claim.Token)
}

// Claim undoes Receipt.
func (s Signer) Claim(text string) (*statepb.Claim, error) {
	claim := &statepb.Claim{}
	if rest, sound := s.decode(text, receiptKind, &claim.TopicId, &claim.GroupId, &claim.Offset, &claim.Token); !sound || rest != "" {
		return nil, fault.New(apipb.Code_INVALID_HANDLE,
			"%s is not a receipt handle that this cluster gave for topic %q and group %q; pass the handle as it was received",
			fault.Quote(text), s.topic, s.group)
	}
	return claim, nil
}

// Timer names one delayed message. It carries the message's id, which a cancel
// answers with even after the message itself is gone.
func (s Signer) Timer(topicID, position uint64, messageID string) string {
	return s.encode(timerKind, messageID, topicID, position)
}

// TimerName undoes Timer.
func (s Signer) TimerName(text string) (name *statepb.TimerName, messageID string, err error) {
	name = &statepb.TimerName{}
	messageID, sound := s.decode(text, timerKind, &name.TopicId, &name.Position)
	if !sound {
		return nil, "", fault.New(apipb.Code_INVALID_HANDLE,
			"%s is not a recall handle that this cluster gave for topic %q; pass the one that the send returned, or key:KEY to cancel by key",
			fault.Quote(text), s.topic)
	}
	return name, messageID, nil
}

// Transaction names one transaction by its half message.
func (s Signer) Transaction(topicID, position uint64) string {
	return s.encode(transactionKind, "", topicID, position)
}

// Half undoes Transaction.
func (s Signer) Half(text string) (topicID, position uint64, err error) {
	if rest, sound := s.decode(text, transactionKind, &topicID, &position); !sound || rest != "" {
		return 0, 0, fault.New(apipb.Code_INVALID_TRANSACTION,
			"%s is not a transaction id that this cluster gave; pass the one that the send returned, or see `ferry txn list`", fault.Quote(text))
	}
	return topicID, position, nil
}

func (s Signer) encode(kind, rest string, numbers ...uint64) string {
	body := binary.AppendUvarint(make([]byte, 0, 64), uint64(s.shard))
	for _, number := range numbers {
		body = binary.AppendUvarint(body, number)
	}
	body = append(body, rest...)
	return kind + encoding.EncodeToString(append(body, s.sign(kind, body)...))
}

func (s Signer) sign(kind string, body []byte) []byte {
	s.mac.Reset()
	signed := append(append(append(s.scratch, kind...), s.topic...), 0)
	signed = append(append(append(signed, s.group...), 0), body...)
	s.mac.Write(signed)
	return s.mac.Sum(signed[:0])[:signatureBytes]
}

func (s Signer) decode(text, kind string, numbers ...*uint64) (rest string, sound bool) {
	encoded, ofKind := strings.CutPrefix(text, kind)
	if !ofKind || len(text) > longest {
		return "", false
	}
	data, err := encoding.DecodeString(encoded)
	if err != nil || len(data) < signatureBytes {
		return "", false
	}
	body, signature := data[:len(data)-signatureBytes], data[len(data)-signatureBytes:]
	if !hmac.Equal(signature, s.sign(kind, body)) {
		return "", false
	}
	var ofShard uint64
	for _, number := range append([]*uint64{&ofShard}, numbers...) {
		var size int
		if *number, size = binary.Uvarint(body); size <= 0 {
			return "", false
		}
		body = body[size:]
	}
	return string(body), ofShard == uint64(s.shard)
}
