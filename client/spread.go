package client

import (
	"slices"
	"sync"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardkey"
)

// The client learns a topic's shards from the answers to its sends, and takes it to have one until
// then. The cluster stores no batch that was made for the wrong number, so a stale list costs only time.

// errSpans is the outcome of a batch whose messages belong on different shards. Nothing was stored.
var errSpans = fault.New(apipb.Code_INTERNAL, "the cluster and this client disagree on which shard a message belongs; upgrade the client")

// layout is what the client knows of a topic's shards. It is immutable.
type layout struct {
	// shards is empty until the cluster has been split.
	shards []uint32
	// generation counts the changes in their number. Each has lanes of its own.
	generation int
	// earlier has the last batch of each lane of the generations before.
	earlier []*batch
}

func (l layout) count() int { return max(len(l.shards), 1) }

func (p *producer) layoutOf(topic string) layout {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.layouts[topic]
}

// learn takes the shards that the cluster has named for a topic.
func (p *producer) learn(topic string, shards []uint32) {
	if len(shards) == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.layouts[topic]
	if known.count() != len(shards) {
		known.generation, known.earlier = known.generation+1, p.newestOf(topic)
	} else if !slices.ContainsFunc(known.earlier, func(b *batch) bool { return !b.ended() }) {
		known.earlier = nil
	}
	known.shards = shards
	p.layouts[topic] = known
}

// newestOf returns the last batch of each of a topic's lanes. It needs the lock.
func (p *producer) newestOf(topic string) (newest []*batch) {
	for key, l := range p.lanes {
		if key.topic == topic {
			newest = append(newest, l.batches[len(l.batches)-1])
		}
	}
	return newest
}

// crossed returns the batches of a topic's other lanes that a message must not overtake, and seals
// them. It needs the lock.
func (p *producer) crossed(own laneKey, count int, message *apipb.Message) (crossed []*batch) {
	if len(message.Keys) < 2 && !limits.Replaces(message) {
		return nil
	}
	for place := range count {
		if l := p.lanes[laneKey{own.topic, own.generation, place}]; l != nil && place != own.place {
			for _, b := range l.batches {
				if b.keys.crosses(message) {
					b.sealed, crossed = true, append(crossed, b)
				}
			}
		}
	}
	return crossed
}

// timerKeys has the keys by which a batch's timers meet those of other shards. A replace cancels a
// timer that has its key as a second one, so the two keep their order, though their shards differ.
type timerKeys struct{ replaced, strayed map[string]bool }

func (k *timerKeys) add(message *apipb.Message, place, count int) {
	if key := limits.ReplacedKey(message); key != "" {
		k.replaced = with(k.replaced, key)
	}
	for key := range shardkey.Strays(message, place, count) {
		k.strayed = with(k.strayed, key)
	}
}

func with(set map[string]bool, key string) map[string]bool {
	if set == nil {
		set = make(map[string]bool)
	}
	set[key] = true
	return set
}

// crosses is for a message of another shard.
func (k *timerKeys) crosses(message *apipb.Message) bool {
	return k.strayed[limits.ReplacedKey(message)] || slices.ContainsFunc(message.Keys, func(key string) bool { return k.replaced[key] })
}

// part is those of a batch's messages that belong on one shard.
type part struct {
	sender
	// at has the index of each in the whole.
	at []int
}

// storeApart sends a range of the batch as one request for each shard.
func (s *sender) storeApart(from, to int) {
	var whole apipb.SendRequest
	if err := whole.UnmarshalVTUnsafe(s.batch.encodedRange(from, to)); err != nil {
		s.fail(from, to, err)
		return
	}
	count := s.producer.layoutOf(s.topic).count()
	parts := make([]*part, count)
	for i, message := range whole.Messages {
		place := shardkey.OfMessage(message).Among(count)
		if slices.ContainsFunc(parts, func(p *part) bool { return p != nil && p != parts[place] && p.batch.keys.crosses(message) }) {
			if !s.storeParts(parts) {
				return
			}
			clear(parts)
		}
		if parts[place] == nil {
			b := newBatch(new([]byte), s.batch.allOrNone)
			b.place, b.among, b.deadline, b.anonymous = place, count, s.batch.deadline, s.batch.anonymous
			parts[place] = &part{sender: sender{producer: s.producer, topic: s.topic, batch: b}}
		}
		parts[place].batch.add(message, false)
		parts[place].at = append(parts[place].at, from+i)
	}
	s.storeParts(parts)
}

// storeParts gives the messages of some parts their outcomes, and reports whether the batch goes on.
// One of SendAll fails as a whole, and its outcome is then unknown if any part may be stored.
func (s *sender) storeParts(parts []*part) (goesOn bool) {
	parts = slices.DeleteFunc(slices.Clone(parts), func(p *part) bool { return p == nil })
	var sending sync.WaitGroup
	for _, p := range parts {
		p.unknown = s.unknown
		sending.Go(func() { p.send(nil) })
	}
	sending.Wait()
	var failure error
	for _, p := range parts {
		for i, at := range p.at {
			own, sent := &s.batch.messages[at], p.batch.messages[i]
			own.receipt, own.shards, own.err = sent.receipt, sent.shards, sent.err
		}
		if s.keepsOrder = s.keepsOrder || p.keepsOrder; s.batch.allOrNone && p.batch.err() != nil {
			failure, s.unknown = p.batch.err(), s.unknown || p.unknown
		}
	}
	if failure != nil {
		s.unknown = s.unknown || slices.ContainsFunc(s.batch.messages, func(message queued) bool { return message.receipt != nil })
		s.fail(0, len(s.batch.messages), failure)
	}
	return failure == nil
}
