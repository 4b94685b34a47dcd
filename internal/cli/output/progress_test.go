package output

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// screen records what is written to a terminal or a pipe.
type screen struct {
	mu      sync.Mutex
	written strings.Builder
}

func (s *screen) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.written.Write(data)
}

// text returns what remains visible after the erasures.
func (s *screen) text() string {
	const eraseLineAbove = "\x1b[A\x1b[K"
	s.mu.Lock()
	defer s.mu.Unlock()
	frames := strings.Split(s.written.String(), eraseLineAbove)
	visible := frames[0]
	for _, frame := range frames[1:] {
		visible = visible[:strings.LastIndex(strings.TrimSuffix(visible, "\n"), "\n")+1] + frame
	}
	return visible
}

// progressOn returns a Progress on a screen of the given width, or on a pipe for 0.
func progressOn(columns int, label string) (*Progress, *screen) {
	out := new(screen)
	p := NewProgress(out, label, func(count int64) string { return strconv.FormatInt(count, 10) })
	p.columns = func() int { return columns }
	return p, out
}

// expectAfterRedraw waits for one redraw, and checks the screen.
func expectAfterRedraw(t *testing.T, out *screen, want string) {
	t.Helper()
	time.Sleep(barPeriod)
	synctest.Wait()
	if got := out.text(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestProgressOnATerminal(t *testing.T) {
	t.Setenv("TERM", "xterm")
	for _, test := range []struct {
		columns     int
		done, total int64
		want        string
	}{
		{75, 50, 200, "copy [=====               ] [25% of 200, 25/s, 6s left]"},
		{75, 300, 200, "copy [====================] [100% of 200, 150/s]"},
		{75, 0, 200, "copy [                    ] [0% of 200, 0/s]"},
		{75, 50, 0, "copy [=                   ] [50, 25/s]"},
		{40, 50, 200, "copy [25% of 200, 25/s, 6s left]"},
		{10, 50, 200, "copy [25%"},
	} {
		synctest.Test(t, func(t *testing.T) {
			p, out := progressOn(test.columns, "copy")
			p.Set(1, test.total) // Too soon to show.
			time.Sleep(2*time.Second - barPeriod)
			expectAfterRedraw(t, out, "")
			p.Set(test.done, test.total)
			expectAfterRedraw(t, out, test.want+"\n")
			p.Close()
			if left := out.text(); left != "" {
				t.Errorf("Close left %q", left)
			}
			p.Close()
			time.Sleep(time.Minute)
			p.Set(test.done, test.total)
			expectAfterRedraw(t, out, "")
		})
	}
}

func TestProgressFollowsAResize(t *testing.T) {
	t.Setenv("TERM", "xterm")
	synctest.Test(t, func(t *testing.T) {
		p, out := progressOn(40, "copy \x1b[2J")
		defer p.Close()
		time.Sleep(2 * time.Second)
		p.Set(50, 200)
		expectAfterRedraw(t, out, `copy \x1b[2J [25% of 200, 25/s, 6s left`+"\n")
		p.columns = func() int { return 18 }
		p.Set(100, 200)
		expectAfterRedraw(t, out, `copy \x1b[2J [50%`+"\n")
	})
}

func TestProgressClosedBeforeItsFirstDrawLeavesNothing(t *testing.T) {
	t.Setenv("TERM", "xterm")
	synctest.Test(t, func(t *testing.T) {
		p, out := progressOn(80, "copy")
		time.Sleep(barPeriod)
		p.Set(1, 2)
		p.Close()
		expectAfterRedraw(t, out, "")
	})
}

func TestProgressInAPipeIsAFewPlainLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, pipe := progressOn(0, "copy \x1b[2J")
		for done := range int64(12) {
			time.Sleep(time.Second)
			p.Set(done+1, 20)
		}
		p.Close()
		if want := "copy \\x1b[2J: 25% of 20, 1/s, 15s left\ncopy \\x1b[2J: 50% of 20, 1/s, 10s left\n"; pipe.written.String() != want {
			t.Fatalf("got %q, want %q", pipe.written.String(), want)
		}
	})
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
