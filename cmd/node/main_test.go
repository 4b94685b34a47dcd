//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// exitModeVariable makes the test binary run a node, and names the way in which the node ends once
// its stdin closes.
const exitModeVariable = "TEST_NODE_END"

var hugeAllocation []byte

var exitModes = map[string]func(){
	"none":  func() {},
	"panic": func() { panic("a bug") },
	// No address space is this large. With an rlimit instead, the race detector would often run
	// out of memory before the Go runtime does.
	"out of memory": func() { hugeAllocation = make([]byte, 1<<48-1<<30) },
	"killed":        func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) },
	"stopped":       func() { _ = syscall.Kill(os.Getpid(), syscall.SIGTERM) },
}

func TestMain(m *testing.M) {
	if end := exitModes[os.Getenv(exitModeVariable)]; end != nil {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			end()
		}()
		main()
	}
	os.Exit(m.Run())
}

func TestSystemdRestartsACrashAndNotABadConfig(t *testing.T) {
	unit, err := os.ReadFile("../../packaging/ferry.service")
	if err != nil {
		t.Fatal(err)
	}
	setting := func(key string) []string {
		return strings.Fields(string(regexp.MustCompile(`(?m)^` + key + `=(.*)$`).FindSubmatch(unit)[1]))
	}
	if restart := setting("Restart"); !slices.Equal(restart, []string{"on-failure"}) {
		t.Fatalf("this test does not know Restart=%s", restart)
	}
	for _, c := range []struct {
		end, config, says string
		restarted         bool
	}{
		{end: "panic", says: "panic: a bug", restarted: true},
		// The rest of the message differs under the race detector.
		{end: "out of memory", says: "fatal error: ", restarted: true},
		{end: "killed", restarted: true},
		{end: "stopped"},
		{end: "none", config: "lisen = 1\n", says: "lisen"},
	} {
		t.Run(c.end, func(t *testing.T) {
			status, said := serve(t, setting("ExecStart"), c.end, c.config)
			restarted := status.Signaled() ||
				status.ExitStatus() != 0 && !slices.Contains(setting("RestartPreventExitStatus"), strconv.Itoa(status.ExitStatus()))
			if restarted != c.restarted || !strings.Contains(said, c.says) || status.CoreDump() {
				t.Fatalf("exit status %d, restarted: %v, core dumped: %v; the node said:\n%.1000s", status.ExitStatus(), restarted, status.CoreDump(), said)
			}
		})
	}
}

// serve runs the systemd unit's command, whose last word is the config file, until it exits.
func serve(t *testing.T, command []string, end, config string) (_ syscall.WaitStatus, stderr string) {
	dir := t.TempDir()
	config += "data = 'data'\nlisten = '127.0.0.1:0'\npeer-listen = '127.0.0.1:0'\nhttp-listen = 'off'\n"
	if err := os.WriteFile(filepath.Join(dir, "ferry.toml"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	node, said := exec.CommandContext(ctx, self, append(command[1:len(command)-1], "ferry.toml")...), &bytes.Buffer{}
	node.Dir, node.Env, node.Stderr = dir, []string{exitModeVariable + "=" + end}, said
	stdin, _ := node.StdinPipe()
	stdout, _ := node.StdoutPipe()
	if err := node.Start(); err != nil {
		t.Fatal(err)
	}
	_, _ = bufio.NewReader(stdout).ReadString('\n') // Wait until the node serves or exits.
	_ = stdin.Close()
	if _ = node.Wait(); ctx.Err() != nil {
		t.Fatalf("the node did not end:\n%s", said)
	}
	return node.ProcessState.Sys().(syscall.WaitStatus), said.String()
}
