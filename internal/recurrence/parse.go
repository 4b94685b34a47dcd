package recurrence

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	cron "github.com/netresearch/go-cron"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// searchYears is more than the longest gap of any expression, which is 40 years: February has
// five Mondays that seldom. So one that has no day within it never fires.
const searchYears = 50

// DowOrDom is crontab's rule, that a day may match either field if both are restricted.
var parser = cron.MustNewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow |
	cron.Descriptor | cron.Extended | cron.DowOrDom).WithMaxSearchYears(searchYears)

func parseCalendar(expression, zoneName string) (*calendar, error) {
	refuse := func(format string, args ...any) error {
		return fault.New(apipb.Code_BAD_REQUEST, "cron expression %s "+format, append([]any{fault.Quote(expression)}, args...)...)
	}
	const advice = `give minute, hour, day of month, month and day of week, such as "30 2 * * MON-FRI", with an optional second before them`
	if len(expression) > limits.CronBytes {
		return nil, refuse("has %d bytes, and the limit is %d; use ranges and steps", len(expression), limits.CronBytes)
	}
	fields := strings.Fields(expression)
	text := strings.Join(fields, " ")
	switch {
	case strings.Contains(text, "TZ="):
		return nil, refuse("names a zone; give the zone by itself")
	case strings.HasPrefix(text, "@every"):
		return nil, refuse("is an interval; give it as the schedule's interval")
	case !strings.HasPrefix(text, "@") && len(fields) != 5 && len(fields) != 6:
		return nil, refuse("has %d fields; %s", len(fields), advice)
	case strings.Contains(text, "*-") || strings.Contains(text, "?-"): // The library would ignore the range's end.
		return nil, refuse("is bad: a range starts with * or ?; give its first value, as in 0-5")
	}
	parsed, err := parser.Parse(text)
	if last := len(fields) - 1; err == nil && strings.Contains(fields[last], "/") {
		fields[last] = listWrappedWeekdays(fields[last])
		parsed, err = parser.Parse(strings.Join(fields, " "))
	}
	if err != nil {
		return nil, refuse("is bad: %v; %s", err, advice)
	}
	spec, isSpec := parsed.(*cron.SpecSchedule)
	if !isSpec {
		return nil, refuse("never fires; %s", advice)
	}
	zone, err := loadZone(zoneName)
	if err != nil {
		return nil, err
	}
	c := newCalendar(spec, zone)
	if c.times.rank(day) == 0 || c.days.Next(time.Unix(-1, 0)).IsZero() {
		return nil, refuse("never fires, since no date and time match it; check its days and months")
	}
	return c, nil
}

// listWrappedWeekdays takes a valid day-of-week field, and lists the days of each range that steps
// past the week's end, such as TUE-SUN/2. The library would count Sunday twice, as 7 and as 0.
func listWrappedWeekdays(field string) string {
	var parts []string
	for part := range strings.SplitSeq(field, ",") {
		bounds, stepText, stepped := strings.Cut(part, "/")
		low, high, ranged := strings.Cut(bounds, "-")
		first, last := weekday(low), weekday(high)
		if !stepped || !ranged || first <= last {
			parts = append(parts, part)
			continue
		}
		for step, _ := strconv.Atoi(stepText); first <= last+7; first += step {
			parts = append(parts, strconv.Itoa(first%7))
		}
	}
	return strings.Join(parts, ",")
}

func weekday(text string) int {
	if number, err := strconv.Atoi(text); err == nil {
		return number
	}
	return slices.Index([]string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}, strings.ToLower(text))
}

// portableZone leaves out the paths that only some machines have, such as posix/Europe/Berlin.
var portableZone = regexp.MustCompile(`^([^/]{1,16}|[A-Z][A-Za-z]+(/[A-Z][\w+-]*){1,2})$`)

func loadZone(name string) (*time.Location, error) {
	if name == "" {
		return time.UTC, nil
	}
	if portableZone.MatchString(name) {
		// The name is cached, and may share a request's memory.
		if zone, err := units.ParseZone(strings.Clone(name)); err == nil && zone != time.Local {
			return zone, nil
		}
	}
	return nil, fault.New(apipb.Code_BAD_REQUEST, "time zone %s is unknown; give a name such as Europe/Berlin, an offset such as +02:00, or UTC", fault.Quote(name))
}
