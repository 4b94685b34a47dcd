// Package cgroup limits the memory or processor time of the nodes that a script starts. It needs
// Linux and root, and works with both versions of cgroups.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"
)

const root = "/sys/fs/cgroup"

// Group is a cgroup of one controller.
type Group struct {
	dir string
	// home is this process's own cgroup.
	home string
	v1   bool
}

// Memory returns a group that has that many bytes, and no swap.
func Memory(limit int64) (*Group, error) {
	g, err := create("memory")
	if err != nil {
		return nil, err
	}
	limitFile, swapFile := "memory.max", "memory.swap.max"
	if g.v1 {
		limitFile, swapFile = "memory.limit_in_bytes", "memory.swappiness"
	}
	_ = write(g.dir, swapFile, "0") // A system with no swap may lack it.
	return g.keep(write(g.dir, limitFile, fmt.Sprint(limit)))
}

// CPU returns a group that may run for quota in each period.
func CPU(quota, period time.Duration) (*Group, error) {
	g, err := create("cpu")
	if err != nil {
		return nil, err
	}
	most, of := fmt.Sprint(quota.Microseconds()), fmt.Sprint(period.Microseconds())
	if g.v1 {
		return g.keep(errors.Join(write(g.dir, "cpu.cfs_period_us", of), write(g.dir, "cpu.cfs_quota_us", most)))
	}
	return g.keep(write(g.dir, "cpu.max", most+" "+of))
}

func create(controller string) (*Group, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	// In version 2, a cgroup that has processes can have no children with limits.
	g, parent := &Group{}, root
	if path := regexp.MustCompile(`(?m)^\d+:(?:\w+,)*` + controller + `(?:,\w+)*:(.*)$`).FindSubmatch(own); path != nil {
		parent = filepath.Join(root, controller, string(path[1]))
		g.home, g.v1 = parent, true
	} else if path := regexp.MustCompile(`(?m)^0::(.*)$`).FindSubmatch(own); path != nil {
		g.home = filepath.Join(root, string(path[1]))
	}
	if g.dir, err = os.MkdirTemp(parent, "ferry-test-"); err != nil {
		return nil, fmt.Errorf("%w; this needs root, and cgroups with the %s controller", err, controller)
	}
	return g, nil
}

// keep returns the group unless setting it up has failed.
func (g *Group) keep(err error) (*Group, error) {
	if err != nil {
		return nil, errors.Join(err, g.Remove())
	}
	return g, nil
}

// Wrapper is the start of a command line that runs the rest in the group.
func (g *Group) Wrapper() []string {
	return []string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, filepath.Join(g.dir, "cgroup.procs")}
}

// Add moves a running process into the group.
func (g *Group) Add(pid int) error { return write(g.dir, "cgroup.procs", strconv.Itoa(pid)) }

// Release moves a process out of the group.
func (g *Group) Release(pid int) error { return write(g.home, "cgroup.procs", strconv.Itoa(pid)) }

// Remove deletes a group that has no processes.
func (g *Group) Remove() error { return os.Remove(g.dir) }

func write(dir, file, value string) error {
	return os.WriteFile(filepath.Join(dir, file), []byte(value), 0)
}
