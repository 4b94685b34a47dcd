//go:build fulldisk && linux

// Package fulldisk_test runs real nodes on small volumes, and fills those to the
// last byte. It needs root, to mount them, and mkfs.ext4: run `make test-full-disk`.
package fulldisk_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

const (
	volumeBytes    = 256 << 20
	insideVariable = "FERRY_FULLDISK_INSIDE"
)

// TestMain runs the tests again in a mount namespace of their own. However they
// end, the kernel then unmounts their volumes.
func TestMain(m *testing.M) {
	if os.Getenv(insideVariable) != "" {
		os.Exit(m.Run())
	}
	inside := exec.Command("/proc/self/exe", os.Args[1:]...)
	inside.Env, inside.Stdout, inside.Stderr = append(os.Environ(), insideVariable+"=1"), os.Stdout, os.Stderr
	inside.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if err := inside.Start(); err != nil {
		fmt.Fprintf(os.Stderr, "these tests mount small volumes, which takes root (CAP_SYS_ADMIN), mkfs.ext4 and a loop device: %v\n", err)
		os.Exit(1)
	}
	if inside.Wait() != nil {
		os.Exit(1)
	}
}

// volume is the mount point of a file system that the test made.
type volume string

func newVolume(t *testing.T, kind string) volume {
	t.Helper()
	folder := t.TempDir()
	steps := [][]string{{"mount", "-t", "tmpfs", "-o", fmt.Sprintf("size=%d", volumeBytes), "tmpfs", folder}}
	if kind == "ext4" {
		image := filepath.Join(t.TempDir(), "image")
		steps = [][]string{
			{"truncate", "-s", fmt.Sprint(volumeBytes), image},
			// Reserve no blocks for root, so that the nodes see what any other user would.
			{"mkfs.ext4", "-q", "-b", "4096", "-m", "0", image},
			{"mount", "-o", "loop", image, folder},
		}
	}
	for _, step := range steps {
		if output, err := exec.Command(step[0], step[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("make a volume: %q: %v: %s", step, err, output)
		}
	}
	t.Cleanup(func() { must(t, syscall.Unmount(folder, syscall.MNT_DETACH)) })
	return volume(folder)
}

func (v volume) filler() string { return filepath.Join(string(v), "filler") }

// fill writes, as another program would, until not one more byte fits.
func (v volume) fill() error {
	file, err := os.OpenFile(v.filler(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	for chunk := make([]byte, 1<<20); len(chunk) > 0; {
		if _, err := file.Write(chunk); errors.Is(err, syscall.ENOSPC) {
			chunk = chunk[:len(chunk)/16]
		} else if err != nil {
			return errors.Join(err, file.Close())
		}
	}
	return file.Close()
}

func (v volume) free(t *testing.T, bytes int64) {
	t.Helper()
	info, err := os.Stat(v.filler())
	must(t, err)
	must(t, os.Truncate(v.filler(), max(info.Size()-bytes, 0)))
}

func (v volume) usedPercent(t *testing.T) float64 {
	var stat syscall.Statfs_t
	must(t, syscall.Statfs(string(v), &stat))
	used := float64(stat.Blocks - stat.Bfree)
	return 100 * used / (used + float64(stat.Bavail))
}
