package datadir

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func wantError(t *testing.T, err error, says string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), says) {
		t.Fatalf("got %v, want an error that says %q", err, says)
	}
}

func beginRestore(t *testing.T, path string) *Restoring {
	t.Helper()
	r, err := BeginRestore(path, 1)
	if err == nil {
		err = os.MkdirAll(filepath.Join(r.ShardPath(), "state"), 0o700)
	}
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestARestoreThatWasKilledIsRefusedUntilItIsRepeated(t *testing.T) {
	path := t.TempDir()
	killed := beginRestore(t, path)
	_, err := BeginRestore(path, 1)
	wantError(t, err, "locked")
	// It got as far as it can without finishing.
	if err := errors.Join(killed.save(killed.current()), os.WriteFile(filepath.Join(killed.ShardPath(), "left"), nil, 0o600), killed.Close()); err != nil {
		t.Fatal(err)
	}
	_, err = Open(path, Options{Name: "n1"})
	wantError(t, err, "run `ferry restore` into it again")
	_, _, err = Examine(path)
	wantError(t, err, "did not finish")

	notes := filepath.Join(path, "notes")
	if err := os.WriteFile(notes, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	_, err = BeginRestore(path, 1)
	wantError(t, err, `it holds "notes"`)
	if err := errors.Join(os.Remove(notes), beginRestore(t, path).Finish()); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(filepath.Join(killed.ShardPath(), "left")); err == nil {
		t.Fatal("a file of the first restore is left")
	}
	_, err = BeginRestore(path, 1)
	wantError(t, err, "overwrites nothing")
}

func TestAnAbandonedRestoreLeavesTheFolderAsItWas(t *testing.T) {
	mount := t.TempDir()
	if err := os.Mkdir(filepath.Join(mount, lostAndFound), 0o700); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{mount, filepath.Join(mount, "new")} {
		err := beginRestore(t, path).Abandon()
		if entries, _ := os.ReadDir(mount); err != nil || len(entries) != 1 || entries[0].Name() != lostAndFound {
			t.Fatalf("left %v, %v", entries, err)
		}
	}
}

func TestARestoredFolderTakesOptionsUntilItIsSettled(t *testing.T) {
	path := t.TempDir()
	if err := beginRestore(t, path).Finish(); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		options       Options
		name, raftLog string
		settle        bool
	}{
		{Options{}, restoredName, SegmentLog, false},
		{Options{DefaultName: "host-1"}, "host-1", SegmentLog, false},
		{Options{Name: "n1", DefaultName: "host-1", RaftLog: BoltLog}, "n1", BoltLog, true},
		{Options{DefaultName: "host-2"}, "n1", BoltLog, false},
	} {
		dir, err := Open(path, step.options)
		if err == nil && step.settle {
			err = dir.Settle()
		}
		if err != nil || dir.Name() != step.name || dir.RaftLog() != step.raftLog || dir.Close() != nil {
			t.Fatalf("with %+v: %+v, %v", step.options, dir, err)
		}
	}
	_, err := Open(path, Options{Name: "n2"})
	wantError(t, err, `belongs to node "n1"`)
}
