package kv

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/internal/disk"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openKeyed(t *testing.T) *Store {
	k := New(Config{Dir: filepath.Join(t.TempDir(), "keyed")})
	must(t, k.Load(""))
	t.Cleanup(func() { must(t, k.Close()) })
	return k
}

func key(name string) Key { return TableTopics.Key().Text(name) }

func collect(into *string) Visitor {
	return func(k Key, value []byte) bool {
		name, _ := k[1:].CutText()
		*into += fmt.Sprintf("%s=%s ", name, value)
		return true
	}
}

func wantContent(t *testing.T, k *Store, want string) {
	t.Helper()
	var got string
	k.Scan(TableTopics.Key(), TableTopics.Key().End(), collect(&got))
	if must(t, k.Err()); got != want {
		t.Fatalf("the store holds %q, want %q", got, want)
	}
}

func TestClearPrefixTakesFewKeysOrMany(t *testing.T) {
	for _, count := range []uint64{0, 3, 1000} {
		k := openKeyed(t)
		k.Set(key("a"), []byte("1"))
		k.Set(key("c"), []byte("3"))
		for i := range count {
			k.Set(key("b").Uint(i), nil)
		}
		k.ClearPrefix(key("b"))
		wantContent(t, k, "a=1 c=3 ")
	}
}

func TestSaveAndViewHoldOneMoment(t *testing.T) {
	k, saved := openKeyed(t), filepath.Join(t.TempDir(), "saved")
	k.Set(key("a"), []byte("1"))
	k.Set(key("b"), []byte("1"))
	must(t, k.Hold())
	k.DeletePrefix(key("a"))
	k.Set(key("b"), []byte("2"))
	must(t, k.Commit())
	view, err := k.View()
	must(t, err)
	k.Set(key("c"), []byte("3"))
	must(t, k.Save(saved))
	k.Release()
	must(t, k.Commit())
	wantContent(t, k, "b=2 c=3 ")

	var viewed string
	if must(t, errors.Join(view.Walk(collect(&viewed)), view.Close())); viewed != "b=2 " {
		t.Fatalf("the view holds %q", viewed)
	}
	// A load must not change the save that it starts from.
	for range 2 {
		must(t, k.Load(saved))
		wantContent(t, k, "a=1 b=1 ")
		k.Delete(key("a"))
		must(t, errors.Join(k.Hold(), k.Save(filepath.Join(t.TempDir(), "later"))))
	}
	if err := k.Load(t.TempDir()); err == nil {
		t.Fatal("a save with no files loaded as an empty store")
	}
}

func TestFirstFailureSticks(t *testing.T) {
	k, first := openKeyed(t), errors.New("first")
	k.Fail(nil)
	k.Fail(first)
	k.Fail(errors.New("second"))
	k.Set(key("a"), nil)
	if k.Has(key("a")) || !errors.Is(k.Commit(), first) {
		t.Fatalf("the store carries on, with %v", k.Err())
	}
}

func TestKeysSortAsTheirParts(t *testing.T) {
	prefix := TableTimers.Key().Uint(255)
	ordered := []Key{prefix, prefix.Text("a").Uint(1 << 63), prefix.Text("ab"), prefix.Uint(1<<64 - 1), prefix.End(), TableTimers.Key().Uint(256)}
	for i := range ordered[1:] {
		if bytes.Compare(ordered[i], ordered[i+1]) >= 0 {
			t.Errorf("%x is not before %x", ordered[i], ordered[i+1])
		}
	}
}

func TestLongAnIdleStoreGivesBackWhatARangeDeletionCovers(t *testing.T) {
	t.Parallel()
	k := openKeyed(t)
	for i := range 10_000 {
		k.Set(key(fmt.Sprint(i)), []byte(rand.Text()))
	}
	must(t, errors.Join(k.Commit(), k.db.Compact(t.Context(), Key{0}, Key{255}, false)))
	k.DeletePrefix(TableTopics.Key())
	must(t, k.Commit())
	for deadline := time.Now().Add(time.Minute); k.db.Metrics().Total().TablesSize > 10_000; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the tables still take %d bytes", k.db.Metrics().Total().TablesSize)
		}
	}
}

