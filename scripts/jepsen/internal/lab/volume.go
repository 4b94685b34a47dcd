//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// FIFREEZE and FITHAW, from linux/fs.h.
const (
	ioctlFreeze = 0xc0045877
	ioctlThaw   = 0xc0045878
)

// volume is ext4 on a loop device over anonymous memory. The device goes away with
// the last descriptor and mount.
type volume struct {
	device *os.File
	path   string
}

func newVolume(path string, size int64) (*volume, error) {
	image, err := unix.MemfdCreate("volume", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make a disk image: %w", err)
	}
	defer func() { _ = unix.Close(image) }()
	if err := errors.Join(unix.Ftruncate(image, size), os.MkdirAll(path, 0o700)); err != nil {
		return nil, fmt.Errorf("make a disk image: %w", err)
	}
	device, err := attachLoop(image)
	if err != nil {
		return nil, fmt.Errorf("attach a loop device: %w", err)
	}
	v := &volume{device: device, path: path}
	// Reserve no blocks for root, since the nodes run as root and must see a full disk.
	if _, err = runTool("", "mkfs.ext4", "-q", "-m", "0", "-b", "4096", "-E", "lazy_journal_init=1", device.Name()); err == nil {
		err = v.mount()
	}
	if err != nil {
		return nil, errors.Join(err, device.Close())
	}
	return v, nil
}

func attachLoop(image int) (*os.File, error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer func() { _ = control.Close() }()
	// Another run may take the free device first.
	for range 100 {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", number), os.O_RDWR, 0)
		if err == nil {
			config := unix.LoopConfig{Fd: uint32(image), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
			if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
				return device, nil
			}
			_ = device.Close()
		}
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
			return nil, err
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil, errors.New("every free device was taken by another process")
}

func (v *volume) mount() error {
	if err := unix.Mount(v.device.Name(), v.path, "ext4", unix.MS_NOATIME, "noinit_itable"); err != nil {
		return fmt.Errorf("mount %s: %w", v.device.Name(), err)
	}
	return nil
}

// unmount is never lazy, since the cached pages must be gone when it returns.
func (v *volume) unmount() (err error) {
	Within(context.Background(), 10*time.Second, func() bool {
		err = unix.Unmount(v.path, 0)
		return !errors.Is(err, unix.EBUSY)
	})
	if err != nil {
		return fmt.Errorf("unmount %s: %w", v.path, err)
	}
	return nil
}

func (v *volume) close() error { return errors.Join(v.unmount(), v.device.Close()) }

// withRoot calls use with a descriptor of the volume's root. It verifies the device first, because freezing,
// filling or shutting down any other file system would damage the host.
func (v *volume) withRoot(use func(fd int) error) error {
	if v == nil {
		return errors.New("this node has a plain folder, and the fault needs a volume")
	}
	fd, err := unix.Open(v.path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open %s: %w", v.path, err)
	}
	defer func() { _ = unix.Close(fd) }()
	var root, device unix.Stat_t
	if err := errors.Join(unix.Fstat(fd, &root), unix.Fstat(int(v.device.Fd()), &device)); err != nil {
		return err
	}
	if root.Dev != device.Rdev {
		return fmt.Errorf("%s is not mounted from %s", v.path, v.device.Name())
	}
	return use(fd)
}

// FreezeDisk makes every write to the node's volume wait. Only one volume may be
// frozen at a time.
func (n *Node) FreezeDisk() error {
	return n.volume.withRoot(func(fd int) error {
		if err := n.sandbox.registerFrozen(fd); err != nil {
			return err
		}
		return os.NewSyscallError("freeze", unix.IoctlSetInt(fd, ioctlFreeze, 0))
	})
}

// ThawDisk undoes FreezeDisk.
func (n *Node) ThawDisk() error {
	return n.volume.withRoot(func(fd int) error {
		return errors.Join(os.NewSyscallError("thaw", unix.IoctlSetInt(fd, ioctlThaw, 0)), n.sandbox.registerFrozen())
	})
}

const fillerFile = "filler"

// FillDisk allocates every free block of the node's volume, as another program might.
func (n *Node) FillDisk() error {
	return n.volume.withRoot(func(root int) error {
		fd, err := unix.Openat(root, fillerFile, unix.O_CREAT|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return os.NewSyscallError("create the filler", err)
		}
		defer func() { _ = unix.Close(fd) }()
		for step := int64(256 << 20); step >= 4096; {
			var filler unix.Stat_t
			if err = unix.Fstat(fd, &filler); err == nil {
				err = unix.Fallocate(fd, 0, filler.Size, step)
			}
			if errors.Is(err, unix.ENOSPC) {
				step /= 16
			} else if err != nil && !errors.Is(err, unix.EINTR) {
				return os.NewSyscallError("grow the filler", err)
			}
		}
		return nil
	})
}

// FreeDisk gives back what FillDisk took.
func (n *Node) FreeDisk() error {
	return n.volume.withRoot(func(root int) error {
		if err := os.RemoveAll(filepath.Join(n.volume.path, fillerFile)); err != nil {
			return err
		}
		// Sync, or a later power cut would bring the filler back.
		return os.NewSyscallError("sync the volume's root", unix.Fsync(root))
	})
}
