package classiccheck

import (
	"slices"
	"testing"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

const good, bad = false, true

var (
	timer = with(a, func(m *call.Placed) { m.Due = at(1000) })
	half  = with(a, func(m *call.Placed) { m.Half = true })
)

func TestChecks(t *testing.T) {
	if len(cases) != len(checks) {
		t.Errorf("%d checks have cases, of %d", len(cases), len(checks))
	}
	for _, check := range checks {
		tried := map[bool]bool{}
		for _, test := range cases[check.name] {
			s := newScript()
			test.write(s)
			found := slices.DeleteFunc(s.check(), func(anomaly history.Anomaly) bool { return anomaly.Check != check.name })
			if tried[test.fails] = true; len(found) > 0 != test.fails {
				t.Errorf("%s, %s: got %+v", check.name, test.name, found)
			}
		}
		if !tried[good] || !tried[bad] {
			t.Errorf("%s needs a good history and a bad one", check.name)
		}
	}
}

func TestCleanRun(t *testing.T) {
	s := newScript()
	s.orderly(false)
	s.lock(40, ok, queue)
	s.pull(60, queue, 1, a, b)
	s.handle(80, failed, a)
	s.sendBack(100, ok, a)
	s.handle(120, ok, b)
	s.commit(140, ok, 1, 2)
	s.dead(a)
	s.drain(a, b)
	if anomalies := s.check(); len(anomalies) > 0 {
		t.Errorf("got %+v", anomalies)
	}
}

var cases = map[string][]struct {
	fails bool
	name  string
	write func(*script)
}{
	"lost": {
		{bad, "the audit misses a receipt's copy", func(s *script) {
			s.try(0, ok, a)
			s.drain()
		}},
		{bad, "an acknowledged timer never fires", func(s *script) {
			s.try(0, ok, timer)
			s.drain()
		}},
		{bad, "an object sent twice is stored once", func(s *script) {
			s.try(0, ok, a)
			s.try(20, ok, a)
			s.drain(a)
		}},
		{bad, "a committed transaction is missing", func(s *script) {
			s.try(0, ok, half)
			s.call(20, unknown, call.End{ID: "a", Commit: true}, nil)
			s.drain()
		}},
		{good, "a transaction was rolled back", func(s *script) {
			s.try(0, ok, half)
			s.call(20, unknown, call.End{ID: "a"}, nil)
			s.drain()
		}},
		{good, "a try got no answer", func(s *script) {
			s.try(0, unknown, a)
			s.drain()
		}},
	},
	"invented": {
		{bad, "never sent", func(s *script) { s.pull(0, queue, 1, a) }},
		{bad, "in another topic", func(s *script) {
			s.try(0, ok, a)
			s.pull(20, retries, 1, with(a, func(m *call.Placed) { m.Topic = "other" }))
		}},
		{good, "from a try that got no answer", func(s *script) {
			s.try(0, unknown, a)
			s.pull(20, queue, 1, a)
		}},
	},
	"damaged": {
		{bad, "changed for a gRPC reader", func(s *script) {
			s.try(0, ok, a)
			s.drain(with(a, func(m *call.Placed) { m.Sum++ }))
		}},
		{good, "the same", func(s *script) {
			s.try(0, ok, a)
			s.drain(a)
		}},
	},
	"stored-twice": {
		{bad, "two copies of one try", func(s *script) {
			s.try(0, ok, a)
			s.drain(a, placed("a", 1))
		}},
		{bad, "a copy of a refused try", func(s *script) {
			s.try(0, failed, a)
			s.drain(a)
		}},
		{good, "a copy for each try", func(s *script) {
			s.try(0, unknown, a)
			s.try(20, ok, placed("a", 1))
			s.drain(a, placed("a", 1))
		}},
	},
	"timer-early": {
		{bad, "past the tolerance", func(s *script) {
			s.try(0, ok, timer)
			s.read(700, a)
		}},
		{good, "within the tolerance", func(s *script) {
			s.try(0, ok, timer)
			s.read(750, a)
		}},
	},
	"txn-outcome": {
		{bad, "delivered after a rollback", func(s *script) {
			s.try(0, ok, half)
			s.call(20, unknown, call.End{ID: "a"}, nil)
			s.read(40, a)
		}},
		{bad, "delivered before the commit", func(s *script) {
			s.try(0, ok, half)
			s.read(20, a)
			s.call(40, unknown, call.End{ID: "a", Commit: true}, nil)
		}},
		{good, "delivered after the commit", func(s *script) {
			s.try(0, ok, half)
			s.call(20, unknown, call.End{ID: "a", Commit: true}, nil)
			s.read(40, a)
		}},
	},
	"offset-reused": {
		{good, "one offset on two shards, over gRPC", func(s *script) {
			s.call(0, ok, call.Receive{Topic: "t", Group: "g"}, []call.Delivery{{Message: a.Message}, {Message: b.Message, Shard: 1}})
		}},
		{bad, "a queue offset names two messages", func(s *script) {
			s.read(0, a)
			s.read(20, with(b, func(m *call.Placed) { m.QueueOffset = 0 }))
		}},
		{bad, "a retry's receipt names its own queue for the first try's copy", func(s *script) {
			s.read(0, a)
			s.call(20, ok, call.Try{Queue: call.Queue{Topic: "t", ID: 1}, Messages: []call.Message{a.Message}}, []call.Placed{a})
		}},
		{good, "a retry's receipt names the first try's queue", func(s *script) {
			s.read(0, a)
			s.call(20, ok, call.Try{Queue: call.Queue{Topic: "t", ID: 1}, Messages: []call.Message{a.Message}},
				[]call.Placed{with(a, func(m *call.Placed) { m.OtherQueue = new(queue.ID) })})
		}},
		{bad, "a copy moves in its queue", func(s *script) {
			s.try(0, ok, a)
			s.read(20, with(a, func(m *call.Placed) { m.QueueOffset = 1 }))
		}},
		{bad, "a topic offset names two messages", func(s *script) {
			s.read(0, a)
			s.read(20, with(b, func(m *call.Placed) { m.TopicOffset = 0 }))
		}},
		{good, "the retry queue has offsets of its own", func(s *script) {
			s.read(0, a, b)
			s.pull(20, retries, 1, with(b, func(m *call.Placed) { m.QueueOffset = 0 }))
		}},
	},
	"queue-gap": {
		{bad, "an offset below the end is empty", func(s *script) {
			s.read(0, a)
			s.audit(b)
			s.readToEnd(2, b)
		}},
		{bad, "a copy is in no queue", func(s *script) {
			s.audit(a, b)
			s.readToEnd(1, a)
		}},
		{good, "all is listed", func(s *script) { s.drain(a, b) }},
	},
	"send-order": {
		{good, "a timer's key chose another shard", func(s *script) {
			s.spec.Shards = map[string]int{"t": 2}
			s.try(0, ok, timer)
			s.pull(2000, call.Queue{Topic: "t", ID: 1}, 1, timer)
		}},
		{bad, "behind a later send", func(s *script) {
			s.try(0, ok, b)
			s.try(20, ok, a)
		}},
		{bad, "in a queue that was not chosen", func(s *script) {
			s.try(0, unknown, a)
			s.pull(20, call.Queue{Topic: "t", ID: 1}, 1, a)
		}},
		{good, "a try that got no answer lands late", func(s *script) {
			s.try(0, unknown, b)
			s.try(20, ok, a)
			s.read(40, a, b)
		}},
	},
	"unfinished": {
		{bad, "never delivered", func(s *script) {
			s.try(0, ok, a)
			s.drain(a)
		}},
		{bad, "sent back, and never retried", func(s *script) {
			s.try(0, ok, a)
			s.pull(20, queue, 1, a)
			s.handle(40, failed, a)
			s.sendBack(60, ok, a)
		}},
		{bad, "one dead letter for two copies", func(s *script) {
			s.try(0, ok, a)
			s.try(20, ok, placed("a", 1))
			s.dead(a)
		}},
		{good, "one handled, and one dead-lettered", func(s *script) {
			s.try(0, ok, a)
			s.try(20, ok, b)
			s.handle(40, ok, a)
			s.dead(b)
		}},
	},
	"acked-returned": {
		{bad, "pulled after a commit", func(s *script) {
			s.pull(0, queue, 1, a)
			s.commit(20, ok, 1, 1)
			s.pull(40, queue, 2, a)
		}},
		{bad, "received over gRPC after a commit", func(s *script) {
			s.pull(0, queue, 1, a)
			s.commit(20, ok, 1, 1)
			s.receive(40, "t", "g", a)
		}},
		{bad, "pulled after a gRPC ack", func(s *script) {
			s.call(0, ok, call.Ack{Topic: "t", Group: "g", Leases: []call.Lease{{ID: "a"}}}, []call.AckResult{call.Acked})
			s.pull(20, queue, 1, a)
		}},
		{bad, "pulled after a gRPC ack that followed its send-back", func(s *script) {
			s.sendBack(0, ok, a)
			s.call(20, ok, call.Ack{Topic: "t", Group: "g", Leases: []call.Lease{{ID: "a"}}}, []call.AckResult{call.Acked})
			s.pull(40, retries, 1, a)
		}},
		{bad, "pulled after a gRPC ack, and sent back only then", func(s *script) {
			s.call(0, ok, call.Ack{Topic: "t", Group: "g", Leases: []call.Lease{{ID: "a"}}}, []call.AckResult{call.Acked})
			s.pull(20, queue, 1, a)
			s.sendBack(40, ok, a)
		}},
		{good, "an earlier holder sent it back after a gRPC ack", func(s *script) {
			s.call(0, ok, call.Ack{Topic: "t", Group: "g", Leases: []call.Lease{{ID: "a"}}}, []call.AckResult{call.Acked})
			s.sendBack(20, ok, a)
			s.pull(40, retries, 1, a)
		}},
		{bad, "retried after its retry was committed", func(s *script) {
			s.sendBack(0, ok, a)
			s.pull(20, retries, 1, a)
			s.commit(40, ok, 1, 1)
			s.pull(60, retries, 1, a)
		}},
		{good, "the commit had no answer", func(s *script) {
			s.pull(0, queue, 1, a)
			s.commit(20, unknown, 1, 1)
			s.pull(40, queue, 2, a)
		}},
		{good, "the commit was below it", func(s *script) {
			s.pull(0, queue, 1, a, b)
			s.commit(20, ok, 1, 1)
			s.pull(40, queue, 2, b)
		}},
		{good, "the commit was of another assignment", func(s *script) {
			s.pull(0, queue, 1, a)
			s.commit(20, ok, 2, 1)
			s.receive(40, "t", "g", a)
		}},
		{good, "it was sent back", func(s *script) {
			s.pull(0, queue, 1, a)
			s.sendBack(20, ok, a)
			s.commit(40, ok, 1, 1)
			s.pull(60, retries, 2, a)
		}},
		{good, "its lease had lapsed", func(s *script) {
			s.pull(0, queue, 1, a)
			s.commit(45_000, ok, 1, 1)
			s.pull(46_000, queue, 2, a)
		}},
		{good, "its consumer was cut off for long enough to be dropped", func(s *script) {
			s.pull(0, queue, 1, a)
			s.commit(20, failed, 1, 1)
			s.commit(3000, ok, 1, 1)
			s.pull(4000, queue, 2, a)
		}},
		{bad, "its consumer was slow, but connected", func(s *script) {
			s.pull(0, queue, 1, a)
			s.commit(3000, ok, 1, 1)
			s.pull(4000, queue, 2, a)
		}},
		{good, "a recovery came between", func(s *script) {
			s.spec.Recoveries = []history.Span{{From: at(12), To: at(18)}}
			s.pull(0, queue, 1, a)
			s.commit(20, ok, 1, 1)
			s.pull(40, queue, 2, a)
		}},
	},
	"dead-unfailed": {
		{bad, "nobody sent it back", func(s *script) {
			s.pull(0, queue, 1, a)
			s.dead(a)
		}},
		{good, "a send-back got no answer", func(s *script) {
			s.pull(0, queue, 1, a)
			s.sendBack(20, unknown, a)
			s.dead(a)
		}},
	},
	"delivery-order": {
		{bad, "one is skipped", func(s *script) {
			s.orderly(false)
			s.handle(40, ok, b)
			s.handle(60, ok, a)
		}},
		{bad, "two at once", func(s *script) {
			s.orderly(false)
			s.handle(40, ok, a)
			s.handle(45, ok, b)
		}},
		{bad, "a gRPC consumer overtakes a failure", func(s *script) {
			s.orderly(true)
			s.handle(40, failed, a)
			s.by("grpc").handle(60, ok, b)
			s.handle(80, ok, a)
		}},
		{bad, "before the one ahead was given up", func(s *script) {
			s.orderly(false)
			s.handle(40, ok, b)
			s.sendBack(60, ok, a)
			s.dead(a)
		}},
		{good, "after the one ahead was given up", func(s *script) {
			s.orderly(false)
			s.sendBack(40, ok, a)
			s.handle(60, ok, b)
			s.dead(a)
		}},
		{good, "a new owner goes back", func(s *script) {
			s.orderly(false)
			s.handle(40, ok, a)
			s.handle(60, ok, b)
			s.handle(80, ok, a)
		}},
		{good, "gRPC consumers keep only message groups in order", func(s *script) {
			s.spec.Groups[0].Orderly, s.spec.Groups[0].Mixed = true, true
			s.try(0, ok, a)
			s.try(20, ok, with(b, func(m *call.Placed) { m.Group = "k" }))
			s.handle(40, ok, b)
		}},
	},
	"lock-shared": {
		{bad, "granted while it is trusted", func(s *script) {
			s.by("x").lock(0, ok, queue)
			s.by("y").lock(29_000, ok, queue)
		}},
		{bad, "a failed renewal leaves the trust", func(s *script) {
			s.by("x").lock(0, ok, queue)
			s.lock(2000, unknown)
			s.by("y").lock(4000, ok, queue)
		}},
		{bad, "locked again after an unlock", func(s *script) {
			s.by("x").unlock(0)
			s.lock(20, ok, queue)
			s.by("y").lock(40, ok, queue)
		}},
		{bad, "another client unlocks", func(s *script) {
			s.by("x").lock(0, ok, queue)
			s.by("y").unlock(20)
			s.lock(40, ok, queue)
		}},
		{good, "the trust has run out", func(s *script) {
			s.by("x").lock(0, ok, queue)
			s.by("y").lock(30_000, ok, queue)
		}},
		{good, "after an unlock", func(s *script) {
			s.by("x").lock(0, ok, queue)
			s.unlock(20)
			s.by("y").lock(40, ok, queue)
		}},
		{good, "after a refusal", func(s *script) {
			s.by("x").lock(0, ok, queue)
			s.lock(20, ok)
			s.by("y").lock(40, ok, queue)
		}},
		{good, "a renewal races the unlock", func(s *script) {
			s.by("x").lock(0, ok, queue)
			s.unlock(5)
			s.by("y").lock(40, ok, queue)
		}},
	},
	"access": {
		{bad, "an outsider's pull is served", func(s *script) {
			s.spec.Unauthorized = []string{"x"}
			s.by("x").read(0)
		}},
		{bad, "a user is refused", func(s *script) {
			s.try(0, failed, a)
			s.ops[0].Reply = call.Forbidden
		}},
		{good, "an outsider's send is refused", func(s *script) {
			s.spec.Unauthorized = []string{"x"}
			s.by("x").try(0, failed, a)
		}},
	},
	"undrained": {
		{bad, "a second shard's queue was not read", func(s *script) {
			s.spec.Shards = map[string]int{"t": 2}
			s.drain()
		}},
		{bad, "a backlog is left", func(s *script) {
			s.drain()
			s.call(95_000, ok, backlog("t", "g"), 1)
		}},
		{bad, "the queues were not read", func(s *script) { s.audit() }},
		{bad, "nothing was counted", func(s *script) { s.readToEnd(0) }},
		{good, "all is drained", func(s *script) { s.drain() }},
	},
	"too-little": {
		{bad, "only one protocol had a turn", func(s *script) {
			s.spec.Coverage = checker.Coverage{Turns: 1}
			s.orderly(true)
			s.handle(40, ok, a)
			s.handle(60, ok, b)
		}},
		{bad, "a lock was only renewed", func(s *script) {
			s.spec.Coverage = checker.Coverage{LockHandovers: 1}
			s.lock(0, ok, queue)
			s.lock(20, ok, queue)
		}},
		{good, "both protocols had a turn", func(s *script) {
			s.spec.Coverage = checker.Coverage{Turns: 1}
			s.orderly(true)
			s.handle(40, ok, a)
			s.by("grpc").handle(60, ok, b)
		}},
	},
}
