package output

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

// progressOn returns a Progress on a screen of some columns, and a way to pass time.
func progressOn(t *testing.T, columns int, label string) (*Progress, *strings.Builder, func(time.Duration)) {
	t.Setenv("TERM", "xterm")
	screen := &strings.Builder{}
	p := NewProgress(screen, label, func(count int64) string { return strconv.FormatInt(count, 10) })
	now := p.started
	p.columns, p.now = func() int { return columns }, func() time.Time { return now }
	return p, screen, func(by time.Duration) { now = now.Add(by) }
}

func TestProgressOnATerminal(t *testing.T) {
	for _, test := range []struct {
		columns     int
		done, total int64
		want        string
	}{
		{73, 50, 200, "copy [=====               ] 25% of 200, 25/s, 6s left"},
		{73, 300, 200, "copy [====================] 100% of 200, 150/s"},
		{73, 0, 200, "copy [                    ] 0% of 200, 0/s"},
		{73, 50, 0, "copy: 50, 25/s"},
		{40, 50, 200, "copy: 25% of 200, 25/s, 6s left"},
		{10, 50, 200, "copy: 25%"},
	} {
		p, screen, pass := progressOn(t, test.columns, "copy")
		p.Set(1, test.total) // Too soon to show.
		pass(2 * time.Second)
		p.Set(test.done, test.total)
		p.Close()
		p.Close()
		pass(time.Minute)
		p.Set(test.done, test.total)
		if want := eraseLine + test.want + eraseLine; screen.String() != want {
			t.Errorf("got %q, want %q", screen, want)
		}
	}
}

func TestProgressInAPipeIsAFewPlainLines(t *testing.T) {
	p, pipe, pass := progressOn(t, 0, "copy \x1b[2J")
	for done := range int64(12) {
		pass(time.Second)
		p.Set(done+1, 20)
	}
	p.Close()
	if want := "copy \\x1b[2J: 25% of 20, 1/s, 15s left\ncopy \\x1b[2J: 50% of 20, 1/s, 10s left\n"; pipe.String() != want {
		t.Fatalf("got %q, want %q", pipe, want)
	}
}

func TestAFileIsNoTerminal(t *testing.T) {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = null.Close() }()
	if columns := Columns(null); columns != 0 {
		t.Fatalf("%s has %d columns", os.DevNull, columns)
	}
}
