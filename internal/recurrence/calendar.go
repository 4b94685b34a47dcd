package recurrence

import (
	"iter"
	"math"
	"math/bits"
	"slices"
	"time"

	cron "github.com/netresearch/go-cron"
)

const (
	minute = 60
	hour   = 60 * minute
	day    = 24 * hour
)

// calendar is a cron expression in a zone. It counts in Unix seconds, and a wall time is a
// local date and time read as if it were UTC.
//
// The library parses, and finds days in UTC. It is given no zone, because it would fire twice in
// a repeated hour, and not at all in a skipped half hour or midnight.
type calendar struct {
	days  cron.Schedule
	times timesOfDay
	zone  *time.Location
}

func newCalendar(spec *cron.SpecSchedule, zone *time.Location) *calendar {
	days := *spec
	days.Hour, days.Minute, days.Second, days.Location = 1, 1, 1, time.UTC
	// The library works out each of these for each day that it passes, repeats too.
	days.DomConstraints = nil
	for _, constraint := range spec.DomConstraints {
		if !slices.Contains(days.DomConstraints, constraint) {
			days.DomConstraints = append(days.DomConstraints, constraint)
		}
	}
	return &calendar{days: &days, zone: zone, times: timesOfDay{spec.Hour & allHours, spec.Minute & allSixty, spec.Second & allSixty}}
}

// first returns the first tick from a time on.
func (c *calendar) first(from int64) int64 {
	for ticks := range c.spans(from, math.MaxInt64) {
		return ticks.first
	}
	panic("a calendar that parsed has no tick")
}

// count returns the last tick in [from, to), and how many there are.
func (c *calendar) count(from, to int64) (last int64, count uint64) {
	for ticks := range c.spans(from, to) {
		last, count = ticks.last, count+uint64(ticks.count)
	}
	return last, count
}

// span is consecutive ticks.
type span struct{ first, last, count int64 }

// spans yields the ticks in [from, to), at most a day at a time.
//
// An expression that names hours means times of day, so each fires once: a repeated time at its
// first occurrence, and the skipped times together as the clocks jump. An expression for every
// hour just follows the clock, and so neither pauses nor gains a tick.
func (c *calendar) spans(from, to int64) iter.Seq[span] {
	namesHours := c.times.hours != allHours
	return func(yield func(span) bool) {
		days := &daySearch{days: c.days, found: math.MinInt64}
		for from < to {
			start, end, offset, previous := c.period(from)
			end = min(end, to)
			if namesHours && previous > offset {
				from = max(from, start+previous-offset)
			}
			if namesHours && previous < offset && from == start && c.matchesAny(days, start+previous, start+offset) {
				if from++; !yield(span{start, start, 1}) {
					return
				}
			}
			for wall := range c.wallSpans(days, from+offset, end+offset) {
				if !yield(span{wall.first - offset, wall.last - offset, wall.count}) {
					return
				}
			}
			from = end
		}
	}
}

// period returns bounds around a time within which the zone keeps its offset, and the offset before them.
func (c *calendar) period(at int64) (start, end, offset, previous int64) {
	local := time.Unix(at, 0).In(c.zone)
	began, ends := local.ZoneBounds()
	_, now := local.Zone()
	_, before := began.Add(-time.Second).Zone()
	if began.IsZero() {
		before = now
	}
	switch end = ends.Unix(); {
	case ends.IsZero():
		end = at + searchYears*365*day
	case end <= at: // Where a rule stands in for listed transitions, Go ends a leap year a day early.
		end = at + day - at%day
	}
	return began.Unix(), end, int64(now), int64(before)
}

// daySearch keeps its last answer, or each of a zone's periods before a rare day would seek it again.
type daySearch struct {
	days        cron.Schedule
	from, found int64
}

// first returns the first matching day from a midnight on.
func (s *daySearch) first(midnight int64) int64 {
	if midnight < s.from || midnight > s.found {
		s.from, s.found = midnight, s.days.Next(time.Unix(midnight-1, 0)).Unix()
	}
	return s.found
}

func (c *calendar) matchesAny(days *daySearch, from, to int64) bool {
	for range c.wallSpans(days, from, to) {
		return true
	}
	return false
}

// wallSpans yields the wall times in [from, to) that match, a day at a time.
func (c *calendar) wallSpans(days *daySearch, from, to int64) iter.Seq[span] {
	return func(yield func(span) bool) {
		for midnight := from - from%day; midnight < to; midnight += day {
			midnight = days.first(midnight)
			low, high := c.times.rank(from-midnight), c.times.rank(to-midnight)
			if low < high && !yield(span{midnight + c.times.nth(low), midnight + c.times.nth(high-1), high - low}) {
				return
			}
		}
	}
}

const allHours, allSixty = 1<<24 - 1, 1<<60 - 1

// timesOfDay is every combination of some hours, minutes and seconds, each a set of bits.
type timesOfDay struct{ hours, minutes, seconds uint64 }

// rank counts the times before a second of the day.
func (t timesOfDay) rank(second int64) int64 {
	second = min(max(second, 0), day)
	h, m, s := second/hour, second%hour/minute, second%minute
	inHour := below(t.minutes, m)*below(t.seconds, 60) + int64(t.minutes>>m&1)*below(t.seconds, s)
	return below(t.hours, h)*below(t.minutes, 60)*below(t.seconds, 60) + int64(t.hours>>h&1)*inHour
}

// nth undoes rank.
func (t timesOfDay) nth(n int64) int64 {
	minutes, seconds := below(t.minutes, 60), below(t.seconds, 60)
	return nthBit(t.hours, n/seconds/minutes)*hour + nthBit(t.minutes, n/seconds%minutes)*minute + nthBit(t.seconds, n%seconds)
}

func below(set uint64, bit int64) int64 { return int64(bits.OnesCount64(set & (1<<bit - 1))) }

func nthBit(set uint64, n int64) int64 {
	for range n {
		set &= set - 1
	}
	return int64(bits.TrailingZeros64(set))
}
