package recurrence

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	cron "github.com/netresearch/go-cron"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func mustParse(t testing.TB, timing *statepb.Timing) Rule {
	t.Helper()
	rule, err := Parse(timing)
	if err != nil {
		t.Fatal(err)
	}
	return rule
}

func at(t testing.TB, text string) int64 {
	t.Helper()
	parsed, err := time.Parse("2006-01-02T15:04Z07:00", text)
	if err != nil {
		t.Fatal(err)
	}
	return parsed.UnixMilli()
}

// Each row's ticks are consecutive. The first is only where the search starts.
func TestTicks(t *testing.T) {
	for _, row := range [][3]string{
		{"", "0 9 * * MON-FRI", "2027-01-01T09:00Z 2027-01-04T09:00Z 2027-01-05T09:00Z"},
		{"", " 0\t0  13 * fri\n", "2027-08-01T00:00Z 2027-08-06T00:00Z 2027-08-13T00:00Z 2027-08-20T00:00Z 2027-08-27T00:00Z 2027-09-03T00:00Z 2027-09-10T00:00Z 2027-09-13T00:00Z"},
		{"utc", "0 0 * * 7", "2027-01-01T00:00Z 2027-01-03T00:00Z"},
		{"", "0 18 L * ?", "2028-01-31T18:00Z 2028-02-29T18:00Z 2028-03-31T18:00Z"},
		{"", "0 0 15W * *", "2027-05-01T00:00Z 2027-05-14T00:00Z 2027-06-15T00:00Z"},
		{"", "0 0 29 2 *", "2096-02-29T00:00Z 2104-02-29T00:00Z"},
		{"", "0 0 * 2 MON#5", "2072-02-29T00:00Z 2112-02-29T00:00Z"},
		{"", "0 23-1 * * *", "2027-01-01T01:00Z 2027-01-01T23:00Z 2027-01-02T00:00Z 2027-01-02T01:00Z"},
		{"", "0 0 * * TUE-SUN/2", "2027-01-05T00:00Z 2027-01-07T00:00Z 2027-01-09T00:00Z 2027-01-12T00:00Z"},
		{"", "0 0 0 * * 2,6-wed/2", "2027-01-02T00:00Z 2027-01-04T00:00Z 2027-01-05T00:00Z 2027-01-06T00:00Z 2027-01-09T00:00Z"},
		{"+05:45", "@monthly", "2027-01-01T00:00+05:45 2027-02-01T00:00+05:45"},
		// The last day of a leap year, beyond any listed transition.
		{"Europe/Berlin", "0 12 * * *", "2040-12-30T12:00+01:00 2040-12-31T12:00+01:00 2041-01-01T12:00+01:00"},

		{"Europe/Berlin", "30 2 * * *", "2027-03-27T02:30+01:00 2027-03-28T03:00+02:00 2027-03-29T02:30+02:00"},
		{"Europe/Berlin", "30 2 * * *", "2027-10-30T02:30+02:00 2027-10-31T02:30+02:00 2027-11-01T02:30+01:00"},
		{"Europe/Berlin", "30 2 * * *", "2027-10-31T02:10+01:00 2027-11-01T02:30+01:00"},
		{"Europe/Berlin", "0,30 2,3 * * *", "2027-03-28T01:00+01:00 2027-03-28T03:00+02:00 2027-03-28T03:30+02:00 2027-03-29T02:00+02:00"},
		{"Europe/Berlin", "0,30 2,3 * * *", "2027-10-31T02:00+02:00 2027-10-31T02:30+02:00 2027-10-31T03:00+01:00"},
		{"Europe/Berlin", "30 * * * *", "2027-03-28T01:30+01:00 2027-03-28T03:30+02:00"},
		{"Europe/Berlin", "30 * * * *", "2027-10-31T01:30+02:00 2027-10-31T02:30+02:00 2027-10-31T02:30+01:00 2027-10-31T03:30+01:00"},
		{"America/New_York", "30 2 * * *", "2027-03-13T02:30-05:00 2027-03-14T03:00-04:00 2027-03-15T02:30-04:00"},
		{"America/New_York", "30 1 * * *", "2027-11-06T01:30-04:00 2027-11-07T01:30-04:00 2027-11-08T01:30-05:00"},
		{"Australia/Sydney", "30 2 * * *", "2027-10-02T02:30+10:00 2027-10-03T03:00+11:00 2027-10-04T02:30+11:00"},
		{"Australia/Sydney", "30 2 * * *", "2027-04-03T02:30+11:00 2027-04-04T02:30+11:00 2027-04-05T02:30+10:00"},
		// These clocks move by half an hour.
		{"Australia/Lord_Howe", "15 2 * * *", "2027-10-02T02:15+10:30 2027-10-03T02:30+11:00 2027-10-04T02:15+11:00"},
		{"Australia/Lord_Howe", "45 2 * * *", "2027-10-02T02:45+10:30 2027-10-03T02:45+11:00"},
		{"Australia/Lord_Howe", "45 1 * * *", "2027-04-03T01:45+11:00 2027-04-04T01:45+11:00 2027-04-05T01:45+10:30"},
		// These change at midnight, so a day starts at 01:00, has two midnights, or has 23:30 twice.
		{"America/Havana", "@daily", "2024-03-09T00:00-05:00 2024-03-10T01:00-04:00 2024-03-11T00:00-04:00"},
		{"America/Havana", "@daily", "2024-11-02T00:00-04:00 2024-11-03T00:00-04:00 2024-11-04T00:00-05:00"},
		{"America/Santiago", "0 0 * * SUN", "2024-09-01T00:00-04:00 2024-09-08T01:00-03:00 2024-09-15T00:00-03:00"},
		{"America/Santiago", "30 23 * * *", "2024-04-05T23:30-03:00 2024-04-06T23:30-03:00 2024-04-07T23:30-04:00"},
		// This one skipped a whole day.
		{"Pacific/Apia", "0 9 * * *", "2011-12-29T09:00-10:00 2011-12-31T00:00+14:00 2011-12-31T09:00+14:00"},
	} {
		rule, ticks := mustParse(t, &statepb.Timing{Zone: row[0], Cron: row[1]}), strings.Fields(row[2])
		for i, want := range ticks[1:] {
			for _, from := range []int64{at(t, ticks[i]), at(t, want) - 1} {
				if got := rule.After(from); got != at(t, want) {
					t.Errorf("%q in %s, after %v: got %v, want %s", row[1], row[0], time.UnixMilli(from).UTC(), time.UnixMilli(got).UTC(), want)
				}
			}
		}
	}
}

