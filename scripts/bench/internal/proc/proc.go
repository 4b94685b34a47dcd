// Package proc starts servers that cannot outlive the benchmark, and reads what
// they use from Linux's /proc. All of it is safe for concurrent use.
package proc

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// Process is a server that Start started.
type Process struct {
	command *exec.Cmd
	log     string
	exited  chan struct{}
}

// Start runs a program with this process's environment, and its output in the file log.
func Start(log, program string, args ...string) (*Process, error) {
	output, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer func() { _ = output.Close() }()
	command := exec.Command(program, args...)
	command.Stdout, command.Stderr = output, output
	// A group of its own keeps Ctrl-C for the benchmark, which cleans up in order.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		return nil, fmt.Errorf("%w; `make bench` builds the servers", err)
	}
	process := &Process{command: command, log: log, exited: make(chan struct{})}
	go func() {
		_ = command.Wait()
		close(process.exited)
	}()
	return process, nil
}

// Kill sends SIGKILL, and waits for the process to go.
func (p *Process) Kill() {
	_ = p.command.Process.Kill()
	<-p.exited
}

// Alive reports whether the process still runs.
func (p *Process) Alive() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Group is a cluster's processes.
type Group []*Process

// PIDs returns the ids of those that still run.
func (g Group) PIDs() (pids []int) {
	for _, process := range g {
		if process.Alive() {
			pids = append(pids, process.command.Process.Pid)
		}
	}
	return pids
}

// Kill kills them all.
func (g Group) Kill() {
	for _, process := range g {
		process.Kill()
	}
}

// Explain adds to err the last output of each process that has exited.
func (g Group) Explain(err error) error {
	const tailBytes = 600
	for _, process := range g {
		if !process.Alive() {
			output, _ := os.ReadFile(process.log)
			err = fmt.Errorf("%w\n%s exited: %s", err, process.command.Path, output[max(0, len(output)-tailBytes):])
		}
	}
	return err
}

// FreeAddresses returns count loopback addresses that were free a moment ago.
func FreeAddresses(count int) ([]string, error) {
	addresses := make([]string, count)
	for i := range addresses {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer func() { _ = listener.Close() }()
		addresses[i] = listener.Addr().String()
	}
	return addresses, nil
}

// Await repeats try until it works, for up to a minute. Each try has the time limit each.
func Await(ctx context.Context, what string, each time.Duration, try func(context.Context) error) error {
	const patience = time.Minute
	for started := time.Now(); ; {
		attempt, cancel := context.WithTimeout(ctx, each)
		err := try(attempt)
		cancel()
		if err == nil {
			return nil
		}
		if time.Since(started) > patience {
			return fmt.Errorf("waited %v for %s: %w", patience, what, err)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(50 * time.Millisecond):
		}
	}
}
