package checker

import (
	"fmt"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

var r1, r2, r3 = keyed("r1", "r"), keyed("r2", "r"), keyed("r3", "r")

// sendRun stores three messages of one key, for a group that takes runs of a length.
func (s *script) sendRun(length int) {
	s.spec.RunLength = length
	s.send(0, ok, 0, r1, r2, r3)
}

// getRun is one reply, in which all have one attempt number.
func (s *script) getRun(when, attempt int, messages ...call.Message) (leases []call.Lease) {
	var run []call.Delivery
	for i, m := range messages {
		run = append(run, call.Delivery{Message: m, Attempt: attempt, Handle: fmt.Sprint(m.ID, "@", when)})
		leases = append(leases, run[i].Lease())
	}
	s.read(when, "t", "g", run...)
	return leases
}

func (s *script) suspend(when int, run []call.Lease) {
	s.call(when, ok, call.Extend{Topic: "t", Group: "g", Lease: run[0], Suspend: true, Rest: run[1:]}, nil)
}

// runCases are about runs of one key.
var runCases = table{
	"delivery-order": {
		{good, "a run", func(s *script) {
			s.sendRun(3)
			s.getRun(20, 1, r1, r2, r3)
			s.audit(r1, r2, r3)
		}},
		{bad, "a run for a group that takes none", func(s *script) {
			s.sendRun(0)
			s.getRun(20, 1, r1, r2)
			s.audit(r1, r2, r3)
		}},
		{bad, "a run out of order", func(s *script) {
			s.sendRun(3)
			s.getRun(20, 1, r1, r3, r2)
			s.audit(r1, r2, r3)
		}},
		{bad, "a run with a gap", func(s *script) {
			s.sendRun(3)
			s.getRun(20, 1, r1, r3)
			s.audit(r1, r2, r3)
		}},
		{good, "the gap was acked", func(s *script) {
			s.sendRun(3)
			s.getRun(20, 1, r1, r2, r3)
			s.ack(40, ok, r2, 1)
			s.getRun(2000, 1, r1, r3)
			s.audit(r1, r2, r3)
		}},
		{bad, "a failed message comes before those ahead of it are finished", func(s *script) {
			s.sendRun(3)
			s.suspend(40, s.getRun(20, 1, r1, r2, r3)[1:])
			s.getRun(60, 1, r2, r3)
			s.ack(200, ok, r1, 1)
			s.audit(r1, r2, r3)
		}},
	},
	"run-blamed": {
		{good, "only the first uses an attempt", func(s *script) {
			s.sendRun(3)
			s.getRun(20, 1, r1, r2)
			s.read(2000, "t", "g", call.Delivery{Message: r1, Attempt: 2}, call.Delivery{Message: r2, Attempt: 1})
		}},
		{bad, "the rest does too", func(s *script) {
			s.sendRun(3)
			s.getRun(20, 1, r1, r2)
			s.getRun(2000, 2, r1, r2)
		}},
	},
	"run-length": {
		{good, "at the limit", func(s *script) {
			s.sendRun(2)
			s.getRun(20, 1, r1, r2)
		}},
		{bad, "over it", func(s *script) {
			s.sendRun(2)
			s.getRun(20, 1, r1, r2, r3)
		}},
	},
	"attempts": {
		{good, "a suspended run repeats its attempts", func(s *script) {
			s.sendRun(3)
			s.suspend(40, s.getRun(20, 1, r1, r2))
			s.getRun(60, 1, r1, r2)
		}},
		{bad, "the first of a run that ran out does", func(s *script) {
			s.sendRun(3)
			s.getRun(20, 1, r1, r2)
			s.getRun(2000, 1, r1, r2)
		}},
	},
	"lease-overlap": {
		{good, "a suspension returns the rest", func(s *script) {
			s.sendRun(3)
			s.suspend(40, s.getRun(20, 1, r1, r2))
			s.getRun(60, 1, r1, r2)
		}},
		{bad, "but not those ahead", func(s *script) {
			s.sendRun(3)
			s.suspend(40, s.getRun(20, 1, r1, r2)[1:])
			s.getRun(60, 1, r1, r2)
		}},
	},
}
