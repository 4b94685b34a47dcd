package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster/clock"
	"github.com/ferrymq/ferry/cluster/diskguard"
	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/internal/testkit"
	"github.com/ferrymq/ferry/cluster/internal/timeouts"
	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/proposal"
)

const steady = testkit.Steady

var (
	must       = testkit.Must
	wantFault  = testkit.WantFault
	background = testkit.Background

	errKilled = errors.New("killed by the test")
	errDisk   = errors.New("input/output error")
	// compacting keeps no more of the log than it must.
	compacting = options{sizes: Sizes{Trailing: 1}}
)

func TestMain(m *testing.M) { testkit.Main(m) }

type options struct {
	electionTimeout time.Duration
	sizes           Sizes
}

// rig is a Raft group of toy state machines, and a record of what it acknowledged.
type rig struct {
	t       testing.TB
	ctx     context.Context
	tuning  options
	network *network
	logs    testkit.Logs
	nodes   []*node

	lastID atomic.Int64
	// offsets has the receipt's offset of each acknowledged command, by id.
	offsets sync.Map
}

// node is a replica, across restarts. Replica is nil while it is down.
type node struct {
	*Replica
	rig     *rig
	self    *apipb.Member
	path    string
	tuning  options
	bound   atomic.Bool
	machine *toy
	fatal   chan error
	onLog   testkit.LogHook
}

// newRig returns a group of size voters, which its first node leads.
func newRig(t *testing.T, size int, tuning options) *rig {
	t.Parallel()
	return newLoneRig(t, size, tuning)
}

// newLoneRig is for a test whose commands have many megabytes. The race detector
// cannot be preempted while it checks a copy, so other tests' leaders would starve.
func newLoneRig(t testing.TB, size int, tuning options) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), 2*testkit.Limit)
	r := &rig{t: t, ctx: ctx, tuning: tuning, network: &network{handlers: map[string]*Handler{}, down: map[string]bool{}}}
	t.Cleanup(func() {
		if cancel(); t.Failed() {
			t.Log("\n" + r.logs.String())
		}
	})
	for i := range size {
		if added := r.add(string(rune('a' + i))); i == 0 {
			must(t, added.Bootstrap(ctx, "cluster", []*apipb.Member{added.self}, added.bind))
			r.leader()
		} else {
			r.join(added)
		}
	}
	return r
}

// add starts a replica that has no cluster.
func (r *rig) add(name string) *node {
	n := &node{rig: r, self: &apipb.Member{Id: datadir.NewID(), Name: name, PeerAddress: name + ":1"}, path: r.t.TempDir(), tuning: r.tuning}
	r.nodes = append(r.nodes, n)
	r.t.Cleanup(n.kill)
	n.start()
	return n
}

func (r *rig) join(n *node) {
	r.t.Helper()
	must(r.t, n.Enter(r.ctx, "cluster", n.bind))
	r.onLeader(func(leader *Leader) error { return leader.AddLearner(r.ctx, member.Learner(n.self)) })
	r.awaitApplied(n)
	r.onLeader(func(leader *Leader) error {
		_, err := leader.Promote(r.ctx, n.self.Id)
		return err
	})
	r.eventually(n.self.Name+" votes", func() bool { return n.CommittedServers().Voters().Has(n.self.Id) && n.Ready() == nil })
}

func (n *node) bind() error {
	n.bound.Store(true)
	return nil
}

