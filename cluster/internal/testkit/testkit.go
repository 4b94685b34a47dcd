// Package testkit has what the tests of the host and of the replica share. Only tests import it.
package testkit

import (
	"bytes"
	"flag"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// Limit only turns a hang into a failure. No test measures speed.
	Limit = time.Minute
	// Steady is an election timeout long enough that a busy machine deposes nobody.
	Steady = 1500 * time.Millisecond
)

// Main runs a package's tests, and fails if they leave a goroutine behind.
func Main(m *testing.M) {
	// The tests mostly wait for timeouts, so more can run than there are cores.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// Must ends the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantFault ends the test unless an error has a code, and a message that contains says.
func WantFault(t testing.TB, err error, code apipb.Code, says string) {
	t.Helper()
	if fault.CodeOf(err) != code || !strings.Contains(err.Error(), says) {
		t.Fatalf("got %v (%v), want %v saying %q", fault.CodeOf(err), err, code, says)
	}
}

// Eventually waits until done is true.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Limit); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Receive waits for a value.
func Receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(Limit):
		t.Fatal("gave up waiting for a call to return")
	}
	return value
}

// Background makes a call on another goroutine.
func Background(call func() error) <-chan error {
	outcome := make(chan error, 1)
	go func() { outcome <- call() }()
	return outcome
}

// Gate returns a channel and what closes it. It opens by itself before earlier cleanups run.
func Gate(t testing.TB) (opened <-chan struct{}, open func()) {
	gate := make(chan struct{})
	open = sync.OnceFunc(func() { close(gate) })
	t.Cleanup(open)
	return gate, open
}

// Near reports whether a time in milliseconds is the true one plus an offset. The
// tests' clocks are wrong by hours, so the margin can be wide.
func Near(millis int64, offset time.Duration) bool {
	return (time.Until(time.UnixMilli(millis)) - offset).Abs() < 10*time.Minute
}

// Logs collects the log lines of several nodes.
type Logs struct {
	mu    sync.Mutex
	lines bytes.Buffer
}

func (l *Logs) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines.Write(line)
}

func (l *Logs) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines.String()
}

// LogHook holds a function that runs before each write to a Raft log, and may block or fail it.
type LogHook struct {
	atomic.Pointer[func(deleting bool) error]
}

// Run calls the function, if there is one.
func (h *LogHook) Run(deleting bool) error {
	if hook := h.Load(); hook != nil {
		return (*hook)(deleting)
	}
	return nil
}

// Hang blocks the writes until release is called.
func (h *LogHook) Hang(t testing.TB) (release func()) {
	released, release := Gate(t)
	h.Store(new(func(bool) error { <-released; return nil }))
	return release
}
