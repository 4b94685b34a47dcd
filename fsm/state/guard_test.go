package state

import (
	"errors"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/refusal"
)

func newGuard(t *testing.T, log io.Writer) (guard *Guard, damageReports *int) {
	store, damageReports := kv.New(kv.Config{Dir: t.TempDir()}), new(int)
	s := New(Config{KV: store, Logger: hclog.New(&hclog.LoggerOptions{Output: log}), OnDamage: func() { *damageReports++ }})
	if err := errors.Join(store.Load(""), s.Load()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return NewGuard(s, func() {}), damageReports
}

func TestOnlyAStorageErrorInInspectStopsTheMachine(t *testing.T) {
	for name, c := range map[string]struct {
		err           error
		read, inspect apipb.Code
		stops         bool
		reports       int
	}{
		"a refusal":     {refusal.TopicNotFound("t"), apipb.Code_TOPIC_NOT_FOUND, apipb.Code_TOPIC_NOT_FOUND, false, 0},
		"corruption":    {disk.ErrDamaged, apipb.Code_DAMAGED, apipb.Code_UNAVAILABLE, true, 1},
		"another error": {syscall.EMFILE, apipb.Code_UNAVAILABLE, apipb.Code_UNAVAILABLE, true, 0},
	} {
		guard, reports := newGuard(t, io.Discard)
		_, err := Read(guard.ReadOnly(), func(*View) (any, error) { return nil, c.err })
		if fault.CodeOf(err) != c.read || guard.Err() != nil || *reports != c.reports {
			t.Errorf("%s: Read gave %v, with %d reports, and left %v", name, err, *reports, guard.Err())
		}
		_, err = Inspect(guard, func(*State) (any, error) { return nil, c.err })
		if fault.CodeOf(err) != c.inspect || (guard.Err() != nil) != c.stops {
			t.Errorf("%s: Inspect gave %v, and left %v", name, err, guard.Err())
		}
	}
}

func TestAReadThatFailsOnStorageIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	guard, _ := newGuard(t, &log)
	for range 3 {
		_, _ = Read(guard.ReadOnly(), func(*View) (any, error) { return nil, errors.New("a row does not decode") })
	}
	if lines := strings.Count(log.String(), "a row does not decode"); lines != 1 {
		t.Fatalf("three failures made %d lines: %s", lines, log.String())
	}
}