func (n *node) start() {
	r := n.rig
	r.t.Helper()
	fatal, logger, counters := make(chan error, 1), hclog.New(&hclog.LoggerOptions{Name: n.self.Name, Output: &r.logs}), metrics.New()
	life := lifecycle.New(lifecycle.Config{
		Name: n.self.Name, Logger: logger, Explain: func(error) string { return "after a failure" }, Report: func(cause error) { fatal <- cause },
	})
	guard, err := diskguard.Open(diskguard.Config{Usage: func() (used, available int64) { return 0, 1 << 40 }, Life: life, Logger: logger, Throttled: logger})
	must(r.t, err)
	timing, local := timeouts.Set{Election: cmp.Or(n.tuning.electionTimeout, steady)}, endpoint{r.network, n.self.PeerAddress}
	opened, err := Open(Config{
		Self: n.self, Layout: raftstore.Layout{Dir: filepath.Join(n.path, "raft"), SegmentBytes: 1 << 20}, HasCluster: n.bound.Load,
		OpenMachine: func(manifest []byte, inFlight *proposal.Table) (_ StateMachine, err error) {
			n.machine, err = openToy(filepath.Join(n.path, "state"), manifest, inFlight)
			return n.machine, err
		},
		Barrier: toyCommand("", 0), WatermarkPercent: func() uint32 { return 90 },
		Hooks: Hooks{OnLead: func(*Leader) {}, OnAppend: func(*peerpb.Sender) {}, BeforeCheckpoint: func() {}},
		Peers: &rpc.Client{
			Transport: local, Directory: local, SelfID: n.self.Id, Local: local.Peer("", local.address), Timeout: timing.RPC(), Epoch: func() uint64 { return 0 },
		},
		Life: life, Clock: clock.New(n.self.Id, time.Now), Disk: guard, Logger: logger, Metrics: counters, Timeouts: timing, Sizes: n.tuning.sizes,
		BeforeLogWrite: n.onLog.Run,
	})
	must(r.t, err)
	n.Replica, n.fatal = opened, fatal
	must(r.t, opened.Start(func() { r.network.change(func() { r.network.handlers[local.address] = opened.Handler() }) }))
}

func (n *node) stop() {
	w := n.rig.network
	must(n.rig.t, n.Close())
	w.change(func() { delete(w.handlers, n.self.PeerAddress) })
	if n.Replica = nil; len(n.fatal) > 0 {
		if err := <-n.fatal; !errors.Is(err, errKilled) {
			n.rig.t.Errorf("node %s failed: %v", n.self.Name, err)
		}
	}
}

// kill stops the replica as a crash would.
func (n *node) kill() {
	if n.Replica != nil {
		n.core.life.Fail(errKilled)
		n.stop()
	}
}

func (n *node) awaitFatal(says string) {
	n.rig.t.Helper()
	if err := receive(n.rig, n.fatal); !strings.Contains(err.Error(), says) {
		n.rig.t.Fatalf("node %s failed with %q, want %q", n.self.Name, err, says)
	}
}

func (n *node) hangLog() (release func()) { return n.onLog.Hang(n.rig.t) }

func (n *node) firstIndex() uint64 {
	index, _ := n.Store().Log.FirstIndex()
	return index
}

func (n *node) lastIndex() uint64 {
	index, _ := n.Store().Log.LastIndex()
	return index
}

func (n *node) newestSnapshot() *peerpb.Snapshot { return encodeSnapshot(n.Store().Snapshots.Newest()) }

// wantTruncations and wantInstalls count since the replica last started.
func (n *node) wantTruncations(want int64) {
	n.rig.t.Helper()
	if got := n.machine.truncations.Load(); got != want {
		n.rig.t.Fatalf("node %s was told of %d truncations, want %d", n.self.Name, got, want)
	}
}

func (n *node) wantInstalls(want int64) {
	n.rig.t.Helper()
	if got := n.machine.installs.Load(); got != want {
		n.rig.t.Fatalf("node %s installed %d snapshots, want %d", n.self.Name, got, want)
	}
}

// readProposer returns 0 unless the replica leads.
func (n *node) readProposer(read func(*proposer) int) int {
	leader, err := n.Leader()
	if err != nil {
		return 0
	}
	leader.proposer.mu.Lock()
	defer leader.proposer.mu.Unlock()
	return read(leader.proposer)
}

func (n *node) queued() int { return n.readProposer(func(p *proposer) int { return len(p.queue) }) }

func (n *node) heldBytes() int {
	return n.readProposer(func(p *proposer) int { return p.queuedBytes + p.inFlightBytes })
}

// stopRaftsTimers keeps Raft from campaigning by itself.
func (n *node) stopRaftsTimers() error {
	running := n.core.instance.Load().raft
	config := running.ReloadableConfig()
	config.HeartbeatTimeout, config.ElectionTimeout = time.Hour, time.Hour
	return running.ReloadConfig(config)
}

func receive[T any](r *rig, from <-chan T) T {
	r.t.Helper()
	return testkit.Receive(r.t, from)
}

func (r *rig) eventually(what string, done func() bool) {
	r.t.Helper()
	testkit.Eventually(r.t, what, done)
}

