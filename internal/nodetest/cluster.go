// Package nodetest runs real clusters inside a test's process, on loopback ports, and
// injects crashes and partitions. Only the test's own goroutine may start, stop or wait
// for nodes.
package nodetest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/certs"
	"github.com/ferrymq/ferry/internal/server"
)

// Timeout bounds every wait. It is far more than any step needs, so that a
// busy machine fails no test.
const Timeout = 60 * time.Second

// Cluster is a set of nodes that have joined one another.
type Cluster struct {
	Nodes []*Node
	// Certs is zero unless the cluster is secured. The nodes share these files.
	Certs certs.Files

	t       testing.TB
	tune    []func(name string, tuning *cluster.Tuning)
	network network
	log     lockedBuffer
	// ahead is how far Advance has moved the nodes' wall clock.
	ahead atomic.Int64
}

// Node is one member, running or not. Its addresses outlive a restart.
type Node struct {
	Name, Dir            string
	Address, HTTPAddress string
	// Running is nil while the node is stopped.
	Running *server.Node
	// JoinList is the node's --join.
	JoinList []string
	// Configure, if set, sees the node's config before each start.
	Configure func(*server.Config)

	cluster     *Cluster
	peerAddress string
	failure     atomic.Pointer[error]
}

// Start makes a cluster of voters, and stops it when the test ends. Each tune
// function sees every node's tuning before each start.
func Start(t testing.TB, size int, tune ...func(name string, tuning *cluster.Tuning)) *Cluster {
	t.Helper()
	return (&Cluster{t: t, tune: tune}).start(size)
}

// Serve is Start for one node, n1, on a folder that the caller has made. Its wall clock
// starts at now.
func Serve(t testing.TB, dir string, now time.Time, tune ...func(name string, tuning *cluster.Tuning)) *Cluster {
	t.Helper()
	c := &Cluster{t: t, tune: tune}
	c.ahead.Store(int64(time.Until(now)))
	c.closeAtEnd()
	c.newNode(dir)
	return c
}

func (c *Cluster) closeAtEnd() {
	c.t.TempDir() // Its removal must come after the nodes stop.
	c.t.Cleanup(c.close)
}

func (c *Cluster) start(size int) *Cluster {
	t := c.t
	t.Helper()
	c.closeAtEnd()
	if _, err := c.newNode("").Admin().InitCluster(c.Context(), &apipb.Empty{}); err != nil {
		t.Fatalf("init: %v", err)
	}
	for len(c.Nodes) < size {
		c.Join()
	}
	return c
}

// newNode starts a node on a folder, or on a new one if dir is empty.
func (c *Cluster) newNode(dir string) *Node {
	n := c.stoppedNode(dir)
	n.Start()
	return n
}

func (c *Cluster) stoppedNode(dir string) *Node {
	name := fmt.Sprintf("n%d", len(c.Nodes)+1)
	n := &Node{
		Name: name, Dir: cmp.Or(dir, filepath.Join(c.t.TempDir(), name)), cluster: c,
		Address: freeAddress(c.t), HTTPAddress: freeAddress(c.t), peerAddress: freeAddress(c.t),
	}
	c.Nodes = append(c.Nodes, n)
	return n
}

// Join adds a new voter.
func (c *Cluster) Join() *Node {
	c.t.Helper()
	return c.JoinThrough(c.Leader())
}

// Spare starts a node that is in no cluster.
func (c *Cluster) Spare() *Node {
	c.t.Helper()
	return c.newNode("")
}

// JoinThrough adds a new voter by a call to the given member.
func (c *Cluster) JoinThrough(via *Node) *Node {
	c.t.Helper()
	n := c.Spare()
	if _, err := via.Admin().JoinCluster(c.Context(), n.Running.Cluster().Identity().Member); err != nil {
		c.t.Fatalf("join %s: %v", n.Name, err)
	}
	return n
}

func (c *Cluster) close() {
	for _, n := range c.Nodes {
		n.Isolate() // Handing leadership on would only take time.
	}
	for _, n := range c.Nodes {
		if err := n.Failure(); err != nil && n.Running != nil {
			c.t.Errorf("%s failed: %v", n.Name, err)
		}
		n.Stop()
	}
	if c.t.Failed() {
		c.t.Logf("the nodes' log:\n%s", c.log.tail())
	}
}

// Context returns a context with Timeout, for one call.
func (c *Cluster) Context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	c.t.Cleanup(cancel)
	return ctx
}

// Eventually waits until check returns nil.
func (c *Cluster) Eventually(check func() error) {
	c.t.Helper()
	for deadline := time.Now().Add(Timeout); ; time.Sleep(10 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("after %s: %v", Timeout, err)
		}
	}
}

