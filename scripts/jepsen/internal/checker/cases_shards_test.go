package checker

import "github.com/ferrymq/ferry/scripts/jepsen/internal/call"

// on spreads the topic over shards 0 and 2, and says that the last poll was served by a shard.
func (s *script) on(shard uint32) {
	s.spec.Shards = []uint32{0, 2}
	deliveries := deliveriesOf(&s.ops[len(s.ops)-1])
	for i := range deliveries {
		deliveries[i].Shard = shard
	}
}

// place is a message, and the offset and shard at which it is stored.
type place struct {
	call.Message
	offset int64
	shard  uint32
}

// sendThenGet sends messages one after another, and has the group receive them in the same order.
func sendThenGet(places ...place) func(*script) {
	return func(s *script) {
		for i, p := range places {
			if p.Due.IsZero() {
				s.send(20*i, ok, p.offset, p.Message)
			} else {
				s.hold(20*i, p.Message)
			}
			s.get(5000+20*i, p.Message, p.offset, 1)
			s.on(p.shard)
		}
	}
}

func placedBy(firstKey string, m call.Message) call.Message {
	m.FirstKey, m.Key = firstKey, "key"
	return m
}

// adoptAfterPolls has x take a lite topic by a full sync, while its owner's polls are served by a shard.
func adoptAfterPolls(shard uint32) func(*script) {
	return func(s *script) {
		s.by("y").sync(0, ok, call.Subscribe, "n", "other")
		for when := 100; when < 9000; when += 500 {
			s.get(when, inLite(clock(at(when)), "other"), int64(when), 1)
			s.on(shard)
		}
		s.by("x").sync(6000, ok, call.FullSync, "n")
		s.get(6100, l1, 0, 1)
		s.on(2)
	}
}

var shardCases = table{
	"wrong-shard": {
		{good, "two messages", sendThenGet(place{a, 0, 0}, place{b, 0, 2})},
		{bad, "not the topic's shard", sendThenGet(place{a, 0, 1})},
		{bad, "a message group", sendThenGet(place{k1, 0, 0}, place{k2, 0, 2})},
		{bad, "a lite topic", sendThenGet(place{l1, 0, 0}, place{l2, 0, 2})},
		{bad, "a timer's first key", sendThenGet(place{placedBy("p", t1), 0, 0}, place{placedBy("p", t2), 0, 2})},
		{good, "a timer's second key", sendThenGet(place{placedBy("p", t1), 0, 0}, place{placedBy("q", t2), 0, 2})},
		{bad, "a batch", func(s *script) {
			s.send(0, ok, 0, a, b)
			s.get(20, a, 0, 1)
			s.get(40, b, 1, 1)
			s.on(2)
		}},
		{bad, "a dead letter", func(s *script) {
			sendThenGet(place{a, 0, 2})(s)
			s.dead(9000, a, 0)
		}},
	},
	"stored-twice": {
		{bad, "at one offset of two shards", sendThenGet(place{a, 0, 0}, place{a, 0, 2})},
	},
	"offset-reused": {
		{good, "on two shards", sendThenGet(place{a, 0, 0}, place{b, 0, 2})},
		{bad, "on one of two shards", sendThenGet(place{a, 0, 2}, place{b, 0, 2})},
	},
	"send-order": {
		{good, "on two shards", sendThenGet(place{a, 1, 0}, place{b, 0, 2})},
		{bad, "on one of two shards", sendThenGet(place{a, 1, 2}, place{b, 0, 2})},
	},
	"timer-order": {
		{good, "on two shards", sendThenGet(place{t1, 1, 0}, place{t2, 0, 2})},
		{bad, "on one of two shards", sendThenGet(place{a, 0, 0}, place{t1, 1, 2}, place{t2, 0, 2})},
	},
	"poll-order": {
		{good, "on two shards", sendThenGet(place{a, 0, 0}, place{urgent, 1, 2})},
		{bad, "on one of two shards", sendThenGet(place{a, 0, 2}, place{urgent, 1, 2})},
	},
	"one-owner": {
		{good, "the owner's polls reached only another shard", adoptAfterPolls(0)},
		{bad, "the owner's polls reached the lite topic's shard", adoptAfterPolls(2)},
	},
	"too-little": {
		{bad, "one shard had every message", func(s *script) {
			s.spec.Coverage = Coverage{ShardsUsed: 2}
			sendThenGet(place{a, 0, 2}, place{b, 1, 2})(s)
		}},
	},
}
