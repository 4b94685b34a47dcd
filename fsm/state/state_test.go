package state

import (
	"errors"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/fsm/kv"
)

func TestALargeRootIsOneRowOnlyWhereOlderNodesMayReadIt(t *testing.T) {
	for level, oneRow := range map[uint32]bool{2: true, 3: false} {
		s := New(Config{KV: kv.New(kv.Config{Dir: t.TempDir()})})
		if err := errors.Join(s.KV.Load(""), s.Load()); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = s.KV.Close() })
		large := slices.Repeat([]byte("key"), 100_000)
		s.Root.FeatureLevel, s.Root.HandleKey = level, large
		s.Flush()
		rows := 0
		s.KV.ScanPrefix(kv.TableRoot.Key(), func(kv.Key, []byte) bool { rows++; return true })
		if err := s.Load(); err != nil || (rows == 1) != oneRow || !slices.Equal(s.Root.HandleKey, large) {
			t.Errorf("level %d: %d rows gave back %d of %d bytes, and %v", level, rows, len(s.Root.HandleKey), len(large), err)
		}
	}
}
