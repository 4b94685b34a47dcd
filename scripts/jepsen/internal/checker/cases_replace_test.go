package checker

import "github.com/ferrymq/ferry/scripts/jepsen/internal/call"

func edit(id string, due int) call.Message {
	return with(id, func(m *call.Message) { m.Due, m.Key, m.Replace = at(due), "doc", true })
}

var (
	edit1, edit2, edit3 = edit("e1", 1000), edit("e2", 2000), edit("e3", 3000)
	batched1, batched2  = edit("b.0", 1000), edit("b.1", 2000)
	beside              = with("beside", func(m *call.Message) { m.Due, m.Key = at(2000), "doc" })
)

var replaceCases = table{
	"replace-final": {
		{bad, "the older fires", func(s *script) {
			s.hold(0, edit1)
			s.hold(20, edit2)
			s.get(1000, edit1, 0, 1)
		}},
		{bad, "an older plain timer fires", func(s *script) {
			s.hold(0, beside)
			s.hold(20, edit3)
			s.get(2000, beside, 0, 1)
		}},
		{bad, "the first of a batch fires", func(s *script) {
			s.send(0, ok, call.NoOffset, batched1, batched2)
			s.get(1000, batched1, 0, 1)
		}},
		{bad, "a retry brings the older back", func(s *script) {
			s.hold(0, edit1)
			s.hold(20, edit2)
			s.hold(40, edit1)
			s.get(1000, edit1, 0, 1)
		}},
		{good, "the older could have fired first, within the clocks' tolerance", func(s *script) {
			s.hold(0, edit1)
			s.hold(800, edit2)
			s.get(1000, edit1, 0, 1)
		}},
		{good, "the sends overlap", func(s *script) {
			s.hold(0, edit1)
			s.hold(5, edit2)
			s.get(1000, edit1, 0, 1)
		}},
		{good, "the replace was stored by an earlier try", func(s *script) {
			s.send(0, unknown, call.NoOffset, edit2)
			s.hold(20, edit1)
			s.hold(40, edit2)
			s.get(1000, edit1, 0, 1)
		}},
		{good, "the newer does not replace", func(s *script) {
			s.hold(0, edit1)
			s.hold(20, beside)
			s.get(1000, edit1, 0, 1)
		}},
	},
	"lost": {
		{bad, "a key's last timer", func(s *script) {
			s.hold(0, edit1)
			s.hold(1500, edit2)
			s.audit(edit1)
		}},
		{bad, "a retry of the older cancels the newer", func(s *script) {
			s.hold(0, edit1)
			s.hold(20, edit2)
			s.hold(40, edit1)
			s.audit()
		}},
		{bad, "two replaces that overlap cancel each other", func(s *script) {
			s.hold(0, edit1)
			s.hold(5, edit2)
			s.audit()
		}},
		{bad, "the last of a batch", func(s *script) {
			s.send(0, ok, call.NoOffset, batched1, batched2)
			s.audit(batched1)
		}},
		{bad, "a replace cancels, and is not stored", func(s *script) {
			s.hold(0, edit1)
			s.send(20, unknown, call.NoOffset, edit2)
			s.audit()
		}},
		{bad, "a timer that does not replace cancels", func(s *script) {
			s.hold(0, edit1)
			s.hold(20, beside)
			s.audit(beside)
		}},
		{good, "each replaces the one before", func(s *script) {
			s.hold(0, edit1)
			s.hold(20, edit2)
			s.hold(40, edit3)
			s.audit(edit3)
		}},
		{good, "an unknown replace lands late", func(s *script) {
			s.send(0, unknown, call.NoOffset, edit1)
			s.hold(20, edit2)
			s.audit(edit1)
		}},
	},
}
