package faulthook

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/commitlog"
)

func TestOnlyTheTestBuildHasHooks(t *testing.T) {
	for tags, want := range map[string]bool{"": false, "faults": true} {
		linked, err := exec.Command("go", "list", "-deps", "-tags", tags, "github.com/ferrymq/ferry/cmd/node").CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, linked)
		}
		if got := strings.Contains(string(linked), "/faulthook\n"); got != want {
			t.Errorf("with the tags %q, hooks are linked: %t", tags, got)
		}
	}
}

// watch starts hooks on a file, and returns a function that rewrites it and waits.
func watch(t *testing.T, content string) (*Hooks, func(string)) {
	path := filepath.Join(t.TempDir(), "faults.json")
	setFaults := func(content string) {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * pollInterval)
		synctest.Wait()
	}
	setFaults(content)
	hooks, err := Watch(t.Context(), path, hclog.NewNullLogger())
	if err != nil {
		t.Fatal(err)
	}
	return hooks, setFaults
}

func TestClockFollowsTheFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hooks, setFaults := watch(t, `{"clock_offset_ms": 5000}`)
		want := func(offset time.Duration) {
			t.Helper()
			if got := hooks.Now().Sub(time.Now().Round(0)); got != offset {
				t.Fatalf("the offset is %s, want %s", got, offset)
			}
		}
		want(5 * time.Second)
		for _, halfWritten := range []string{``, `{"clock_off`} {
			setFaults(halfWritten)
			want(5 * time.Second)
		}
		setFaults(`{"clock_offset_ms": -3600000}`)
		want(-time.Hour)
		setFaults(`{}`)
		want(0)
	})
}

func TestEachChangeFailsOneWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hooks, setFaults := watch(t, `{"fail_write": 1}`)
		log, err := commitlog.Open(commitlog.Config{Dir: t.TempDir(), SegmentBytes: 64, Disk: hooks})
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = log.Close() }()
		want := func(want int) {
			t.Helper()
			failed := 0
			for range 4 {
				if _, err := log.Append(make([]byte, 30)); errors.Is(err, ErrInjected) {
					failed++
				}
			}
			if failed != want {
				t.Fatalf("%d appends failed, want %d", failed, want)
			}
		}
		want(0)
		setFaults(`{"fail_write": 2}`)
		want(1)
		setFaults(`{"fail_write": 2, "clock_offset_ms": 1}`)
		want(0)
		setFaults(`{"fail_write": 0}`)
		want(0)

		setFaults(`{"fail_write": 3}`)
		if err := log.Sync(); err != nil {
			t.Fatalf("a sync took the failure before a segment could: %v", err)
		}
		want(1)
		setFaults(`{"fail_write": 4}`)
		time.Sleep(boundaryWait)
		if _, err := log.Append(nil); err != nil {
			t.Fatal(err)
		}
		if err := log.Sync(); !errors.Is(err, ErrInjected) {
			t.Fatalf("with no new segment, the sync returned %v", err)
		}
	})
}

func TestEachChangeFailsOneKVWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hooks, setFaults := watch(t, `{"fail_keyed_write": 1}`)
		want := func(path string, want error) {
			t.Helper()
			if err := hooks.KeyedWrite(path); !errors.Is(err, want) {
				t.Fatalf("a write to %s returned %v, want %v", path, err, want)
			}
		}
		want("keyed/1.sst", nil)
		setFaults(`{"fail_keyed_write": 2, "keyed_file": "MANIFEST"}`)
		want("keyed/1.sst", nil)
		want("keyed/MANIFEST-1", ErrInjected)
		want("keyed/MANIFEST-1", nil)
	})
}

func TestMisspeltFileIsRefusedAtStart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "faults.json")
	if err := os.WriteFile(path, []byte(`{"clock_offset": 1}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Watch(t.Context(), path, hclog.NewNullLogger()); err == nil || !strings.Contains(err.Error(), "clock_offset") {
		t.Fatalf("got %v", err)
	}
}
