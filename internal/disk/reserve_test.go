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
	t           *testing.T
	path, other string
	waits       int
}

func newReserveRig(t *testing.T) *reserveRig {
	folder := t.TempDir()
	r := &reserveRig{t: t, path: filepath.Join(folder, "reserve"), other: filepath.Join(folder, "sub", "file")}
	reserve, err := disk.OpenReserve(r.path, func(error) bool {
		r.waits++
		return r.waits < 3
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = reserve.Close() })
	if err := reserve.Refill(); err != nil || r.held() == 0 {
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
	err := disk.WithRoom(r.other, func() error {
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
	if err := disk.WithSpareRoom(r.other, full); !disk.IsFull(err) || r.held() == 0 || r.waits > 0 {
		t.Fatalf("spare work left %d bytes and waited %d times: %v", r.held(), r.waits, err)
	}
	if err := disk.WithRoom(r.other, full); !disk.IsFull(err) || r.held() > 0 || r.waits != 3 {
		t.Fatalf("a vital write left %d bytes and waited %d times: %v", r.held(), r.waits, err)
	}
}

func TestOnlyAWriteThatFoundNoSpaceIsRepeated(t *testing.T) {
	r := newReserveRig(t)
	whole := r.held()
	for _, failure := range []struct {
		path string
		err  error
	}{
		{r.other, noSpace("sync")},
		{r.other, syscall.ENOSPC}, // As fdatasync gives it.
		{r.other, &os.PathError{Op: "write", Path: "file", Err: syscall.EIO}},
		{filepath.Dir(r.path) + "-next-door/file", noSpace("write")},
	} {
		tries := 0
		err := disk.WithRoom(failure.path, func() error {
			tries++
			return failure.err
		})
		if !errors.Is(err, failure.err) || tries != 1 || r.held() != whole {
			t.Errorf("%v at %s: %d tries, %d of %d bytes left", failure.err, failure.path, tries, r.held(), whole)
		}
	}
}
