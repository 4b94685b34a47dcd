package units

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ferrymq/ferry/internal/limits"
)

// check expects each good text to give its value, and each bad one an error with
// the given words.
func check[T any](t *testing.T, parse func(string) (T, error), good map[string]T, bad map[string]string) {
	t.Helper()
	for text, want := range good {
		if got, err := parse(text); err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%q gave %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range bad {
		if got, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, %v; want an error with %q", text, got, err, want)
		}
	}
}

func TestParseDuration(t *testing.T) {
	check(t, ParseDuration, map[string]time.Duration{
		"0": 0, "0s": 0, "1ns": 1, "5µs": 5 * time.Microsecond, "250ms": 250 * time.Millisecond,
		" 30s ": 30 * time.Second, "+1m": time.Minute, "1h30m": 90 * time.Minute, ".5h": 30 * time.Minute,
		"7d": 7 * day, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour, "36500d": limits.LongestDuration,

		"30 s": 30 * time.Second, "30S": 30 * time.Second, "30 sec": 30 * time.Second, "5\u00a0Minutes": 5 * time.Minute,
		"1h 30m": 90 * time.Minute, "1H30M": 90 * time.Minute, "1M30S": 90 * time.Second, "1 hour, 30 mins": 90 * time.Minute,
		"1 hour and 30 minutes": 90 * time.Minute, "in 2 days": 2 * day, "2w": 14 * day, "1,5 h": 90 * time.Minute,
		"0,250s": 250 * time.Millisecond, "01:30:00": 90 * time.Minute, "36:00:00": 36 * time.Hour,
		"0:00:00.250": 250 * time.Millisecond, "1 day, 12:00:00": 36 * time.Hour, "0 days 00:30:00": 30 * time.Minute,
		"PT30M": 30 * time.Minute, "P1DT12H": 36 * time.Hour, "pt0.5s": 500 * time.Millisecond, "P1W": 7 * day,
	}, map[string]string{
		"": "not a duration", "d": "not a duration", "P": "not a duration", "1h30": "not a duration", "1 500 ms": "not a duration",
		"1d-1h": "not a duration", "1e3s": "not a duration", "1:60:00": "not a duration", "5 minutes ago": "not a duration",
		"30": "has no unit", "0.0208": "has no unit", "1:30": "could be hours and minutes", "1,500ms": "could mark thousands",
		"1M": "minutes or months", "1M 2 days": "minutes or months", "1 month": "length varies", "P1M": "length varies", "1y": "length varies",
		"-1s": "negative", "36500d1ms": "over the limit of 36500d", "106752d": "over the limit",
		"99999999999999999999d": "over the limit", "2562047h2562047h": "over the limit",
	})
	check(t, ParsePositiveDuration, map[string]time.Duration{"1ns": 1}, map[string]string{"0": "above zero", "0d": "above zero"})
}

func TestMillisRoundsUp(t *testing.T) {
	for duration, want := range map[time.Duration]int64{0: 0, 1: 1, time.Millisecond: 1, time.Millisecond + 1: 2} {
		if got := Millis(duration); got != want {
			t.Errorf("%v gave %d, want %d", duration, got, want)
		}
	}
}

func TestFormatMillis(t *testing.T) {
	for millis, want := range map[int64]string{0: "0s", 1500: "1s500ms", 120_000: "2m", 90_000_000: "1d1h", 315_360_000_000: "3650d"} {
		if got := FormatMillis(millis); got != want {
			t.Errorf("%d gave %s, want %s", millis, got, want)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		millis := rapid.Int64Range(0, limits.LongestDuration.Milliseconds()).Draw(t, "millis")
		if back, err := ParseDuration(FormatMillis(millis)); err != nil || Millis(back) != millis {
			t.Fatalf("%s came back as %v, %v", FormatMillis(millis), back, err)
		}
	})
}

