package units

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
)

// ErrNoZone is wrapped by the error for a time without a zone.
var ErrNoZone = errors.New("no zone")

// ErrNoDateOrder is wrapped by the error for a date that could be day-first or month-first.
var ErrNoDateOrder = errors.New("put the year first")

// DateOrder says whether a numeric date that ends with its year starts with the day or the month.
// Empty means unknown.
type DateOrder string

// The orders, as a flag gives them.
const (
	DayFirst   DateOrder = "dmy"
	MonthFirst DateOrder = "mdy"
)

// Locale supplies the zone and date order for times that lack them. With the zero Locale, such
// times are rejected.
type Locale struct {
	Zone      *time.Location
	DateOrder DateOrder
}

var errNotATime = errors.New("not a time")

var (
	unixTime  = regexp.MustCompile(`^@\d{1,10}(\.\d+)?$`)
	basicTime = regexp.MustCompile(`^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)`)
	// A time is a date, a clock and a zone. The date command puts the year last.
	timeParts = regexp.MustCompile(`(?i)^(.*?\d)(?:T|,? at |,? )(\d\d?(?::\d\d){1,2}(?:[.,]\d+)?(?: ?[ap]\.?m\b\.?)?|\d\d? ?[ap]\.?m\b\.?) ?(.*?)( \d{4})?$`)
	dateWord  = regexp.MustCompile(`(?i)(\d+)(?:st|nd|rd|th)?|([^-/., \d]+)`)

	// A date is rejected if two of these layouts read it differently.
	dateLayouts    = []string{"2006 1 2", "2 1 2006", "1 2 2006", "2 Jan 2006", "Jan 2 2006", "2006 Jan 2", "2 January 2006", "January 2 2006"}
	excludedLayout = map[DateOrder]string{DayFirst: "1 2 2006", MonthFirst: "2 1 2006"}
	clockLayouts   = []string{"15:04:05", "15:04", "3:04:05PM", "3:04PM", "3PM"}
	clockFillers   = strings.NewReplacer(" ", "", ".M.", "M", ".M", "M", "M.", "M")
)

// ParseTime is ParseTimeIn for a time that must have a zone of its own.
func ParseTime(text string) (int64, error) { return ParseTimeIn(text, Locale{}) }

// ParseTimeIn returns Unix milliseconds, rounded up so that nothing is due early.
// It reads RFC 3339, dates in numbers or English with a 12-hour or 24-hour clock,
// and @ before Unix seconds. An ambiguous time is rejected.
func ParseTimeIn(text string, locale Locale) (int64, error) {
	instant, err := parseTime(singleSpaced(text), locale)
	switch {
	case errors.Is(err, errNotATime):
		return 0, fmt.Errorf("%s is not a time; write it as 2030-01-31T09:00:00Z or 2030-01-31 09:00 +02:00", fault.Quote(text))
	case err != nil:
		return 0, fmt.Errorf("the time %s %w", fault.Quote(text), err)
	}
	return instant.Add(time.Millisecond - 1).UnixMilli(), nil
}

// parseTime returns errors that are worded to follow "the time X".
func parseTime(text string, locale Locale) (time.Time, error) {
	if instant, err := time.Parse(time.RFC3339, text); err == nil {
		return instant, nil
	}
	switch {
	case unixTime.MatchString(text):
		since, err := time.ParseDuration(text[1:] + "s")
		if err != nil {
			return time.Time{}, errNotATime
		}
		return time.Unix(0, 0).Add(since), nil
	case bareNumber.MatchString(text):
		return time.Time{}, errors.New("is a bare number, which could count seconds, milliseconds or a spreadsheet's days; " +
			"write it as 2030-01-31T09:00:00Z, or put @ before Unix seconds")
	}
	dateText, clockText, zoneText := text, "0:00", ""
	if parts := timeParts.FindStringSubmatch(basicTime.ReplaceAllString(text, "$1-$2-${3}T$4:$5:$6")); parts != nil {
		dateText, clockText, zoneText = parts[1]+parts[4], parts[2], parts[3]
	}
	date, dateErr := parseDate(dateText, locale.DateOrder)
	sinceMidnight, clockErr := parseClock(clockText)
	if err := cmp.Or(clockErr, dateErr); err != nil {
		return time.Time{}, err
	}
	wall, zone := date.Add(sinceMidnight), locale.Zone
	if zoneText != "" {
		var err error
		if zone, err = ParseZone(zoneText); err != nil {
			return time.Time{}, fmt.Errorf("ends badly: %w", err)
		}
	}
	if zone == nil {
		return time.Time{}, fmt.Errorf("has %w; add Z for UTC, as in %s, or an offset such as +02:00", ErrNoZone, wall.Format(time.RFC3339Nano))
	}
	return resolveWallTime(wall, zone)
}

// parseDate returns the date's midnight in UTC.
func parseDate(text string, order DateOrder) (time.Time, error) {
	var words []string
	for _, word := range dateWord.FindAllStringSubmatch(text, 5) {
		words = append(words, word[1]+word[2])
	}
	weekday := ""
	if len(words) == 4 {
		weekday, words = words[0], words[1:]
	}
	var candidates []time.Time
	none := errNotATime
	for _, layout := range dateLayouts {
		switch date, err := time.Parse(layout, strings.Join(words, " ")); {
		case err != nil || slices.ContainsFunc(candidates, date.Equal):
		case layout == excludedLayout[order]:
			none = fmt.Errorf("is not in the order %s; correct one of them", order)
		default:
			candidates = append(candidates, date)
		}
	}
	if len(candidates) == 0 {
		return time.Time{}, none
	}
	date := candidates[0]
	if len(candidates) > 1 {
		return date, fmt.Errorf("could be %s or %s; %w, as in %s or %s",
			date.Format("2 January"), candidates[1].Format("2 January"), ErrNoDateOrder, date.Format(time.DateOnly), candidates[1].Format(time.DateOnly))
	}
	if !strings.HasPrefix(strings.ToLower(date.Weekday().String()), strings.ToLower(weekday)) {
		return date, fmt.Errorf("starts with %s, but that date is a %s; correct one of them", fault.Quote(weekday), date.Weekday())
	}
	return date, nil
}

func parseClock(text string) (sinceMidnight time.Duration, _ error) {
	text = clockFillers.Replace(strings.ToUpper(text))
	for _, layout := range clockLayouts {
		if clock, err := time.Parse(layout, text); err == nil {
			return clock.Sub(clock.Truncate(day)), nil
		}
	}
	return 0, errNotATime
}

// FormatTime writes Unix milliseconds as RFC 3339, in UTC with milliseconds.
func FormatTime(unixMillis int64) string {
	return time.UnixMilli(unixMillis).UTC().Format("2006-01-02T15:04:05.000Z")
}