// watchClock finds the ticks by looking at a zone's clock every minute.
func watchClock(spec *cron.SpecSchedule, zone *time.Location, from, to time.Time) (ticks []int64) {
	wallAt := func(instant time.Time) time.Time {
		_, offset := instant.In(zone).Zone()
		return instant.UTC().Add(time.Duration(offset) * time.Second)
	}
	matches := func(wall time.Time) bool {
		return (spec.Minute>>wall.Minute())&(spec.Hour>>wall.Hour())&(spec.Dow>>wall.Weekday())&1 == 1
	}
	reached := wallAt(from)
	for now := from.Add(time.Minute); !now.After(to); now = now.Add(time.Minute) {
		wall, fires := wallAt(now), false
		for reached.Before(wall) {
			reached = reached.Add(time.Minute)
			fires = fires || matches(reached)
		}
		if spec.Hour&allHours == allHours {
			fires = matches(wall)
		}
		if fires {
			ticks = append(ticks, now.UnixMilli())
		}
	}
	return ticks
}

func TestTicksAroundEveryChangeMatchAWatchedClock(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for _, name := range strings.Fields(`Europe/Berlin Europe/Dublin America/New_York America/Havana America/Santiago America/Nuuk
		Australia/Sydney Australia/Lord_Howe Pacific/Chatham Africa/Cairo Africa/Casablanca Antarctica/Troll`) {
		zone, err := time.LoadLocation(name)
		if err != nil {
			t.Fatal(err)
		}
		change := time.Date(2024, 1, 1, 0, 0, 0, 0, zone)
		for round := range 24 {
			if round%6 == 0 {
				_, change = change.ZoneBounds()
			}
			expression := fmt.Sprint(pick("0", "15", "*/20", "*", "45,59"), " ", pick("*", "0", "1", "2", "3", "23", "0-3", "*/2"), " * * ", pick("*", "*", "SUN", "FRI,SAT"))
			parsed, _ := parser.Parse(expression)
			rule, from, to := mustParse(t, &statepb.Timing{Cron: expression, Zone: name}), change.Add(-30*time.Hour), change.Add(30*time.Hour)
			want := watchClock(parsed.(*cron.SpecSchedule), zone, from, to)
			var got []int64
			for tick := rule.After(from.UnixMilli()); tick <= to.UnixMilli(); tick = rule.After(tick) {
				got = append(got, tick)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("%q around %v: got %v, want %v", expression, change, got, want)
			}
			for range min(len(want), 20) {
				first := random.IntN(len(want))
				last := first + random.IntN(len(want)-first)
				if latest, missed := rule.CatchUp(want[first], want[last]+random.Int64N(60_000)); latest != want[last] || missed != uint64(last-first) {
					t.Fatalf("%q around %v: ticks %d to %d are caught up at %d, with %d missed", expression, change, first, last, latest, missed)
				}
			}
		}
	}
}

