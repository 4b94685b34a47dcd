// Package shardkey says on which of its topic's shards a message belongs. Nodes and the Go client
// share it. Stored messages depend on it for their order and their dedup, so it never changes.
//
// A place is an index into the topic's fixed list of shards, and not a shard's id.
package shardkey

import (
	"cmp"
	"iter"

	"github.com/cespare/xxhash/v2"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Hash stands for what places a message.
type Hash uint64

// Of hashes a message group, a lite topic, a timer's key or a message id.
func Of(key string) Hash { return Hash(xxhash.Sum64String(key)) }

// Among returns the place among a number of shards. It uses the high bits, because a shard's own
// tables use the low bits of the same hash.
func (h Hash) Among(shards int) int { return int(uint64(h) >> 32 * uint64(shards) >> 32) }

// Key returns what ties a message to a shard, or "" if nothing does: its message group, its lite
// topic, or for a timer the key that it replaces and else its first.
func Key(message *apipb.Message) string {
	if key := cmp.Or(message.MessageGroup, message.LiteTopic); key != "" || !isTimer(message) || len(message.Keys) == 0 {
		return key
	}
	return cmp.Or(limits.NamedReplaceKey(message), message.Keys[0])
}

func isTimer(message *apipb.Message) bool { return message.DueMs != nil || message.DelayMs != nil }

// OfMessage hashes a message's Key, or else its id.
func OfMessage(message *apipb.Message) Hash { return Of(cmp.Or(Key(message), message.Id)) }

// PlaceSend returns the one place of a send that is stored whole. That is the place of its messages'
// keys, and else that of the id which names the send, or of its first. It refuses keys that have
// different places.
func PlaceSend(request *apipb.SendRequest, shards int) (place int, _ error) {
	first := -1
	for i, message := range request.Messages {
		switch key := Key(message); {
		case key == "":
		case first < 0:
			first, place = i, Of(key).Among(shards)
		case Of(key).Among(shards) != place:
			return 0, fault.New(apipb.Code_BAD_REQUEST,
				"topic %q has %d shards, and a batch is stored whole on one, but message %d (%s) and message %d (%s) belong on different ones; "+
					"send a batch for each message group, lite topic or timer key, or use a topic of one shard",
				request.Topic, shards, first+1, describe(request.Messages[first]), i+1, describe(message))
		}
	}
	if first < 0 {
		place = Of(request.Messages[request.GetNamedBy()].Id).Among(shards)
	}
	return place, nil
}

func describe(message *apipb.Message) string {
	kind := "key "
	if message.MessageGroup != "" {
		kind = "message group "
	} else if message.LiteTopic != "" {
		kind = "lite topic "
	}
	return kind + fault.Quote(Key(message))
}

// Together reports whether all of some messages would have the same place if each were sent alone.
func Together(messages []*apipb.Message, shards int) bool {
	place := OfMessage(messages[0]).Among(shards)
	for _, message := range messages[1:] {
		if OfMessage(message).Among(shards) != place {
			return false
		}
	}
	return true
}

// Strays yields those of a timer's keys that have another place than the one where it is stored. A
// replace of such a key must look beyond its own shard.
func Strays(message *apipb.Message, place, shards int) iter.Seq[string] {
	return func(yield func(string) bool) {
		if !isTimer(message) {
			return
		}
		for _, key := range message.Keys {
			if Of(key).Among(shards) != place && !yield(key) {
				return
			}
		}
	}
}