func (r *rig) up() []*node {
	return slices.DeleteFunc(slices.Clone(r.nodes), func(n *node) bool { return n.Replica == nil })
}

// leader waits for a replica that serves and is not isolated.
func (r *rig) leader() (leader *node) {
	r.t.Helper()
	r.eventually("there is a leader", func() bool {
		for _, n := range r.up() {
			if address := n.self.PeerAddress; n.Leadership().Local && r.network.route(address, address) != nil {
				leader = n
			}
		}
		return leader != nil
	})
	return leader
}

// onLeader repeats a call through elections, until it succeeds or fails for good.
func (r *rig) onLeader(call func(*Leader) error) {
	r.t.Helper()
	r.eventually("a leader takes the call", func() bool {
		leader, err := r.leader().Leader()
		if err == nil {
			err = call(leader)
		}
		if !fault.Transient(err) {
			must(r.t, err)
		}
		return err == nil
	})
}

func (r *rig) transfer(to *node) {
	r.t.Helper()
	r.onLeader(func(leader *Leader) error {
		if leader.self == to.self {
			return nil
		}
		_, err := leader.TransferTo(r.ctx, member.Learner(to.self))
		return err
	})
	r.eventually(to.self.Name+" serves", func() bool { return to.Leadership().Local })
}

func (r *rig) newID() string { return fmt.Sprint("m", r.lastID.Add(1)) }

func propose(ctx context.Context, via *Replica, p Proposal) (receipt, error) {
	leader, err := via.Leader()
	if err != nil {
		return receipt{}, err
	}
	result, err := leader.Propose(ctx, p)
	got, _ := result.(receipt)
	return got, err
}

// sendVia proposes a command once, and records it if it is acknowledged.
func (r *rig) sendVia(ctx context.Context, via *Replica, id string, padding int) error {
	got, err := propose(ctx, via, Proposal{Command: toyCommand(id, padding), Class: Send})
	if err == nil {
		r.offsets.Store(id, got.offset)
	}
	return err
}

func (r *rig) sendInBackground(via *node, padding int) <-chan error {
	running := via.Replica
	return background(func() error { return r.sendVia(r.ctx, running, r.newID(), padding) })
}

// send commits count commands, each in an entry of its own.
func (r *rig) send(count, padding int) {
	r.t.Helper()
	for range count {
		id := r.newID()
		r.onLeader(func(*Leader) error { return r.sendVia(r.ctx, r.leader().Replica, id, padding) })
	}
}

func (r *rig) propose(id string) (got receipt) {
	r.t.Helper()
	r.onLeader(func(*Leader) (err error) {
		got, err = propose(r.ctx, r.leader().Replica, Proposal{Command: toyCommand(id, 0)})
		return err
	})
	return got
}

func (r *rig) barrier() (index uint64) { return r.propose("").index }

// fillLog leaves a leader that cannot commit with count more entries in its log.
func (r *rig) fillLog(leader *node, count, padding int) (outcomes []<-chan error) {
	r.t.Helper()
	for range count {
		goal := leader.lastIndex() + 1
		outcomes = append(outcomes, r.sendInBackground(leader, padding))
		r.eventually("the entry is in the leader's log", func() bool { return leader.lastIndex() >= goal })
	}
	return outcomes
}

func (r *rig) awaitApplied(nodes ...*node) {
	r.t.Helper()
	index := r.barrier()
	for _, n := range nodes {
		r.eventually(n.self.Name+" has caught up", func() bool { return n.machine.Applied() >= index })
	}
}

// audit checks that these replicas are the same, and have each acknowledged command at its offset.
func (r *rig) audit(replicas ...*node) {
	r.t.Helper()
	r.awaitApplied(replicas...)
	ids := replicas[0].machine.current().IDs
	for _, n := range replicas[1:] {
		if other := n.machine.current().IDs; !slices.Equal(ids, other) {
			r.t.Fatalf("node %s has %v, and node %s has %v", replicas[0].self.Name, ids, n.self.Name, other)
		}
	}
	for id, offset := range r.offsets.Range {
		if at := slices.Index(ids, id.(string)); at != offset {
			r.t.Fatalf("command %s was acknowledged at offset %d, and is at %d", id, offset, at)
		}
	}
}
