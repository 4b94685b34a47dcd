package checker

import "github.com/ferrymq/ferry/scripts/jepsen/internal/call"

// crashWith has a push consumer get some new messages, and die holding them.
func (s *script) crashWith(messages ...call.Message) {
	s.push = true
	s.send(0, ok, 0, messages...)
	s.crash(20, "first", messages...)
}

// crash has a push consumer get first attempts, and die holding them.
func (s *script) crash(when int, client string, messages ...call.Message) {
	var (
		deliveries []call.Delivery
		crash      call.Crash
	)
	for i, m := range messages {
		deliveries = append(deliveries, call.Delivery{Message: m, Offset: int64(i), Attempt: 1, Handle: client + " " + m.ID})
		crash.Held = append(crash.Held, deliveries[i].Lease())
	}
	s.by(client).read(when, "t", "g", deliveries...)
	s.call(when+20, ok, crash, nil)
	s.by("y")
}

// pushCases are about push consumers.
var pushCases = table{
	"crash-blamed": {
		{bad, "each spends an attempt", func(s *script) {
			s.crashWith(a, b)
			s.get(3100, a, 0, 2)
			s.get(3200, b, 1, 2)
		}},
		{bad, "one does", func(s *script) {
			s.crashWith(a, b)
			s.get(3100, a, 0, 2)
			s.get(3200, b, 1, 1)
		}},
		{good, "it was then held alone", func(s *script) {
			s.crashWith(a, b)
			s.crash(3100, "second", a)
			s.get(6200, a, 0, 2)
		}},
		{good, "none does", func(s *script) {
			s.crashWith(a, b)
			s.get(3100, a, 0, 1)
			s.get(3200, b, 1, 1)
		}},
		{good, "it was held alone", func(s *script) {
			s.crashWith(a)
			s.get(3100, a, 0, 2)
		}},
		{bad, "the leases ran out", func(s *script) {
			s.crashWith(a, b)
			s.get(30_100, a, 0, 2)
			s.get(30_200, b, 1, 2)
		}},
		{good, "a reply was lost in between", func(s *script) {
			s.crashWith(a, b)
			s.call(3100, unknown, call.Receive{Topic: "t", Group: "g"}, nil)
			s.get(7000, a, 0, 2)
			s.get(7100, b, 1, 2)
		}},
	},
	"suspect-alone": {
		{bad, "together after two crashes", func(s *script) {
			s.crashWith(a, b)
			s.crash(3100, "second", a, b)
			s.crash(6200, "third", a, b)
		}},
		{good, "together after one, and alone after two", func(s *script) {
			s.crashWith(a, b)
			s.crash(3100, "second", a, b)
			s.get(6200, a, 0, 1)
			s.get(6300, b, 1, 1)
		}},
	},
	"attempts": {
		{good, "a crash spends none", func(s *script) {
			s.crashWith(a, b)
			s.get(3100, a, 0, 1)
		}},
		{bad, "nor gives one back", func(s *script) {
			s.push = true
			s.get(20, a, 0, 2)
			s.get(3100, a, 0, 1)
		}},
	},
	"lease-overlap": {
		{bad, "the same attempt, too soon", func(s *script) {
			s.crashWith(a, b)
			s.get(100, a, 0, 1)
		}},
	},
	"unfinished": {
		{good, "a stale ack of another lease of that attempt", func(s *script) {
			s.crashWith(a)
			s.get(3100, a, 0, 1)
			s.ack(3120, unknown, a, 1)
			s.call(3140, call.Stale, call.Ack{Topic: "t", Group: "g", Leases: []call.Lease{{ID: "a", Attempt: 1, Handle: "first a"}}}, nil)
		}},
	},
}
