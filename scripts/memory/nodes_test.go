//go:build memory && linux

package memory_test

import (
	"bufio"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// node is one `ferry` process.
type node struct {
	name, address, httpAddress, logPath string

	pid    int
	exited chan struct{}
}

// A port that the system hands out could be taken again before the node listens on it.
var portBase, portsUsed = 10000 + rand.Int32N(19000), atomic.Int32{}

func freeAddress(t *testing.T) string {
	for range 1000 {
		address := fmt.Sprintf("127.0.0.1:%d", portBase+portsUsed.Add(1))
		if listener, err := net.Listen("tcp", address); err == nil {
			must(t, listener.Close())
			return address
		}
	}
	t.Fatal("no free port on loopback")
	return ""
}

// start runs `ferry serve` or `ferry dev`, in a cgroup of its own if it has a limit.
func start(t *testing.T, name string, limit int64, args ...string) *node {
	dir := t.TempDir()
	n := &node{name: name, address: freeAddress(t), httpAddress: freeAddress(t), logPath: filepath.Join(dir, "log"), exited: make(chan struct{})}
	args = append(args, "--data", filepath.Join(dir, "data"), "--listen", n.address, "--http-listen", n.httpAddress)
	if args[0] == "serve" {
		args = append(args, "--name", name, "--peer-listen", freeAddress(t))
	}
	command := exec.Command(*binary, args...)
	if limit > 0 {
		command = exec.Command("sh", append([]string{"-c", `echo $$ >"$0" && exec "$@"`, newCgroup(t, limit), *binary}, args...)...)
	}
	log, err := os.Create(n.logPath)
	must(t, err)
	command.Stdout, command.Stderr, command.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, errors.Join(command.Start(), log.Close()))
	n.pid = command.Process.Pid
	go func() {
		_ = command.Wait() // Any end that the test did not ask for fails it.
		close(n.exited)
	}()
	t.Cleanup(func() {
		_ = command.Process.Kill() // It may have ended already.
		<-n.exited
		if text, _ := os.ReadFile(n.logPath); t.Failed() {
			t.Logf("the log of %s:\n%s", name, text[max(0, len(text)-2<<10):])
		}
	})
	return n
}

// newCgroup returns the file that takes a process into a new cgroup, which has no swap.
func newCgroup(t *testing.T, limit int64) string {
	own, err := os.ReadFile("/proc/self/cgroup")
	must(t, err)
	// In version 2, a cgroup that has processes can have no children with limits.
	parent, settings := "/sys/fs/cgroup", [][2]string{{"memory.max", fmt.Sprint(limit)}, {"memory.swap.max", "0"}}
	if path := regexp.MustCompile(`(?m)^\d+:memory:(.*)$`).FindSubmatch(own); path != nil {
		parent, settings = "/sys/fs/cgroup/memory"+string(path[1]), [][2]string{{"memory.limit_in_bytes", fmt.Sprint(limit)}, {"memory.swappiness", "0"}}
	}
	dir, err := os.MkdirTemp(parent, "ferry-test-")
	if err != nil {
		t.Fatalf("%v; this test needs root, and cgroups with the memory controller", err)
	}
	t.Cleanup(func() { must(t, os.Remove(dir)) })
	must(t, os.WriteFile(filepath.Join(dir, settings[0][0]), []byte(settings[0][1]), 0))
	_ = os.WriteFile(filepath.Join(dir, settings[1][0]), []byte(settings[1][1]), 0) // A system with no swap may lack it.
	return filepath.Join(dir, "cgroup.procs")
}

// form makes a cluster that the first node leads.
func form(t *testing.T, nodes []*node) {
	run(t, nodes[0], "cluster", "init", "--wait", "30s")
	for _, n := range nodes[1:] {
		run(t, nodes[0], "cluster", "join", n.address, "--wait", "30s")
	}
}

func run(t *testing.T, n *node, args ...string) {
	t.Helper()
	if output, err := exec.Command(*binary, append(args, "--server", n.address)...).CombinedOutput(); err != nil {
		t.Fatalf("ferry %q: %v: %s", args, err, output)
	}
}

func (n *node) alive() bool {
	select {
	case <-n.exited:
		return false
	default:
		return true
	}
}

// status is a figure of the process in bytes, or 0 once it has ended.
func (n *node) status(name string) int64 {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.pid))
	_, rest, _ := strings.Cut(string(text), name+":")
	var kibibytes int64
	_, _ = fmt.Sscan(rest, &kibibytes)
	return kibibytes << 10
}

// forgetPeak resets VmHWM.
func (n *node) forgetPeak() error {
	return os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", n.pid), []byte("5"), 0)
}

func (n *node) metric(name string) (value float64, err error) {
	response, err := http.Get("http://" + n.httpAddress + "/metrics")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, response.Body.Close()) }()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if text, found := strings.CutPrefix(lines.Text(), name+" "); found {
			return strconv.ParseFloat(text, 64)
		}
	}
	return 0, fmt.Errorf("%s has no metric %s", n.name, name)
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", patience, err)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
