//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ferrymq/ferry/scripts/internal/launch"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/nodecheck"
)

const (
	restartDelay = 200 * time.Millisecond
	exitLimit    = 30 * time.Second
)

// Node is one `ferry serve` under a supervisor, which restarts it after an unexpected exit. Stops nest: the
// node runs again once each Kill or Terminate has been matched by a Start.
type Node struct {
	Name string
	// Data is the node's data folder.
	Data string

	config  Config
	probe   launch.Probe
	sandbox *Sandbox
	index   int
	moves   atomic.Int64
	volume  *volume
	log     *os.File

	mu           sync.Mutex
	stops        int
	process      *process
	incarnations []*process
	expectedBy   string
	exits        []nodecheck.Exit
	hooks        hooks
}

// process is one incarnation of a node. The node's mutex guards its mutable fields.
type process struct {
	*launch.Process
	// ended is closed once the supervisor has recorded the exit.
	ended chan struct{}
	// signal is the signal that was sent to stop the process, if any.
	signal   syscall.Signal
	counters map[series]float64
}

func (l *Lab) newNode(index int) (n *Node, err error) {
	n = &Node{Name: fmt.Sprintf("n%d", index), config: l.config, probe: l.probe, sandbox: l.sandbox, index: index, stops: 1}
	n.Data = filepath.Join(l.config.Out, n.Name+"-live")
	if err := errors.Join(n.attachNetwork(), n.changeHooks(func(*hooks) {})); err != nil {
		return nil, err
	}
	if n.log, err = os.OpenFile(filepath.Join(l.config.Out, n.Name+".log"), os.O_CREATE|os.O_TRUNC|os.O_RDWR|os.O_APPEND, 0o644); err != nil {
		return nil, err
	}
	if size := l.config.VolumeBytes; size > 0 {
		if n.volume, err = newVolume(filepath.Join(scratch, "volumes", n.Name), size); err != nil {
			return nil, errors.Join(err, n.log.Close())
		}
		n.Data = filepath.Join(n.volume.path, "data")
	}
	return n, n.Wipe()
}

func (n *Node) String() string { return n.Name }

// Start undoes one Kill or Terminate.
func (n *Node) Start() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stops--
	return n.spawnIfWanted()
}

// release undoes every stop.
func (n *Node) release() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stops = 0
	return n.spawnIfWanted()
}

func (n *Node) spawnIfWanted() error {
	if n.stops > 0 || n.process != nil {
		return nil
	}
	config := n.config
	serve := launch.Node{
		Binary: config.Ferry, Name: n.Name, Data: n.Data, LogPath: n.log.Name(), Wrapper: n.inNamespace(),
		Address: n.Address(), PeerAddress: n.PeerAddress(), HTTPAddress: n.port(httpPort),
		Flags: []string{"--insecure"},
		Env:   []string{"FERRY_FAULTS=" + n.hooksPath(), "FERRY_SCRUB_EVERY=" + ScrubEvery.String()},
	}
	if config.Secured {
		// A node that waits to join or is in repair mode knows no users, and must still be scraped.
		serve.Certs, serve.Flags = certFiles(n.index), []string{"--public-metrics"}
	}
	serve.Flags = append(serve.Flags, config.ServeFlags...)
	n.Note("starting")
	if err := serve.Start(); err != nil {
		return err
	}
	n.process = &process{Process: serve.Process, ended: make(chan struct{}), counters: map[series]float64{}}
	n.incarnations = append(n.incarnations, n.process)
	go n.supervise(n.process)
	return nil
}

// ScrubEvery is how often the nodes scrub their files for corruption.
const ScrubEvery = 2 * time.Second

func (n *Node) supervise(p *process) {
	state := p.State()
	status, _ := state.Sys().(syscall.WaitStatus)
	n.mu.Lock()
	// A SIGTERM that arrives before the node installs its handler also kills it.
	asked := p.signal != 0 && (state.Success() || status.Signaled() && status.Signal() == p.signal)
	if !asked {
		n.exits = append(n.exits, nodecheck.Exit{Node: n.Name, At: time.Now(), Status: state.String(), ExpectedBy: n.expectedBy, LogTail: n.logTail()})
	}
	n.Note("ended: " + state.String())
	n.process = nil
	n.mu.Unlock()
	close(p.ended)

	time.Sleep(restartDelay)
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.spawnIfWanted(); err != nil {
		n.Note(err.Error())
	}
}

