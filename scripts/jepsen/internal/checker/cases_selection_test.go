package checker

import "github.com/ferrymq/ferry/scripts/jepsen/internal/call"

func tagged(id, tag, key string) call.Message {
	return with(id, func(m *call.Message) { m.Tag, m.Group = tag, key })
}

var (
	paid, refunded, viewed = tagged("paid", "paid", ""), tagged("refunded", "refunded", ""), tagged("viewed", "viewed", "")
	onlyPaid, alsoRefunded = call.Filter{Tags: []string{"paid"}}, call.Filter{Tags: []string{"paid", "refunded"}}
	urgent                 = with("urgent", func(m *call.Message) { m.Priority = 9 })
)

// wanting makes the following polls use one of the group's two filters.
func (s *script) wanting(filter call.Filter) *script {
	s.spec.Filters, s.filter = []call.Filter{onlyPaid, alsoRefunded}, filter
	return s
}

// selectionCases are about filters and priorities.
var selectionCases = table{
	"unfinished": {
		{bad, "passed over, though one filter wants it", func(s *script) {
			s.send(0, ok, 0, refunded)
			s.wanting(call.Filter{}).audit(refunded)
		}},
		{good, "no filter wants it", func(s *script) {
			s.send(0, ok, 0, viewed)
			s.wanting(call.Filter{}).audit(viewed)
		}},
	},
	"filter-mismatch": {
		{bad, "a retry goes to any poll", func(s *script) {
			s.send(0, ok, 0, refunded)
			s.wanting(alsoRefunded).get(20, refunded, 0, 1)
			s.wanting(onlyPaid).get(1100, refunded, 0, 2)
		}},
		{good, "either tag", func(s *script) {
			s.send(0, ok, 0, paid, refunded)
			s.wanting(alsoRefunded).get(20, paid, 0, 1)
			s.get(40, refunded, 1, 1)
		}},
	},
	"delivery-order": {
		{bad, "ahead of one that another filter wants", func(s *script) {
			s.send(0, ok, 0, tagged("1", "refunded", "key"), tagged("2", "paid", "key"))
			s.wanting(onlyPaid).get(20, tagged("2", "paid", "key"), 1, 1)
			s.wanting(alsoRefunded).get(40, tagged("1", "refunded", "key"), 0, 1)
		}},
		{good, "ahead of one that nobody wants", func(s *script) {
			s.send(0, ok, 0, tagged("1", "viewed", "key"), tagged("2", "paid", "key"))
			s.wanting(onlyPaid).get(20, tagged("2", "paid", "key"), 1, 1)
			s.audit()
		}},
	},
	"poll-order": {
		{bad, "a higher priority waits", func(s *script) {
			s.send(0, ok, 0, a, urgent)
			s.get(20, a, 0, 1)
			s.get(40, urgent, 1, 1)
		}},
		{bad, "a lower offset waits", func(s *script) {
			s.send(0, ok, 0, a, b)
			s.get(20, b, 1, 1)
			s.get(40, a, 0, 1)
		}},
		{bad, "what waited for a filter is left by it", func(s *script) {
			s.send(0, ok, 0, refunded, paid)
			s.wanting(alsoRefunded).get(20, paid, 1, 1)
			s.get(40, refunded, 0, 1)
		}},
		{good, "the higher priority goes first", func(s *script) {
			s.send(0, ok, 0, a, urgent)
			s.get(20, urgent, 1, 1)
			s.get(40, a, 0, 1)
		}},
		{good, "the poll did not want it", func(s *script) {
			s.send(0, ok, 0, refunded, paid)
			s.wanting(onlyPaid).get(20, paid, 1, 1)
			s.wanting(alsoRefunded).get(40, refunded, 0, 1)
		}},
		{good, "it came during the poll", func(s *script) {
			s.send(0, ok, 0, a)
			s.send(15, ok, 1, urgent)
			s.get(20, a, 0, 1)
			s.get(40, urgent, 1, 1)
		}},
		{good, "the polls overlap", func(s *script) {
			s.send(0, ok, 0, a, urgent)
			s.get(20, a, 0, 1)
			s.get(25, urgent, 1, 1)
		}},
		{good, "its first reply was lost", func(s *script) {
			s.send(0, ok, 0, a, urgent)
			s.get(20, a, 0, 1)
			s.get(1100, urgent, 1, 2)
		}},
	},
}