// Reachable returns the nodes that run, and are neither isolated nor being repaired.
func (c *Cluster) Reachable() (nodes []*Node) {
	for _, n := range c.Nodes {
		if n.Running != nil && n.Running.Cluster() != nil && n.Failure() == nil && !c.network.isolated(n.peerAddress) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// Leader waits until the reachable nodes agree on a reachable leader, and returns it.
func (c *Cluster) Leader() (leader *Node) {
	c.t.Helper()
	c.Eventually(func() error {
		leader = nil
		followed := make(map[string]bool)
		for _, n := range c.Reachable() {
			replica := n.Running.Cluster()
			if replica == nil {
				continue // A repair has just begun.
			}
			leadership := replica.Leadership()
			followed[leadership.LeaderID] = true
			if leadership.Local {
				leader = n
			}
		}
		if leader == nil || len(followed) != 1 {
			return fmt.Errorf("no one leader: the nodes follow %v", followed)
		}
		return nil
	})
	return leader
}

// Follower returns a reachable node that does not lead.
func (c *Cluster) Follower() *Node {
	c.t.Helper()
	leader := c.Leader()
	for _, n := range c.Reachable() {
		if n != leader {
			return n
		}
	}
	c.t.Fatal("the cluster has no follower")
	return nil
}

// Elect makes a node the leader.
func (c *Cluster) Elect(n *Node) {
	c.t.Helper()
	c.Eventually(func() error {
		leader := c.Leader()
		if leader == n {
			return nil
		}
		_, err := leader.Admin().TransferLeader(c.Context(), &apipb.Name{Name: n.Name})
		return fmt.Errorf("%s leads, not %s: %w", leader.Name, n.Name, err)
	})
}

// Verify fails the test unless every reachable node has the same state.
func (c *Cluster) Verify() {
	c.t.Helper()
	for _, n := range c.Reachable() {
		c.Eventually(n.Running.Ready)
	}
	verdict, err := c.Leader().Admin().VerifyCluster(c.Context(), &apipb.Empty{})
	hashes := 0
	for _, replica := range verdict.GetReplicas() {
		if replica.Hash != "" {
			hashes++
		}
	}
	if err != nil || !verdict.Ok || hashes != len(c.Reachable()) {
		c.t.Fatalf("verify %d nodes: %v, %v", len(c.Reachable()), verdict, err)
	}
}

// Logged returns the lines of the nodes' log that hold a text.
func (c *Cluster) Logged(text string) (lines []string) {
	for line := range strings.Lines(c.log.String()) {
		if strings.Contains(line, text) {
			lines = append(lines, line)
		}
	}
	return lines
}

// Start starts a stopped node on its folder and ports.
func (n *Node) Start() {
	c := n.cluster
	c.t.Helper()
	tuning := cluster.Tuning{SegmentBytes: 1 << 20, Clock: c.Now}
	// Tests must not depend on how full the developer's disk is.
	tuning.DiskUsage = func() (used, available int64) { return 0, 1 << 40 }
	for _, tune := range c.tune {
		tune(n.Name, &tuning)
	}
	n.failure.Store(nil)
	config := server.Config{
		Dir: n.Dir, Name: n.Name, Listen: n.Address, PeerListen: n.peerAddress, HTTPListen: n.HTTPAddress,
		TLSCert: c.Certs.Cert, TLSKey: c.Certs.Key, PeerCA: c.Certs.CA,
		Join: n.JoinList, Version: "test", Tuning: tuning,
		Logger:   hclog.New(&hclog.LoggerOptions{Name: n.Name, Output: &c.log, Level: hclog.Info}),
		Fatal:    func(err error) { n.failure.Store(&err) },
		DialPeer: c.network.dialer(n.peerAddress),
	}
	if n.Configure != nil {
		n.Configure(&config)
	}
	running, err := server.Start(config)
	if err != nil {
		c.t.Fatalf("start %s: %v", n.Name, err)
	}
	n.Running = running
	n.Heal()
}

// Stop stops a node cleanly, if it runs.
func (n *Node) Stop() {
	n.cluster.t.Helper()
	if n.Running == nil {
		return
	}
	if err := n.Running.Close(); err != nil && n.Failure() == nil {
		n.cluster.t.Errorf("stop %s: %v", n.Name, err)
	}
	n.Running = nil
}

// Crash simulates a kill: peers are not told, and the state machine takes no final checkpoint.
func (n *Node) Crash() {
	n.Isolate()
	for _, replica := range n.Running.Replicas().List() {
		if replica.Node != nil {
			_ = replica.Node.FSM().Close() // What goes wrong from here on is the point.
		}
	}
	_ = n.Running.Close()
	n.Running = nil
}

// Isolate cuts a node off from its peers. Clients still reach it.
func (n *Node) Isolate() { n.cluster.network.set(n.peerAddress, true) }

// Heal undoes Isolate.
func (n *Node) Heal() { n.cluster.network.set(n.peerAddress, false) }

// Failure is the error that would have ended the node's process, or nil.
func (n *Node) Failure() error {
	if err := n.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Admin returns the running node's in-process API.
func (n *Node) Admin() apipb.AdminServer { return n.Running.Admin() }

// Metric sums a metric's series, or a histogram's counts. With a labelValue, only series
// that have a label of that value are included.
func (n *Node) Metric(name string, labelValue ...string) (sum float64) {
	n.cluster.t.Helper()
	families, err := n.Running.Metrics().Registry.Gather()
	if err != nil {
		n.cluster.t.Fatalf("gather metrics: %v", err)
	}
	for _, family := range families {
		if family.GetName() != name {
			continue
		}
		for _, metric := range family.Metric {
			if len(labelValue) == 0 || metric.Label[0].GetValue() == labelValue[0] {
				sum += metric.GetCounter().GetValue() + metric.GetGauge().GetValue() + float64(metric.GetHistogram().GetSampleCount())
			}
		}
		return sum
	}
	n.cluster.t.Fatalf("%s has no metric %s", n.Name, name)
	return 0
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

func (b *lockedBuffer) tail() string {
	text := b.String()
	return text[max(0, len(text)-16<<10):]
}
