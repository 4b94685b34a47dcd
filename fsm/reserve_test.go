package fsm

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/internal/disk"
)

// fullDisk has no space until a reserve has given some up.
type fullDisk struct {
	commitlog.SystemDisk
	reservePath string
	whole       int64
}

func (d *fullDisk) Allocate(file *os.File, size int64) error {
	if info, err := os.Stat(d.reservePath); err != nil || info.Size() == d.whole {
		return &os.PathError{Op: "allocate", Path: file.Name(), Err: syscall.ENOSPC}
	}
	return d.SystemDisk.Allocate(file, size)
}

func TestApplyDrawsOnTheReserveOfAFullDisk(t *testing.T) {
	r := newRig(t, 1024)
	full := &fullDisk{reservePath: filepath.Join(t.TempDir(), "reserve")}
	reserve := disk.NewReserve(full.reservePath)
	r.must(errors.Join(reserve.Open(func(error) bool { return false }), reserve.Refill(), r.Close()))
	defer func() { r.must(reserve.Close()) }()
	info, err := os.Stat(full.reservePath)
	r.must(err)
	full.whole = info.Size()

	config := r.config()
	config.Disk, config.Reserve = full, reserve
	r.FSM, err = Open(config)
	r.must(err)
	r.wantTopic(0, r.schedule("m", 3, 0))
}
