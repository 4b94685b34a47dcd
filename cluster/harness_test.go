package cluster_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/cluster/internal/testkit"
	"github.com/ferrymq/ferry/cluster/repair"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/transport/peer"
)

const steady = testkit.Steady

var (
	must       = testkit.Must
	wantFault  = testkit.WantFault
	background = testkit.Background
)

func TestMain(m *testing.M) { testkit.Main(m) }

func receive[T any](r *rig, from <-chan T) T {
	r.t.Helper()
	return testkit.Receive(r.t, from)
}

func (r *rig) eventually(what string, done func() bool) {
	r.t.Helper()
	testkit.Eventually(r.t, what, done)
}

// rig is a cluster of real nodes on loopback, and a record of what it acknowledged.
type rig struct {
	t       *testing.T
	ctx     context.Context
	tuning  cluster.Tuning
	network *network
	logs    testkit.Logs
	nodes   []*node

	lastID atomic.Int64
	mu     sync.Mutex
	// offsets holds the receipt of each acknowledged send, by message id.
	offsets map[string]uint64
}

type node struct {
	*cluster.Node
	rig         *rig
	name, path  string
	address     string
	version     string
	tuning      cluster.Tuning
	metrics     *metrics.Set
	fatal       chan error
	clockOffset atomic.Int64
	// onLog runs before each write to the Raft log, and may block or fail it.
	onLog testkit.LogHook
	stop  func()
	// repairs has a start repair the node if it must.
	repairs bool
}

// newRig returns a cluster of size voters, which its first node leads.
func newRig(t *testing.T, size int, tuning cluster.Tuning) *rig {
	t.Parallel()
	tuning.ElectionTimeout = cmp.Or(tuning.ElectionTimeout, steady)
	tuning.SegmentBytes = cmp.Or(tuning.SegmentBytes, 1<<20)
	tuning.DiskUsage = func() (used, available int64) { return 0, 1 << 40 }
	ctx, cancel := context.WithTimeout(context.Background(), 2*testkit.Limit)
	r := &rig{t: t, ctx: ctx, tuning: tuning, network: newNetwork(), offsets: map[string]uint64{}}
	t.Cleanup(func() {
		cancel()
		if t.Failed() {
			t.Log("\n" + r.logs.String())
		}
	})
	for i := range size {
		if added := r.add(string(rune('a' + i))); i == 0 {
			must(t, added.Init(ctx))
		} else {
			r.join(added)
		}
	}
	return r
}

// add starts a waiting node.
func (r *rig) add(name string) *node {
	n := &node{rig: r, name: name, path: filepath.Join(r.t.TempDir(), name), address: name + ":1", version: "1", tuning: r.tuning}
	n.tuning.Clock = func() time.Time { return time.Now().Add(time.Duration(n.clockOffset.Load())) }
	n.tuning.BeforeLogWrite(n.onLog.Run)
	r.nodes = append(r.nodes, n)
	r.t.Cleanup(n.kill)
	n.start()
	return n
}

func (n *node) start() {
	n.rig.t.Helper()
	must(n.rig.t, n.tryStart())
}

func (n *node) tryStart() error {
	r, address := n.rig, n.address
	dir, err := datadir.Open(n.path, datadir.Options{Name: n.name})
	must(r.t, err)
	logger := hclog.New(&hclog.LoggerOptions{Name: n.name, Output: &r.logs})
	transport := peer.New(peer.Config{Logger: logger, Dial: func(ctx context.Context, to string) (net.Conn, error) {
		return r.network.dial(ctx, address, to)
	}})
	fatal := make(chan error, 1)
	n.metrics, n.fatal = metrics.New(), fatal
	config := cluster.Config{
		Dir: dir, Self: &apipb.Member{Address: n.name + ":0", PeerAddress: address, Version: n.version},
		Transport: tapped{transport, r.network}, Logger: logger, Metrics: n.metrics, Tuning: n.tuning,
		Fatal: func(err error) { fatal <- err },
	}
	listener, served := r.network.listen(r.t, address), make(chan error, 1)
	go func() { served <- transport.Serve(listener) }()
	release := func() error {
		r.network.unlisten(address)
		return errors.Join(transport.Close(), <-served, dir.Close())
	}
	opened, err := cluster.Open(config)
	if n.repairs && repair.Needed(err) {
		opened, err = cluster.Repair(r.ctx, config, err)
	}
	if err != nil {
		must(r.t, release())
		return err
	}
	n.Node = opened
	n.stop = func() {
		must(r.t, errors.Join(opened.Close(), release()))
		n.Node = nil
		select {
		case err := <-fatal:
			if !errors.Is(err, cluster.ErrKilled) {
				r.t.Errorf("node %s failed: %v", n.name, err)
			}
		default:
		}
	}
	return nil
}

// kill stops the node as a crash would.
func (n *node) kill() {
	if n.Node != nil {
		n.Kill()
		n.stop()
	}
}

func (n *node) awaitFatal(says string) {
	n.rig.t.Helper()
	if err := receive(n.rig, n.fatal); !strings.Contains(err.Error(), says) {
		n.rig.t.Fatalf("node %s failed with %q, want %q", n.name, err, says)
	}
}

func (n *node) id() string { return n.Identity().Member.Id }

func (n *node) lastIndex() uint64 {
	_, last := n.LogBounds()
	return last
}

func (n *node) firstIndex() uint64 {
	first, _ := n.LogBounds()
	return first
}

// corrections counts those since the node last started.
func (n *node) corrections(cause string) int {
	families, err := n.metrics.Registry.Gather()
	must(n.rig.t, err)
	for _, family := range families {
		for _, series := range family.Metric {
			if family.GetName() == "ferry_corrections_total" && series.Label[0].GetValue() == cause {
				return int(series.Counter.GetValue())
			}
		}
	}
	n.rig.t.Fatalf("no corrections of cause %q are counted", cause)
	return 0
}

