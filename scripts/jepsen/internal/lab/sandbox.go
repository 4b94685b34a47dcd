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
	// parentFD is a socket to the parent process. Its closing tells either side that the other has died.
	parentFD = 3
	// scratch is a private tmpfs inside the sandbox.
	scratch = "/run"
)

// Isolate runs this program again in new network, mount and PID namespaces, and returns its exit code. The
// child inherits only PATH, so no proxy or FERRY_ variable applies. Cancelling ctx sends it SIGTERM.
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
	// In its own session, the child survives a kill of this process group, and can clean up.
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

// thawLeftovers returns when the sandbox's init process has exited. The kernel cannot clean up a frozen volume,
// so this keeps a descriptor of the frozen one, if any, and thaws it then.
func thawLeftovers(socket int) {
	var held []int
	for {
		control := make([]byte, unix.CmsgSpace(4))
		n, controlBytes, _, _, err := unix.Recvmsg(socket, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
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

// Sandbox shows that the process is isolated, and so may change its network and mounts.
type Sandbox struct{}

// Enter prepares the namespaces that Isolate made. It calls orphaned if the parent process dies.
func Enter(orphaned func()) (*Sandbox, error) {
	if !Inside() {
		return nil, errors.New("this process is not in namespaces of its own")
	}
	unix.CloseOnExec(parentFD)
	go func() {
		for {
			if _, err := unix.Read(parentFD, make([]byte, 1)); !errors.Is(err, unix.EINTR) {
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

// registerFrozen tells the parent which volume to thaw if this process dies. No descriptor means none.
func (*Sandbox) registerFrozen(fd ...int) error {
	var rights []byte
	if len(fd) > 0 {
		rights = unix.UnixRights(fd...)
	}
	return unix.Sendmsg(parentFD, []byte{0}, rights, nil, unix.MSG_NOSIGNAL)
}
