package checker

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

var everySecond = call.Schedule{Name: "s", Sum: 7, First: at(1000), Every: time.Second}

// tick delivers a message of everySecond.
func (s *script) tick(when int, offset int64, due, stored int) {
	s.spec.Schedules = []call.Schedule{everySecond}
	message := call.Message{ID: fmt.Sprint("tick", due), Sum: everySecond.Sum, Due: at(due)}
	s.read(when, "t", "g", call.Delivery{Message: message, Offset: offset, Attempt: 1, Stored: at(stored)})
}

// ticks delivers messages on time.
func (s *script) ticks(dues ...int) {
	for i, due := range dues {
		s.tick(due+i, int64(i), due, due)
	}
}

func (s *script) describe(when, fired, missed, last int) {
	s.spec.Schedules = []call.Schedule{everySecond}
	s.call(when, ok, call.DescribeSchedule{Name: everySecond.Name}, call.Ticks{Fired: fired, Missed: missed, Last: at(last)})
}

var scheduleCases = table{
	"tick-once": {
		{bad, "twice", func(s *script) { s.ticks(1000, 2000, 2000) }},
		{bad, "a missed tick comes after all", func(s *script) { s.ticks(1000, 3000, 2000) }},
		{bad, "between two ticks", func(s *script) { s.ticks(1000, 2001) }},
		{bad, "before the first", func(s *script) { s.ticks(0) }},
		{good, "one is missed, and one redelivered", func(s *script) {
			s.ticks(1000, 3000)
			s.tick(5000, 0, 1000, 1000)
		}},
	},
	"tick-early": {
		{bad, "by the cluster's clock", func(s *script) { s.tick(1000, 0, 1000, 999) }},
		{bad, "by the runner's clock", func(s *script) { s.tick(700, 0, 1000, 1000) }},
		{bad, "counted before its time", func(s *script) { s.describe(700, 1, 0, 1000) }},
		{good, "within the clocks' tolerance", func(s *script) {
			s.tick(800, 0, 1000, 1000)
			s.describe(800, 1, 0, 1000)
		}},
	},
	"tick-count": {
		{bad, "a missed tick is not counted", func(s *script) {
			s.ticks(1000, 3000)
			s.describe(3500, 2, 0, 3000)
		}},
		{bad, "a missed tick is counted twice", func(s *script) {
			s.ticks(1000, 3000)
			s.describe(3500, 2, 2, 3000)
		}},
		{bad, "a fired tick is not in the topic", func(s *script) {
			s.ticks(1000, 3000)
			s.describe(3500, 3, 0, 3000)
			s.audit()
		}},
		{bad, "a missed tick is in the topic", func(s *script) {
			s.ticks(1000, 2000, 3000)
			s.describe(3500, 2, 1, 3000)
		}},
		{good, "each account holds as of its last tick", func(s *script) {
			s.ticks(1000, 4000, 5000)
			s.call(500, ok, call.DescribeSchedule{Name: everySecond.Name}, call.Ticks{})
			s.describe(3500, 1, 0, 1000)
			s.describe(4500, 2, 2, 4000)
			s.audit()
		}},
	},
	"invented": {
		{good, "a tick", func(s *script) { s.ticks(1000) }},
		{bad, "a tick with other content", func(s *script) {
			s.ticks(1000)
			s.get(2000, timer("tick2000", 2000), 1, 1)
		}},
	},
	"lost": {
		{bad, "a tick that was delivered", func(s *script) {
			s.ticks(1000)
			s.audit()
		}},
	},
	"too-little": {
		{bad, "no tick was missed", func(s *script) {
			s.spec.Coverage = Coverage{CatchUps: 1}
			s.ticks(1000, 2000)
		}},
		{good, "a tick was missed", func(s *script) {
			s.spec.Coverage = Coverage{Ticks: 2, CatchUps: 1}
			s.ticks(1000, 3000)
		}},
	},
}