func TestParseTime(t *testing.T) {
	nine := time.Date(2030, 1, 31, 9, 0, 0, 0, time.UTC).UnixMilli()
	check(t, ParseTime, map[string]int64{
		"2030-01-31T09:00:00Z": nine, "2030-01-31t09:00:00z": nine, "2030-01-31T09:00Z": nine,
		"2030-01-31 09:00:00 UTC": nine, "2030-01-31T11:00:00+02:00": nine, "2030-01-31 03:30:00 -0530": nine,
		"2030-01-31 10:00:00+01": nine, "2030-01-31T09:00:00.250Z": nine + 250, "2030-01-31T09:00:00.0001Z": nine + 1,
		"1970-01-01T00:00:00Z": 0,

		"20300131T090000Z": nine, "2030/01/31 9:00 GMT": nine, "2030-01-31 11:00 UTC+2": nine, "2030-01-31T09:00:00,250Z": nine + 250,
		"31/01/2030 09:00 UTC": nine, "1/31/2030 9:00:00\u202fAM UTC": nine, "31.01.2030 10:00 +01:00": nine, "31-Jan-2030 09:00Z": nine,
		"January 31st, 2030 at 9pm +12:00": nine, "31 jan 2030 12:00 am -09:00": nine, "31 Jan 2030 12 p.m. +03": nine,
		"Thu, 31 Jan 2030 09:00:00 GMT": nine, "Thu Jan 31 09:00:00 UTC 2030": nine, "2030-01-31 10:00:00 +0100 CET": nine,
		"Thu Jan 31 2030 10:00:00 GMT+0100 (Central European Standard Time)": nine, "2030-01-31T10:00+01:00[Europe/Paris]": nine,
		"2030-01-31 04:00 America/New_York": nine, "01/01/1970 00:00Z": 0, "@1896080400": nine, "@1896080400.25": nine + 250,
	}, map[string]string{
		"2030-01-31 09:00": "no zone; add Z for UTC, as in 2030-01-31T09:00:00Z", "2030-01-31T09:00:00": "no zone", "2030-01-31": "no zone",
		"01/02/2030 09:00Z": "could be 1 February or 2 January", "01.02.2030": "could be 1 February or 2 January",
		"1896080400": "bare number", "47514.375": "bare number", "2030-01-31 09:00:00 CST": `"CST" is no zone`,
		"2030-01-31 09:00 Mars/Olympus": "is no zone", "2030-01-31 09:00 +25:00": "is no zone", "Mon, 31 Jan 2030 09:00 GMT": "is a Thursday",
		"2030-03-31 02:30 Europe/Berlin": "clocks skip", "2030-10-27 02:30 Europe/Berlin": "comes twice",
		"": "not a time", "09:00Z": "not a time", "31/01/30 09:00Z": "not a time", "2030-02-30T09:00:00Z": "not a time",
		"2030-01-31 25:00Z": "not a time", "2030-01-31 09:60Z": "not a time", "2030-01-31 13:00 PM UTC": "not a time",
		"tomorrow": "not a time", "2030-01-31 109:00Z": "not a time",
	})
	inBerlin := func(text string) (int64, error) {
		zone, err := ParseZone("Europe/Berlin")
		if err != nil {
			t.Fatal(err)
		}
		return ParseTimeIn(text, Locale{Zone: zone})
	}
	check(t, inBerlin, map[string]int64{
		"2030-01-31 10:00": nine, "2030-01-31 09:00Z": nine, "2030-01-31": nine - 10*time.Hour.Milliseconds(),
		"2030-07-31 11:00": time.Date(2030, 7, 31, 9, 0, 0, 0, time.UTC).UnixMilli(),
	}, map[string]string{"2030-10-27 02:30": "comes twice", "01/02/2030 10:00": "could be"})
	if got := FormatTime(nine + 50); got != "2030-01-31T09:00:00.050Z" {
		t.Errorf("FormatTime gave %s", got)
	}
}

