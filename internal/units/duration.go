// Package units reads and writes the durations, times, sizes and addresses that
// people type. An error shows the value and a form that works. All of it is safe
// for concurrent use.
package units

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
)

const day = 24 * time.Hour

var (
	durationTerm  = regexp.MustCompile(`^(\d+(?:[.,]\d+|\.)?|\.\d+) ?([\pL]+)(?:,? and |, ?| )?`)
	clockDuration = regexp.MustCompile(`(^|[ ,])(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$`)
	isoDuration   = regexp.MustCompile(`^P((?:[\d.,]+[YMWD])*)(?:T((?:[\d.,]+[HMS])+))?$`)
	bareNumber    = regexp.MustCompile(`^\d+([.,]\d+)?$`)
	twoPartClock  = regexp.MustCompile(`^\d+:\d\d$`)
	justSeconds   = regexp.MustCompile(`(?i)^[\d.,]+ ?s\w*$`)
	thousands     = regexp.MustCompile(`^[1-9]\d{0,2},\d{3}$`)
)

// durationUnits maps each unit to its spellings. The units under 0 have no fixed length.
var durationUnits = map[time.Duration]string{
	time.Nanosecond:  "ns nanosecond nanoseconds",
	time.Microsecond: "us µs μs microsecond microseconds",
	time.Millisecond: "ms msec msecs millis millisecond milliseconds",
	time.Second:      "s sec secs second seconds",
	time.Minute:      "m min mins minute minutes",
	time.Hour:        "h hr hrs hour hours",
	day:              "d day days",
	7 * day:          "w wk wks week weeks",
	0:                "mo month months y yr yrs year years",
}

// ParseDuration reads numbers with units, short or spelt out and in any case
// (1h30m, 1.5 hours, 2 days and 3 min), a clock's 01:30:00, and ISO 8601's PT1H30M.
// A day is 24 hours. The result is from zero to limits.LongestDuration.
func ParseDuration(text string) (time.Duration, error) {
	terms := strings.TrimPrefix(strings.TrimPrefix(singleSpaced(text), "in "), "+")
	switch {
	case terms == "0":
		return 0, nil
	case strings.HasPrefix(terms, "-"):
		return 0, fmt.Errorf("the duration %s is negative", fault.Quote(text))
	case bareNumber.MatchString(terms):
		return 0, fmt.Errorf("%s is not a duration, since it has no unit; add one: ms, s, m, h or d", fault.Quote(text))
	case twoPartClock.MatchString(terms):
		return 0, fmt.Errorf("the duration %s could be hours and minutes, or minutes and seconds; give units, as in 1h30m", fault.Quote(text))
	}
	if iso := isoDuration.FindStringSubmatch(strings.ToUpper(terms)); iso != nil {
		terms = strings.ReplaceAll(iso[1], "M", "mo") + strings.ToLower(iso[2])
	}
	return sumTerms(clockDuration.ReplaceAllString(terms, "$1${2}h${3}m${4}s"), fault.Quote(text))
}

func sumTerms(terms, quoted string) (total time.Duration, _ error) {
	for first := true; first || terms != ""; first = false {
		term := durationTerm.FindStringSubmatch(terms)
		if term == nil {
			return 0, notADuration(quoted)
		}
		terms = terms[len(term[0]):]
		number, name := term[1], term[2]
		unit, known := durationUnit(strings.ToLower(name))
		switch {
		case !known:
			return 0, notADuration(quoted)
		case unit == 0:
			return 0, fmt.Errorf("the duration %s has months or years, whose length varies; give days, as in 30d", quoted)
		case name == "M" && first && !justSeconds.MatchString(terms):
			return 0, fmt.Errorf("the M in the duration %s could be minutes or months; write m for minutes, or give days", quoted)
		case thousands.MatchString(number):
			return 0, fmt.Errorf("the comma in the duration %s could mark thousands or a fraction; leave it out, or write a point", quoted)
		}
		// time.ParseDuration has no unit above the hour. The number is well formed, so the only
		// possible error is overflow.
		base := min(unit, time.Hour)
		length, err := time.ParseDuration(strings.Replace(number, ",", ".", 1) + strings.Fields(durationUnits[base])[0])
		scale := int64(unit / base)
		if err != nil || int64(length) > int64(limits.LongestDuration-total)/scale {
			return 0, fmt.Errorf("the duration %s is over the limit of %s", quoted, FormatDuration(limits.LongestDuration))
		}
		total += time.Duration(int64(length) * scale)
	}
	return total, nil
}

func durationUnit(name string) (length time.Duration, known bool) {
	for length, names := range durationUnits {
		for spelling := range strings.FieldsSeq(names) {
			if spelling == name {
				return length, true
			}
		}
	}
	return 0, false
}

func notADuration(quoted string) error {
	return fmt.Errorf("%s is not a duration; give a number and a unit, as in 250ms, 30s, 1h30m or 7d", quoted)
}

// singleSpaced collapses white space, including the no-break spaces of pasted text.
func singleSpaced(text string) string { return strings.Join(strings.Fields(text), " ") }

// ParsePositiveDuration is ParseDuration, except that it refuses zero.
func ParsePositiveDuration(text string) (time.Duration, error) {
	duration, err := ParseDuration(text)
	if err == nil && duration == 0 {
		return 0, fmt.Errorf("the duration %s must be above zero", fault.Quote(text))
	}
	return duration, err
}

// ParseMillis is ParseDuration for a count of milliseconds.
func ParseMillis(text string) (int64, error) {
	duration, err := ParseDuration(text)
	return Millis(duration), err
}

// ParsePositiveMillis is ParseMillis, except that it refuses zero.
func ParsePositiveMillis(text string) (int64, error) {
	duration, err := ParsePositiveDuration(text)
	return Millis(duration), err
}

// Millis rounds up, so that a delay is never cut short and no positive duration
// becomes zero.
func Millis(duration time.Duration) int64 {
	return (duration + time.Millisecond - 1).Milliseconds()
}

// FormatDuration writes whole milliseconds in a form that ParseDuration reads.
func FormatDuration(duration time.Duration) string {
	return FormatMillis(Millis(duration))
}

// FormatMillis is FormatDuration for a count of milliseconds.
func FormatMillis(millis int64) string {
	if millis <= 0 {
		return "0s"
	}
	var text string
	for _, unit := range []struct {
		name   string
		length time.Duration
	}{{"d", day}, {"h", time.Hour}, {"m", time.Minute}, {"s", time.Second}, {"ms", time.Millisecond}} {
		if count := millis / unit.length.Milliseconds(); count > 0 {
			text += strconv.FormatInt(count, 10) + unit.name
			millis %= unit.length.Milliseconds()
		}
	}
	return text
}
