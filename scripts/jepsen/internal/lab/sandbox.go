//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	insideVariable = "FERRY_JEPSEN_INSIDE"
	// lifelineFD is a socket to the process outside. Each side learns from it that
	// the other has died, however that happened.
	lifelineFD = 3
	// scratch is private memory inside the sandbox.
	scratch = "/run"
)

// Isolate runs this program again in new network, mount and process namespaces, and
// returns its exit code. Only PATH is passed on, so no proxy or FERRY_ variable
// applies. The end of ctx asks it to stop.
func Isolate(ctx context.Context, args []string) (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("make a socket pair: %w", err)
	}
	defer func() { _ = unix.Close(pair[0]) }()
	theirs := os.NewFile(uintptr(pair[1]), "lifeline")
	cmd := exec.Command(self, args...)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stdout, os.Stderr, []*os.File{theirs}
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), insideVariable + "=1"}
	// In a session of its own, it outlives a kill of this group and can tidy up.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID}
	err = cmd.Start()
	_ = theirs.Close()
	if err != nil {
		return 0, fmt.Errorf("cannot make namespaces, which takes root and, in a container, --privileged: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(unix.SIGTERM) })()
	thawLeftovers(pair[0])
	if err := cmd.Wait(); cmd.ProcessState == nil || cmd.ProcessState.ExitCode() < 0 {
		return 0, fmt.Errorf("the run was cut short: %w", err)
	}
	return cmd.ProcessState.ExitCode(), nil
}

// thawLeftovers returns when the sandbox's first process has ended. A frozen volume
// is the one thing that the kernel would not clear away, so it holds the one that is
// frozen, if any, and thaws it then.
func thawLeftovers(lifeline int) {
	var held []int
	for {
		control := make([]byte, unix.CmsgSpace(4))
		n, controlBytes, _, _, err := unix.Recvmsg(lifeline, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		ended := err != nil || n == 0
		for _, fd := range held {
			if ended {
				_ = unix.IoctlSetInt(fd, ioctlThaw, 0)
			}
			_ = unix.Close(fd)
		}
		if held = nil; ended {
			return
		}
		if messages, _ := unix.ParseSocketControlMessage(control[:controlBytes]); len(messages) == 1 {
			held, _ = unix.ParseUnixRights(&messages[0])
		}
	}
}

// Inside reports whether Isolate started this process.
func Inside() bool { return os.Getenv(insideVariable) != "" && os.Getpid() == 1 }

// Sandbox is the proof that a process may change its network and mounts.
type Sandbox struct{}

// Enter prepares the namespaces that Isolate made. It calls orphaned if the process
// outside dies.
func Enter(orphaned func()) (*Sandbox, error) {
	if !Inside() {
		return nil, errors.New("this process is not in namespaces of its own")
	}
	unix.CloseOnExec(lifelineFD)
	go func() {
		for {
			if _, err := unix.Read(lifelineFD, make([]byte, 1)); !errors.Is(err, unix.EINTR) {
				orphaned()
				return
			}
		}
	}()
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, fmt.Errorf("make the mounts private: %w", err)
	}
	if err := errors.Join(unix.Mount("proc", "/proc", "proc", 0, ""), unix.Mount("tmpfs", scratch, "tmpfs", 0, "")); err != nil {
		return nil, fmt.Errorf("mount /proc and %s: %w", scratch, err)
	}
	return &Sandbox{}, nil
}

// entrust tells the process outside which volume to thaw should this one die. With
// no descriptor, it says that there is none.
func (*Sandbox) entrust(fd ...int) error {
	var rights []byte
	if len(fd) > 0 {
		rights = unix.UnixRights(fd...)
	}
	return unix.Sendmsg(lifelineFD, []byte{0}, rights, nil, unix.MSG_NOSIGNAL)
}
