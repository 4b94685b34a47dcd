package checker

// listening has the clients x and y connect to a broadcast group at a time.
func (s *script) listening(when int) *script {
	s.spec.Listeners = []string{"x", "y"}
	s.by("x").read(when, "t", "g")
	s.by("y").read(when, "t", "g")
	return s.by("")
}

var broadcastCases = table{
	"unfinished": {
		{bad, "only one listener got it", func(s *script) {
			s.listening(0).send(20, ok, 0, a)
			s.by("x").get(40, a, 0, 1)
			s.ack(60, ok, a, 1)
			s.audit(a)
		}},
		{good, "it was sent as they connected", func(s *script) {
			s.listening(0).send(5, ok, 0, a)
			s.audit(a)
		}},
	},
	"acked-returned": {
		{good, "another listener acked it", func(s *script) {
			s.listening(0).send(20, ok, 0, a)
			s.by("x").get(40, a, 0, 1)
			s.ack(60, ok, a, 1)
			s.by("y").get(80, a, 0, 1)
		}},
		{bad, "the second listener acked it", func(s *script) {
			s.listening(0).send(20, ok, 0, a)
			s.by("y").get(40, a, 0, 1)
			s.ack(60, ok, a, 1)
			s.get(2000, a, 0, 2)
		}},
	},
	"broadcast-old": {
		{bad, "a visitor got an old message", func(s *script) {
			s.listening(0).send(20, ok, 0, a)
			s.by("visitor").get(40, a, 0, 1)
		}},
		{good, "its first poll may have connected it", func(s *script) {
			s.listening(0).by("visitor").read(10, "t", "g")
			s.ops[len(s.ops)-1].Outcome = unknown
			s.send(20, ok, 0, a)
			s.get(40, a, 0, 1)
		}},
	},
}