func TestSaveDoesNotBlessEarlierDamage(t *testing.T) {
	for _, pattern := range []string{"*.sst", "OPTIONS-*"} {
		k, saved := openKeyed(t), filepath.Join(t.TempDir(), "saved")
		k.Set(key("a"), []byte("1"))
		must(t, errors.Join(k.Hold(), k.db.Flush(), k.Check()))
		names, _ := filepath.Glob(filepath.Join(k.dir, pattern))
		content, err := os.ReadFile(names[0])
		must(t, err)
		content[3] ^= 1
		must(t, os.WriteFile(names[0], content, disk.FileMode))

		if err = k.Save(saved); err == nil {
			_, _, err = k.ChecksumSaved(filepath.Join(saved, filepath.Base(names[0])))
		}
		if !disk.IsDamage(err) || !disk.IsDamage(k.Check()) {
			t.Errorf("with a flip in %s, a save gave %v and a check %v", pattern, err, k.Check())
		}
	}
}

// Pebble would try the flush again and again, and never end the wait for it.
func TestAFailedFlushEndsTheStore(t *testing.T) {
	var log bytes.Buffer
	dir := filepath.Join(t.TempDir(), "keyed")
	k := New(Config{Dir: dir, Logger: hclog.New(&hclog.LoggerOptions{Output: &log})})
	must(t, k.Load(""))
	// This flush has nothing to write, which Pebble also calls an error.
	k.Set(key("a"), []byte("1"))
	k.DeleteOnce(key("a"))
	must(t, k.Commit())
	must(t, k.Save(filepath.Join(t.TempDir(), "empty")))

	k.Set(key("b"), []byte("1"))
	must(t, k.Commit())
	must(t, os.RemoveAll(dir))
	outcome := make(chan error, 1)
	go func() { outcome <- k.Save(filepath.Join(t.TempDir(), "saved")) }()
	select {
	case err := <-outcome:
		if !errors.Is(err, os.ErrNotExist) || !errors.Is(k.Commit(), os.ErrNotExist) {
			t.Fatalf("Save gave %v, and then Commit %v", err, k.Commit())
		}
	case <-time.After(time.Minute):
		t.Fatal("Save does not return")
	}
	must(t, k.Close())
	if lines := bytes.Count(log.Bytes(), []byte("\n")); lines != 1 {
		t.Fatalf("logged %d lines, want 1", lines)
	}

	must(t, k.Load(""))
	defer func() { must(t, k.Close()) }()
	k.Set(key("c"), []byte("1"))
	must(t, k.Commit())
}

type rawValue []byte

func (v *rawValue) MarshalVT() ([]byte, error)    { return *v, nil }
func (v *rawValue) UnmarshalVT(data []byte) error { *v = data; return nil }

func TestPiecesFollowAValueThatGrowsAndShrinks(t *testing.T) {
	k := openKeyed(t)
	var got rawValue
	if k.ReadPieces(TableRoot.Key(), &got) {
		t.Fatal("an empty store has a value")
	}
	for i, size := range []int{3 * pieceBytes, 5*pieceBytes + 1, 2 * pieceBytes, pieceBytes, 0, 100} {
		want := make(rawValue, size)
		_, _ = rand.Read(want)
		if i == 0 {
			k.Write(TableRoot.Key(), &want)
		} else {
			k.WritePieces(TableRoot.Key(), &want)
			k.ScanPrefix(TableRoot.Key(), func(_ Key, piece []byte) bool {
				if len(piece) > pieceBytes {
					t.Errorf("a value of %d bytes has a row of %d", size, len(piece))
				}
				return true
			})
		}
		if must(t, k.Commit()); !k.ReadPieces(TableRoot.Key(), &got) || !bytes.Equal(got, want) {
			t.Fatalf("wrote %d bytes, and read %d others", size, len(got))
		}
	}
}

func TestDelayedCompactionsHoldUpNeitherSaveNorClose(t *testing.T) {
	k := openKeyed(t)
	k.DelayCompactions(time.Hour)
	for i := range 20 {
		k.Set(key("a"), fmt.Append(nil, i))
		must(t, k.Hold())
		must(t, k.Save(filepath.Join(t.TempDir(), "saved")))
		k.Release()
	}
	if compacted := k.db.Metrics().Compact.DefaultCount; compacted > 0 {
		t.Fatalf("%d compactions have ended", compacted)
	}
	wantContent(t, k, "a=19 ")
}
