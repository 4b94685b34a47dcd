package checker

import (
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

// failA starts a history in which a fails its one attempt.
func (s *script) failA() {
	s.spec.Redrives, s.spec.MaxAttempts = true, 1
	s.send(0, ok, 0, a)
	s.get(20, a, 0, 1)
}

func (s *script) redrive(when int, how any, taken ...string) {
	s.call(when, how, call.Redrive{}, taken)
}

func (s *script) ackCopy(when int, m call.Message, offset int64) {
	s.call(when, ok, call.Ack{Topic: "t", Group: "g", Leases: []call.Lease{{ID: m.ID, Offset: offset, Attempt: 1}}}, []call.AckResult{call.Acked})
}

// redriveA is a valid history, in which a's redriven copy is acked.
func redriveA(s *script) {
	s.failA()
	s.redrive(2000, ok, "a")
	s.get(2020, a, 5, 1)
	s.ackCopy(2040, a, 5)
	s.audit(a)
}

// finishA sends and acks message a at a time, under a retention of 2 s. The final read is at 90 s.
func (s *script) finishA(when int) {
	s.spec.Retention = 2 * time.Second
	s.send(when, ok, 0, a)
	s.get(when+20, a, 0, 1)
	s.ack(when+40, ok, a, 1)
	s.read(89_990, "t", "audit")
}

// redriveAndRetentionCases are about redrive and retention.
var redriveAndRetentionCases = table{
	"redrive-once": {
		{bad, "two copies from one redrive", func(s *script) {
			s.failA()
			s.redrive(2000, ok, "a")
			s.get(2020, a, 5, 1)
			s.get(2020, a, 6, 1)
		}},
		{bad, "a copy that nobody asked for", func(s *script) {
			s.failA()
			s.redrive(2000, ok)
			s.get(2020, a, 5, 1)
		}},
		{bad, "acked, and redriven", func(s *script) {
			s.failA()
			s.ack(1000, ok, a, 1)
			s.redrive(2000, ok, "a")
			s.get(2020, a, 5, 1)
		}},
		{bad, "the old place lives on", func(s *script) {
			s.failA()
			s.redrive(2000, ok, "a")
			s.get(2020, a, 5, 1)
			s.get(2040, a, 0, 2)
		}},
		{bad, "another group gets the copy", func(s *script) {
			redriveA(s)
			s.read(91_000, "t", "audit", call.Delivery{Message: a, Offset: 5, Attempt: 1})
		}},
		{good, "once", redriveA},
		{good, "twice, by an unknown call and then a known one", func(s *script) {
			s.failA()
			s.redrive(2000, unknown)
			s.get(2020, a, 5, 1)
			s.redrive(4000, ok, "a")
			s.get(4020, a, 9, 1)
		}},
	},
	"stored-twice": {{good, "a redriven copy", redriveA}},
	"attempts":     {{good, "a redriven copy starts again", redriveA}},
	"acked-and-dead": {
		{bad, "a redrive left the letter", func(s *script) {
			redriveA(s)
			s.dead(91_000, a, 0)
		}},
	},
	"unfinished": {
		{bad, "redriven, and never seen again", func(s *script) {
			s.failA()
			s.redrive(2000, ok, "a")
			s.audit(a)
		}},
		{good, "acked as a copy", redriveA},
	},
	"lost": {
		{bad, "expired while unfinished", func(s *script) {
			s.spec.Retention = 2 * time.Second
			s.send(0, ok, 0, a)
			s.audit()
		}},
		{bad, "expired under a lease", func(s *script) {
			s.spec.Retention = 2 * time.Second
			s.send(0, ok, 0, a)
			s.get(1900, a, 0, 1)
			s.ack(2500, call.Stale, a, 1)
			s.audit()
		}},
		{bad, "expired too young", func(s *script) {
			s.finishA(89_000)
			s.audit()
		}},
		{good, "finished, and old enough", func(s *script) {
			s.finishA(88_000)
			s.audit()
		}},
	},
	"retention-stalled": {
		{bad, "finished long ago", func(s *script) {
			s.finishA(0)
			s.audit(a)
		}},
		{good, "finished lately", func(s *script) {
			s.finishA(80_000)
			s.audit(a)
		}},
		{good, "gone", func(s *script) {
			s.finishA(0)
			s.audit()
		}},
	},
}
