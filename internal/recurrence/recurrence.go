// Package recurrence works out the ticks of a cron expression or an interval. It reads the zone
// database, which may differ between nodes, so apply never calls it.
//
// Times are Unix milliseconds. A Rule is immutable.
package recurrence

import (
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Rule is a series of ticks, which has no end.
type Rule struct {
	// calendar is nil for an interval.
	calendar     *calendar
	every, since int64
}

// Parse refuses a timing that is bad or never fires.
func Parse(timing *statepb.Timing) (rule Rule, err error) {
	rule = Rule{every: timing.GetEveryMs(), since: timing.GetSinceMs()}
	switch {
	case (timing.GetCron() == "") == (rule.every == 0):
		err = fault.New(apipb.Code_BAD_REQUEST, "a schedule takes either a cron expression or an interval; give one")
	case timing.Cron != "":
		rule.calendar, err = parseCalendar(timing.Cron, timing.Zone)
	case timing.Zone != "":
		err = fault.New(apipb.Code_BAD_REQUEST, "an interval is the same in every zone; leave out the zone %s, or give a cron expression", fault.Quote(timing.Zone))
	default:
		err = limits.CheckMillis(apipb.Code_BAD_REQUEST, "the interval", rule.every, limits.ShortestInterval, limits.LongestDuration)
	}
	return rule, err
}

// After returns the first tick after a time.
func (r Rule) After(at int64) int64 {
	at = max(at, r.since)
	if r.calendar == nil {
		return at + r.every - (at-r.since)%r.every
	}
	return r.calendar.first(at/millis+1) * millis
}

const millis = int64(time.Second / time.Millisecond)

// CatchUp takes a tick that is due by now. It returns the latest tick that is due, and how many
// are before that, the given one included. Its cost follows the days between them, and not the ticks.
func (r Rule) CatchUp(tick, now int64) (latest int64, missed uint64) {
	from := max(tick, r.since)
	switch {
	case now <= from:
	case r.calendar == nil:
		passed := (now - r.since) / r.every
		latest, missed = r.since+passed*r.every, uint64(passed-(from-r.since)/r.every)
	default:
		latest, missed = r.calendar.count(from/millis+1, now/millis+1)
		latest *= millis
	}
	if missed == 0 {
		return tick, 0
	}
	return latest, missed
}