// Kill ends the node with SIGKILL, and waits for it to be gone.
func (n *Node) Kill() error { return Kill(n) }

// Kill ends several nodes at once.
func Kill(nodes ...*Node) error { return end(nodes, syscall.SIGKILL) }

// Terminate stops the node with SIGTERM, and waits for it to exit.
func (n *Node) Terminate() error { return end([]*Node{n}, syscall.SIGTERM) }

// Start starts several nodes.
func Start(nodes ...*Node) (err error) {
	for _, node := range nodes {
		err = errors.Join(err, node.Start())
	}
	return err
}

func end(nodes []*Node, signal syscall.Signal) (err error) {
	ending := map[*Node]*process{}
	for _, n := range nodes {
		n.mu.Lock()
		n.stops++
		if p := n.process; p != nil {
			p.signal, ending[n] = signal, p
			_ = p.Signal(signal) // The process may have just exited.
		}
		n.mu.Unlock()
	}
	for n, p := range ending {
		select {
		case <-p.ended:
		case <-time.After(exitLimit):
			// SIGQUIT dumps the goroutines' stacks to the log.
			_ = p.Signal(syscall.SIGQUIT)
			err = errors.Join(err, fmt.Errorf("%w: %s still ran %s after signal %d", ErrCluster, n.Name, exitLimit, signal))
		}
	}
	return err
}

func (n *Node) current() *process {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.process
}

// Pause sends SIGSTOP, and returns once no thread of the nodes can run.
func Pause(nodes []*Node) error {
	signalAll(nodes, syscall.SIGSTOP)
	for _, n := range nodes {
		stopped := Within(context.Background(), exitLimit, func() bool {
			// The supervisor may have just started another process.
			signalAll([]*Node{n}, syscall.SIGSTOP)
			// A thread in disk sleep (state D) stops when it returns from the kernel.
			states := n.ThreadStates()
			return strings.Contains(states, "T") && strings.Trim(states, "TD") == ""
		})
		if !stopped {
			return fmt.Errorf("%w: %s could not be paused; its threads are in states %q", ErrCluster, n.Name, n.ThreadStates())
		}
	}
	return nil
}

// Resume undoes Pause.
func Resume(nodes []*Node) { signalAll(nodes, syscall.SIGCONT) }

func signalAll(nodes []*Node, signal syscall.Signal) {
	for _, n := range nodes {
		if p := n.current(); p != nil {
			_ = p.Signal(signal) // The process may have just exited.
		}
	}
}

// ThreadStates returns each thread's state letter, as ps shows it.
func (n *Node) ThreadStates() string {
	p := n.current()
	if p == nil {
		return ""
	}
	var states []byte
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.PID()))
	for _, path := range paths {
		stat, _ := os.ReadFile(path)
		if _, rest, found := strings.Cut(string(stat), ") "); found {
			states = append(states, rest[0])
		}
	}
	return string(states)
}

// ExpectExits attributes the node's exits to a fault, until the returned function is called.
func (n *Node) ExpectExits(reason string) (withdraw func()) {
	set := func(expectedBy string) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.expectedBy = expectedBy
	}
	set(reason)
	return func() { set("") }
}

// Exits lists the node's unrequested exits, and its requested stops that failed.
func (n *Node) Exits() []nodecheck.Exit {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.exits)
}

// Wipe empties a stopped node's folder.
func (n *Node) Wipe() error {
	if err := os.RemoveAll(n.Data); err != nil {
		return err
	}
	parent, err := os.Open(filepath.Dir(n.Data))
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

func (n *Node) close() error {
	err := n.Kill()
	if n.volume != nil {
		err = errors.Join(err, n.volume.close())
	} else {
		err = errors.Join(err, os.RemoveAll(n.Data))
	}
	return errors.Join(err, n.log.Close())
}
