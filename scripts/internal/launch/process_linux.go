package launch

import "syscall"

// childAttributes has the kernel kill a child when its parent dies. A process group of its
// own keeps Ctrl-C from the child, so that the parent can clean up in order.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
