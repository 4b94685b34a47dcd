package disk_test

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/ferrymq/ferry/internal/disk"
)

// reserveRig is a whole reserve, on a volume that a test only pretends is full.
type reserveRig struct {
	t       *testing.T
	path    string
	reserve *disk.Reserve
	waits   int
}

func newReserveRig(t *testing.T) *reserveRig {
	folder := t.TempDir()
	r := &reserveRig{t: t, path: filepath.Join(folder, "reserve")}
	r.reserve = disk.NewReserve(r.path)
	err := r.reserve.Open(func(error) bool {
		r.waits++
		return r.waits < 3
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.reserve.Close() })
	if err := r.reserve.Refill(); err != nil || r.held() == 0 {
		t.Fatalf("the reserve holds %d bytes: %v", r.held(), err)
	}
	return r
}

func (r *reserveRig) held() int64 {
	info, err := os.Stat(r.path)
	if err != nil {
		r.t.Fatal(err)
	}
	return info.Size()
}

func noSpace(op string) error { return &os.PathError{Op: op, Path: "file", Err: syscall.ENOSPC} }

func TestAWriteTakesLittleMoreOfTheReserveThanItNeeds(t *testing.T) {
	r := newReserveRig(t)
	const needed = 1 << 20
	whole := r.held()
	err := r.reserve.WithRoom(func() error {
		if whole-r.held() < needed {
			return noSpace("write")
		}
		return nil
	})
	if taken := whole - r.held(); err != nil || taken > 2*needed || r.waits > 0 {
		t.Fatalf("it took %d bytes and waited %d times: %v", taken, r.waits, err)
	}
}

func TestOnlyAVitalWriteTakesTheLastOfTheReserveAndWaits(t *testing.T) {
	r := newReserveRig(t)
	full := func() error { return noSpace("write") }
	if err := r.reserve.WithSpareRoom(full); !disk.IsFull(err) || r.held() == 0 || r.waits > 0 {
		t.Fatalf("spare work left %d bytes and waited %d times: %v", r.held(), r.waits, err)
	}
	if err := r.reserve.WithRoom(full); !disk.IsFull(err) || r.held() > 0 || r.waits != 3 {
		t.Fatalf("a vital write left %d bytes and waited %d times: %v", r.held(), r.waits, err)
	}
}

func TestOnlyAWriteThatFoundNoSpaceIsRepeated(t *testing.T) {
	r := newReserveRig(t)
	whole := r.held()
	for _, failure := range []struct {
		reserve *disk.Reserve
		err     error
	}{
		{r.reserve, noSpace("sync")},
		{r.reserve, syscall.ENOSPC}, // As fdatasync gives it.
		{r.reserve, &os.PathError{Op: "write", Path: "file", Err: syscall.EIO}},
		{nil, noSpace("write")},
		{disk.NewReserve(r.path), noSpace("write")}, // It is not open.
	} {
		tries := 0
		err := failure.reserve.WithRoom(func() error {
			tries++
			return failure.err
		})
		if !errors.Is(err, failure.err) || tries != 1 || r.held() != whole {
			t.Errorf("%v: %d tries, %d of %d bytes left", failure.err, tries, r.held(), whole)
		}
	}
}

func TestAReserveOpensOnceAtATime(t *testing.T) {
	r := newReserveRig(t)
	never := func(error) bool { return false }
	if err := r.reserve.Open(never); err == nil {
		t.Fatal("an open reserve was opened again")
	}
	if err := errors.Join(r.reserve.Close(), r.reserve.Open(never)); err != nil {
		t.Fatal(err)
	}
}

func TestSiblingsShareOneFileAndWaitByThemselves(t *testing.T) {
	r := newReserveRig(t)
	whole, sibling, siblingWaits := r.held(), r.reserve.Sibling(), 0
	if err := sibling.Open(func(error) bool { siblingWaits++; return false }); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(sibling.Refill(), r.reserve.Close()); err != nil || r.held() != whole {
		t.Fatalf("with a sibling the reserve went from %d to %d bytes: %v", whole, r.held(), err)
	}
	full := func() error { return noSpace("write") }
	if err := r.reserve.WithRoom(full); err == nil || r.held() != whole {
		t.Fatalf("a closed sibling drew on the reserve: %v", err)
	}
	if err := sibling.WithRoom(full); err == nil || r.held() != 0 || siblingWaits != 1 || r.waits != 0 {
		t.Fatalf("the open one left %d bytes, and waited %d times as itself and %d as the other: %v", r.held(), siblingWaits, r.waits, err)
	}
	if err := sibling.Close(); err != nil {
		t.Fatal(err)
	}
}