func TestTimeRoundTripsThroughEachLayout(t *testing.T) {
	layouts := []string{time.RFC3339, time.RFC1123Z, time.RubyDate, "2006-01-02 15:04:05 -0700 MST", "Monday, January 2, 2006 3:04:05 PM -07:00"}
	rapid.Check(t, func(t *rapid.T) {
		zone := time.FixedZone("ANY", 15*60*rapid.IntRange(-48, 56).Draw(t, "offset"))
		instant := time.Unix(rapid.Int64Range(0, 1<<33).Draw(t, "seconds"), 0).In(zone)
		text := instant.Format(rapid.SampledFrom(layouts).Draw(t, "layout"))
		if got, err := ParseTime(text); err != nil || got != instant.UnixMilli() {
			t.Fatalf("%s gave %s, %v", text, FormatTime(got), err)
		}
	})
}

func TestParseSize(t *testing.T) {
	check(t, ParseSize, map[string]int64{
		"0": 0, "512": 512, "010": 10, "512B": 512, "1KiB": 1024, "1 kib": 1024, "4k": 4096, "1KB": 1000, "100MB": 1e8,
		"1.5GiB": 3 << 29, "0.1KiB": 102, "2T": 2 << 40, "9223372036854775807": 1<<63 - 1,
	}, map[string]string{
		"": "not a size", "-1": "not a size", "KiB": "not a size", "1XB": "not a size", "1,024": "not a size", "1e3": "not a size",
		"1.024": "whole number", "0.0001KB": "whole number", "9223372036854775808": "over the limit", "9999999TiB": "over the limit",
	})
	for bytes, want := range map[uint64]string{0: "0 B", 1023: "1023 B", 1024: "1 KiB", 3 << 19: "1.5 MiB", 1 << 50: "1024 TiB"} {
		if got := FormatSize(bytes); got != want {
			t.Errorf("%d gave %s, want %s", bytes, got, want)
		}
	}
}

func TestAddresses(t *testing.T) {
	check(t, ParseListen, map[string]string{":0": ":0", "[::1]:81": "[::1]:81", "node-1.test:081": "node-1.test:81"},
		map[string]string{"81": "HOST:PORT", "::1:81": "HOST:PORT", "http://a:81": "HOST:PORT", "a/b:81": "HOST:PORT",
			"a:": "not a number", "a:http": "not a number", "a:65536": "not a number"})
	check(t, ParseAddresses, map[string][]string{"a:1, b:2;c:3,": {"a:1", "b:2", "c:3"}, ":10": {"127.0.0.1:10"}},
		map[string]string{"": "no address", ",": "no address", "a:1,b": `"b" is not an address`, "a:0": "port 0"})
	for address, want := range map[string]string{"0.0.0.0:1": "h:1", "[::]:1": "h:1", ":1": "h:1", "a:1": "a:1", "": ""} {
		if got := WithHost(address, "h"); got != want {
			t.Errorf("WithHost(%q) gave %q, want %q", address, got, want)
		}
	}
}

func TestTheDocsListFormsThatAreReadAndRefused(t *testing.T) {
	page, err := os.ReadFile("../../docs/input.md")
	if err != nil {
		t.Fatal(err)
	}
	for kind, parse := range map[string]func(string) error{
		"Duration": func(text string) error { _, err := ParseDuration(text); return err },
		"Time":     func(text string) error { _, err := ParseTime(text); return err },
		"Size":     func(text string) error { _, err := ParseSize(text); return err },
	} {
		cells := regexp.MustCompile(`(?m)^\| ` + kind + " \\| `(.*)` \\| `(.*)` \\|$").FindStringSubmatch(string(page))
		if cells == nil {
			t.Fatalf("there is no row for %s", kind)
		}
		for column, forms := range cells[1:] {
			for form := range strings.SplitSeq(forms, "`, `") {
				if err := parse(form); (err == nil) != (column == 0) {
					t.Errorf("%s gave %v", form, err)
				}
			}
		}
	}
}