func (n *node) wantCorrections(cause string, want int) {
	n.rig.t.Helper()
	if got := n.corrections(cause); got != want {
		n.rig.t.Fatalf("node %s ran %d %s corrections, want %d", n.name, got, cause, want)
	}
}

func (n *node) hangLog() (release func()) { return n.onLog.Hang(n.rig.t) }

func (r *rig) up() []*node {
	return slices.DeleteFunc(slices.Clone(r.nodes), func(n *node) bool { return n.Node == nil })
}

// leader waits for a node that serves and is not cut off.
func (r *rig) leader() (leader *node) {
	r.t.Helper()
	r.eventually("there is a leader", func() bool {
		for _, n := range r.up() {
			if n.Leadership().Local && !r.network.isIsolated(n.address) {
				leader = n
			}
		}
		return leader != nil
	})
	return leader
}

// onLeader follows the leader through elections, as the broker does.
func (r *rig) onLeader(call func(*node) error) (err error) {
	r.t.Helper()
	r.eventually("a leader takes the call", func() bool {
		err = call(r.leader())
		return !fault.Transient(err)
	})
	return err
}

func (r *rig) join(n *node) {
	r.t.Helper()
	must(r.t, r.onLeader(func(leader *node) error { return leader.Join(r.ctx, n.Identity().Member) }))
}

func (r *rig) transfer(to *node) {
	r.t.Helper()
	must(r.t, r.onLeader(func(leader *node) error {
		_, err := leader.Transfer(r.ctx, to.name)
		return err
	}))
	r.eventually(to.name+" serves", func() bool { return to.Leadership().Local })
}

func produce(bodyBytes int, ids ...string) *statepb.Command {
	command := &statepb.Produce{Topic: "orders"}
	for _, id := range ids {
		message, _ := (&apipb.Message{Id: id, Body: bytes.Repeat([]byte{'x'}, bodyBytes)}).MarshalVT()
		command.Messages = append(command.Messages, &statepb.Produced{Id: id, Type: apipb.TopicType_TOPIC_TYPE_NORMAL, Message: message})
	}
	return &statepb.Command{Kind: &statepb.Command_Produce{Produce: command}}
}

func barrier() *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_Barrier{Barrier: &statepb.Barrier{}}}
}

func (r *rig) newID() string { return fmt.Sprint("m", r.lastID.Add(1)) }

// sendVia proposes a message once, and records it if it is acknowledged.
func (r *rig) sendVia(ctx context.Context, via *cluster.Node, id string, bodyBytes int) error {
	result, err := via.Propose(ctx, produce(bodyBytes, id))
	if err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.offsets[id] = result.Stored[0].GetOffset()
	}
	return err
}

func (r *rig) sendInBackground(via *node, bodyBytes int) <-chan error {
	running := via.Node
	return background(func() error { return r.sendVia(r.ctx, running, r.newID(), bodyBytes) })
}

// send stores count messages, each in an entry of its own.
func (r *rig) send(count, bodyBytes int) {
	r.t.Helper()
	for range count {
		id := r.newID()
		must(r.t, r.onLeader(func(leader *node) error { return r.sendVia(r.ctx, leader.Node, id, bodyBytes) }))
	}
}

func (r *rig) propose(command *statepb.Command) (result *statepb.Result) {
	r.t.Helper()
	must(r.t, r.onLeader(func(leader *node) (err error) {
		result, err = leader.Propose(r.ctx, command)
		return err
	}))
	return result
}

func (r *rig) awaitApplied(nodes ...*node) {
	r.t.Helper()
	index := r.propose(barrier()).Index
	for _, n := range nodes {
		r.eventually(n.name+" has caught up", func() bool { return n.FSM().Applied() >= index })
	}
}

// audit checks that these replicas are the same, and that each acknowledged message
// is still at its offset: sending it again must return the first receipt.
func (r *rig) audit(replicas ...*node) {
	r.t.Helper()
	// A send in the background may end meanwhile.
	r.mu.Lock()
	offsets := maps.Clone(r.offsets)
	r.mu.Unlock()
	ids := slices.Collect(maps.Keys(offsets))
	if len(ids) > 0 {
		for i, stored := range r.propose(produce(1, ids...)).Stored {
			if !stored.Duplicate || stored.GetOffset() != offsets[ids[i]] {
				r.t.Fatalf("message %s was acknowledged at offset %d, and now gives %v", ids[i], offsets[ids[i]], stored)
			}
		}
	}
	r.awaitApplied(replicas...)
	var verdict *apipb.VerifyResponse
	must(r.t, r.onLeader(func(leader *node) (err error) {
		verdict, err = leader.Verify(r.ctx)
		return err
	}))
	reached := slices.DeleteFunc(slices.Clone(verdict.Replicas), func(replica *apipb.ReplicaHash) bool { return !replica.Reachable })
	if !verdict.Ok || len(reached) != len(replicas) {
		r.t.Fatalf("want %d equal replicas, got %v", len(replicas), verdict)
	}
}

// roles renders a node's view of the cluster, such as "a:leader b:down".
func (n *node) roles() string {
	var roles []string
	for _, status := range n.Status(n.rig.ctx).Nodes {
		roles = append(roles, status.Member.Name+":"+strings.ToLower(strings.TrimPrefix(status.Role.String(), "ROLE_")))
	}
	return strings.Join(roles, " ")
}

func (n *node) wantRoles(want string) {
	n.rig.t.Helper()
	if got := n.roles(); got != want {
		n.rig.t.Fatalf("node %s sees %q, want %q", n.name, got, want)
	}
}
