//go:build !linux

package launch

import "syscall"

// childAttributes leaves a child in its parent's process group, since only Linux has Pdeathsig.
func childAttributes() *syscall.SysProcAttr { return nil }