// Stepping through these ticks would take minutes.
func TestCatchingUpWithYearsOfSeconds(t *testing.T) {
	from, to := at(t, "2027-01-01T00:00Z"), at(t, "2077-01-01T00:00Z")
	for _, timing := range []*statepb.Timing{{EveryMs: 1000}, {Cron: "* * * * * *", Zone: "America/New_York"}} {
		if latest, missed := mustParse(t, timing).CatchUp(from, to+999); latest != to || missed != uint64(to-from)/1000 {
			t.Errorf("%v is caught up at %d, with %d missed", timing, latest, missed)
		}
	}
}

type countedDays struct {
	cron.Schedule
	searches int
}

func (d *countedDays) Next(after time.Time) time.Time {
	d.searches++
	return d.Schedule.Next(after)
}

func TestARareDayIsNotSoughtAgainAtEachChangeOfTheClocks(t *testing.T) {
	rule := mustParse(t, &statepb.Timing{Cron: "0 0 * 2 MON#5", Zone: "Europe/Berlin"})
	days := &countedDays{Schedule: rule.calendar.days}
	rule.calendar.days = days
	if got := rule.After(at(t, "2073-01-01T00:00Z")); got != at(t, "2112-02-29T00:00+01:00") || days.searches != 1 {
		t.Errorf("got %v after %d searches", time.UnixMilli(got).UTC(), days.searches)
	}
}

func TestARepeatedDayIsWorkedOutOnce(t *testing.T) {
	rule := mustParse(t, &statepb.Timing{Cron: "0 0 " + strings.Repeat("30W,", 100) + "L 2 *"})
	if days := rule.calendar.days.(*cron.SpecSchedule).DomConstraints; len(days) != 2 {
		t.Errorf("the search tries %v", days)
	}
}

func TestAnIntervalKeepsItsPhase(t *testing.T) {
	rule := mustParse(t, &statepb.Timing{EveryMs: 1500, SinceMs: 10_007})
	for from, want := range map[int64]int64{0: 11_507, 10_007: 11_507, 11_506: 11_507, 11_507: 13_007, 100_000: 100_007} {
		if got := rule.After(from); got != want {
			t.Errorf("after %d comes %d, want %d", from, got, want)
		}
	}
	// The last two start from a tick of an earlier timing.
	for _, row := range [][4]int64{{11_507, 13_006, 11_507, 0}, {11_507, 14_507, 14_507, 2}, {5000, 11_506, 5000, 0}, {5000, 13_100, 13_007, 2}} {
		if latest, missed := rule.CatchUp(row[0], row[1]); latest != row[2] || int64(missed) != row[3] {
			t.Errorf("%v is caught up at %d, with %d missed", row, latest, missed)
		}
	}
}

