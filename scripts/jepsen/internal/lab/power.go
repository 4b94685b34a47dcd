//go:build linux

package lab

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// EXT4_IOC_SHUTDOWN with EXT4_GOING_FLAGS_NOLOGFLUSH, which is how the kernel's own
// tests cut the power: from that instant nothing more reaches the device, neither
// data nor journal. A copy of the image would race with background writeback.
const (
	ioctlShutdown = 0x8004587d
	withoutFlush  = 2
)

var canary = bytes.Repeat([]byte("unsynced"), 512)

// PowerLoss is the evidence of what a power cut discarded.
type PowerLoss struct {
	// Pages counts the nodes' dirty pages. It is zero on kernels before 6.5.
	Pages uint64
	// CanariesLost counts the volumes that lost an unsynced write made just before the cut.
	CanariesLost int
}

// CutPower ends some nodes at one instant, and drops all that they had not synced.
// They stay down until Start.
func CutPower(nodes []*Node) (loss PowerLoss, err error) {
	// Pause all first, so that no node observes a peer's death or its own disk's shutdown.
	if err := Pause(nodes); err != nil {
		return loss, err
	}
	for _, node := range nodes {
		loss.Pages += dirtyPages(node.Data)
		err = errors.Join(err, node.volume.cut())
	}
	for _, node := range nodes {
		err = errors.Join(err, node.Kill())
	}
	if err != nil {
		return loss, err
	}
	for _, node := range nodes {
		lost, err := node.volume.restore()
		if err != nil {
			return loss, err
		}
		if lost {
			loss.CanariesLost++
		}
	}
	return loss, nil
}

func (v *volume) canaryPath() string { return filepath.Join(v.path, "witness") }

func (v *volume) cut() error {
	return v.withRoot(func(fd int) error {
		if err := os.WriteFile(v.canaryPath(), canary, 0o600); err != nil {
			return err
		}
		return os.NewSyscallError("shut the volume down", unix.IoctlSetPointerInt(fd, ioctlShutdown, withoutFlush))
	})
}

// restore remounts the volume, and reports whether the canary file was lost.
func (v *volume) restore() (lost bool, err error) {
	if err := v.unmount(); err != nil {
		return false, err
	}
	if err := v.mount(); err != nil {
		return false, err
	}
	found, _ := os.ReadFile(v.canaryPath())
	return !bytes.Equal(found, canary), os.RemoveAll(v.canaryPath())
}

func dirtyPages(folder string) (pages uint64) {
	// The count is only evidence, so errors are ignored.
	_ = filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return nil
		}
		if file, err := os.Open(path); err == nil {
			var cached unix.Cachestat_t
			if unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{}, &cached, 0) == nil {
				pages += cached.Dirty
			}
			_ = file.Close()
		}
		return nil
	})
	return pages
}

// CheckPowerCut verifies on the spare's volume that a power cut keeps a synced page and drops unsynced ones,
// whether they were dirtied by write or through mmap.
func (l *Lab) CheckPowerCut() error {
	v, page := l.Spare.volume, os.Getpagesize()
	if v == nil {
		return errors.New("a power cut needs volumes")
	}
	path := filepath.Join(v.path, "proof")
	synced := bytes.Repeat([]byte{1}, 2*page)
	if err := writeThenOverwrite(path, synced); err != nil {
		return err
	}
	if err := v.cut(); err != nil {
		return err
	}
	lost, err := v.restore()
	if err != nil {
		return err
	}
	found, err := os.ReadFile(path)
	if intact := bytes.Equal(found, synced); err != nil || !intact || !lost {
		return errors.Join(fmt.Errorf("a power cut does not work on this kernel: file as last synced: %t; unsynced file lost: %t", intact, lost), err)
	}
	return os.Remove(path)
}

// writeThenOverwrite syncs content, and then overwrites both its ends without a sync.
func writeThenOverwrite(path string, content []byte) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync()); err != nil {
		return err
	}
	mapped, err := unix.Mmap(int(file.Fd()), 0, len(content), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	mapped[len(mapped)-1]++
	_, err = file.WriteAt([]byte{content[0] + 1}, 0)
	return errors.Join(err, unix.Munmap(mapped))
}
