package checker

import "github.com/ferrymq/ferry/scripts/jepsen/internal/call"

const generated = "010242AC11000200010000000000000001"

var (
	chosen1, chosen2       = plain(call.CollidingID("order", 1)), plain(call.CollidingID("order", 2))
	generated1, generated2 = plain(call.CollidingID(generated, 1)), plain(call.CollidingID(generated, 2))

	unpaid = with("unpaid", func(m *call.Message) { m.Due, m.Key = at(1000), "order-1" })
	nudge  = with("nudge", func(m *call.Message) { m.Due, m.Key = at(2000), "order-1" })
)

func (s *script) cancelKey(when int, how any, key string) {
	s.call(when, how, call.CancelKey{Key: key}, nil)
}

// sendCases are about ids, keys and who may send.
var sendCases = table{
	"id-conflict": {
		{bad, "both acknowledged", func(s *script) {
			s.send(0, ok, 0, chosen1)
			s.send(20, ok, 0, chosen2)
		}},
		{bad, "an unknown rival was stored too", func(s *script) {
			s.send(0, ok, 0, chosen1)
			s.send(20, unknown, 1, chosen2)
			s.get(40, chosen2, 1, 1)
		}},
		{bad, "a generated id is refused", func(s *script) {
			s.send(0, ok, 0, generated1)
			s.send(20, call.IDTaken, 0, generated2)
		}},
		{bad, "refused before any rival", func(s *script) {
			s.send(0, call.IDTaken, 0, chosen1)
			s.send(20, ok, 0, chosen2)
		}},
		{bad, "a repeat is refused", func(s *script) {
			s.send(0, ok, 0, chosen1)
			s.send(20, unknown, 0, chosen2)
			s.send(40, call.IDTaken, 0, chosen1)
		}},
		{good, "an unknown rival wins", func(s *script) {
			s.send(0, unknown, 0, chosen1)
			s.send(20, call.IDTaken, 0, chosen2)
		}},
		{good, "generated ids collide", func(s *script) {
			s.send(0, ok, 0, generated1)
			s.send(20, ok, 1, generated2)
		}},
	},
	"lost": {
		{bad, "taken for a repeat of its namesake", func(s *script) {
			s.send(0, ok, 0, generated1)
			s.send(20, ok, 0, generated2)
			s.audit(generated1)
		}},
		{bad, "timer sent after its key was cancelled", func(s *script) {
			s.cancelKey(0, ok, "order-1")
			s.hold(20, unpaid)
			s.audit()
		}},
		{bad, "timer of another key", func(s *script) {
			s.hold(0, unpaid)
			s.cancelKey(20, ok, "order-10")
			s.audit()
		}},
		{bad, "timer whose key was not found", func(s *script) {
			s.hold(0, unpaid)
			s.cancelKey(1500, call.NotPending, "order-1")
			s.audit()
		}},
		{good, "an unknown cancel of its key lands late", func(s *script) {
			s.cancelKey(0, unknown, "order-1")
			s.hold(20, unpaid)
			s.audit()
		}},
		{good, "cancelled by key", func(s *script) {
			s.hold(0, unpaid)
			s.cancelKey(20, ok, "order-1")
			s.audit()
		}},
	},
	"cancel-by-key": {
		{bad, "one of two fires", func(s *script) {
			s.hold(0, unpaid)
			s.hold(0, nudge)
			s.cancelKey(20, ok, "order-1")
			s.get(2000, nudge, 0, 1)
		}},
		{bad, "not found while pending", func(s *script) {
			s.hold(0, unpaid)
			s.cancelKey(20, call.NotPending, "order-1")
			s.get(1000, unpaid, 0, 1)
		}},
		{bad, "OK after all had fired", func(s *script) {
			s.hold(0, unpaid)
			s.get(1000, unpaid, 0, 1)
			s.cancelKey(1500, ok, "order-1")
		}},
		{good, "one was due, within the clocks' tolerance", func(s *script) {
			s.hold(0, unpaid)
			s.hold(0, nudge)
			s.cancelKey(800, ok, "order-1")
			s.get(1000, unpaid, 0, 1)
		}},
		{good, "one was sent during the cancel", func(s *script) {
			s.hold(0, unpaid)
			s.cancelKey(20, ok, "order-1")
			s.hold(25, nudge)
			s.get(2000, nudge, 0, 1)
		}},
	},
	"access": {
		{bad, "an outsider sends", func(s *script) {
			s.spec.Unauthorized = []string{"x"}
			s.by("x").send(0, ok, 0, a)
		}},
		{bad, "a user is not known", func(s *script) {
			s.send(0, call.UnknownUser, 0, a)
		}},
		{good, "an outsider is refused", func(s *script) {
			s.spec.Unauthorized = []string{"x"}
			s.by("x").send(0, call.UnknownUser, 0, a)
			s.by("y").send(0, ok, 0, b)
		}},
	},
}