func TestANewTimingRepeatsNoTickAfterTheClockStepsBack(t *testing.T) {
	midnight, put := at(t, "2027-01-01T00:00Z"), &statepb.PutSchedule{}
	stored := &statepb.Schedule{Timing: &statepb.Timing{Cron: "@daily"}, LastMs: &midnight, NextMs: at(t, "2027-01-02T00:00Z")}
	if err := Retime(put, &statepb.Timing{Cron: "@hourly"}, stored, midnight-200); err != nil || put.NextMs != at(t, "2027-01-01T01:00Z") {
		t.Errorf("got %v, %v", put, err)
	}
}

func TestABadTimingIsRefused(t *testing.T) {
	refused := func(timing *statepb.Timing, want string) {
		t.Helper()
		if _, err := Parse(timing); fault.CodeOf(err) != apipb.Code_BAD_REQUEST || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", timing, err, want)
		}
	}
	for expression, want := range map[string]string{
		" ": "has 0 fields", "* * * *": "has 4 fields", "0 0 0 * * * 2030": "has 7 fields",
		"60 * * * *": "above maximum", "*/0 * * * *": "step", "0 0 * * someday": "someday", "@reboot": "is bad", "H * * * *": "is bad",
		"0 *-5 * * *": "is bad", "0 0 ?-x * *": "is bad",
		"0 0 30 2 *": "never fires", "0 0 31 4,6 *": "never fires", "0 0 L-30 2 *": "never fires", ", * * * *": "never fires", "0 0 * , *": "never fires", "@manual": "never fires",
		"@every 5m": "is an interval", "CRON_TZ=UTC 0 0 * * *": "names a zone", strings.Repeat("1,", 300) + "1 * * * *": "the limit is 512",
	} {
		refused(&statepb.Timing{Cron: expression}, want)
	}
	for _, zone := range []string{"Local", "CST", "Europe/Atlantis", "posix/Europe/Berlin", "Europe//Berlin", "Europe/../UTC", "/etc/localtime", "Europe"} {
		refused(&statepb.Timing{Cron: "@daily", Zone: zone}, "time zone")
	}
	refused(&statepb.Timing{}, "give one")
	refused(&statepb.Timing{Cron: "@daily", EveryMs: 1000}, "give one")
	refused(&statepb.Timing{EveryMs: 1000, Zone: "UTC"}, "same in every zone")
	for _, every := range []int64{-1000, 999, 1 << 62} {
		refused(&statepb.Timing{EveryMs: every}, "the interval")
	}
}

// The leader evaluates whatever Parse takes, so that must always give a later tick.
func FuzzWhatParsesTicks(f *testing.F) {
	for _, expression := range []string{"*/7 1-5 L-3,LW * FRI#L", "0 0 0 31W */5 ?", "59 23 * NOV-FEB 6-1/2", "@weekly"} {
		f.Add(expression, uint32(1_800_000_000))
	}
	f.Fuzz(func(t *testing.T, expression string, seconds uint32) {
		rule, err := Parse(&statepb.Timing{Cron: expression, Zone: "Australia/Lord_Howe"})
		if err != nil {
			return
		}
		from := int64(seconds)*millis + day*millis
		first := rule.After(from)
		second := rule.After(first)
		if latest, missed := rule.CatchUp(first, second); first <= from || latest != second || missed != 1 {
			t.Errorf("after %d come %d and %d, which are caught up at %d with %d missed", from, first, second, latest, missed)
		}
	})
}

func BenchmarkTick(b *testing.B) {
	for name, late := range map[string]int64{"on time": 0, "a year late": 365 * day * millis} {
		b.Run(name, func(b *testing.B) {
			schedule := &statepb.Schedule{Timing: &statepb.Timing{Cron: "*/5 * * * *", Zone: "Europe/Berlin"}, NextMs: at(b, "2027-01-01T00:00Z")}
			for b.Loop() {
				if _, err := Tick(schedule, schedule.NextMs+late); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
