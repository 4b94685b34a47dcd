// Package launch runs real Ferry nodes as child processes, for the demo, the benchmark,
// the fault runs and the tests under scripts/.
//
// A Node is one `ferry serve`, a CLI runs the ferry command against nodes, and a Probe
// reads their HTTP port. Process, on which Node is built, also runs the benchmark's other
// servers. On Linux no child outlives the program that started it.
package launch

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

// Process is a started child. It is safe for concurrent use.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	done    chan struct{}
}

// Start starts cmd, and appends its output to the file at logPath.
func Start(cmd *exec.Cmd, logPath string) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, childAttributes()

	p, started := &Process{cmd: cmd, logPath: logPath, done: make(chan struct{})}, make(chan error)
	go func() {
		// Pdeathsig fires when the forking thread exits, so keep that thread until the child is gone.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.done)
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait() // State reports how it exited.
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// State waits for the process to exit, and returns how it did.
func (p *Process) State() *os.ProcessState {
	<-p.done
	return p.cmd.ProcessState
}

// Signal sends a signal, and does not wait.
func (p *Process) Signal(signal syscall.Signal) error { return p.cmd.Process.Signal(signal) }

// Stop sends a signal, and waits for the process to exit. It may have exited already.
func (p *Process) Stop(signal syscall.Signal) {
	_ = p.Signal(signal)
	<-p.done
}

// Kill is Stop with SIGKILL.
func (p *Process) Kill() { p.Stop(syscall.SIGKILL) }

// Log returns the whole log file, which includes the output of earlier starts.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.logPath)
	return string(text)
}

// LogTail returns at most the last size bytes of the log.
func (p *Process) LogTail(size int) string {
	text := p.Log()
	return text[max(0, len(text)-size):]
}

// Group is the processes of one cluster.
type Group []*Process

// PIDs returns the ids of the processes that are running.
func (g Group) PIDs() (pids []int) {
	for _, p := range g {
		if p.Running() {
			pids = append(pids, p.PID())
		}
	}
	return pids
}

// Kill kills every process.
func (g Group) Kill() {
	for _, p := range g {
		p.Kill()
	}
}

// Explain adds to err the last output of each process that has exited.
func (g Group) Explain(err error) error {
	for _, p := range g {
		if !p.Running() {
			err = fmt.Errorf("%w\n%s exited, and %s ends: %s", err, p.cmd.Path, p.logPath, p.LogTail(600))
		}
	}
	return err
}
