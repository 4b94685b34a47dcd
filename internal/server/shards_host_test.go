package server_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/replicas"
	"github.com/ferrymq/ferry/internal/server"
	"github.com/ferrymq/ferry/internal/shardid"
)

func proposeSplit(c *nodetest.Cluster) {
	c.Eventually(func() error { return c.Leader().Running.Cluster().Split(c.Context()) })
}

// awaitCatalog waits until each node is ready with the catalog as its root, and lists just these nodes.
func awaitCatalog(c *nodetest.Cluster, voters int, nodes ...*nodetest.Node) {
	c.Eventually(func() error {
		var ids []string
		for _, n := range nodes {
			root := n.Running.Cluster()
			if root == nil || root.ShardID() != shardid.Catalog {
				return errors.Join(fmt.Errorf("%s does not go by the catalog", n.Name), n.Failure(), n.Running.Ready())
			} else if err := root.Ready(); err != nil {
				return err
			}
			ids = append(ids, root.Identity().Member.Id)
		}
		status, found := nodes[0].Running.Cluster().Status(c.Context()), 0
		for _, listed := range status.Nodes {
			if listed.Voter {
				found++
			}
			if !slices.Contains(ids, listed.Member.Id) {
				found = -len(status.Nodes)
			}
		}
		if len(status.Nodes) != len(nodes) || found != voters {
			return fmt.Errorf("want %d voters among %v, got %v", voters, ids, status)
		}
		return nil
	})
}

// keepSending sends through each node until stop, which returns the acknowledged ids and fails the test if a send failed.
func keepSending(t *testing.T, topic string, nodes ...*nodetest.Node) (sent *atomic.Int64, stop func() []string) {
	var (
		senders sync.WaitGroup
		done    atomic.Bool
	)
	sent = new(atomic.Int64)
	acknowledged := make([][]string, len(nodes))
	for i, n := range nodes {
		admin := n.Admin()
		senders.Go(func() {
			for number := 0; !done.Load(); number++ {
				ctx, cancel := context.WithTimeout(context.Background(), nodetest.Timeout)
				messages := nodetest.Messages(fmt.Sprintf("%s-%d-", n.Name, number), 1)
				_, err := admin.Send(ctx, &apipb.SendRequest{Topic: topic, Messages: messages})
				if cancel(); err != nil {
					t.Errorf("send through %s: %v", n.Name, err)
					return
				}
				acknowledged[i] = append(acknowledged[i], messages[0].Id)
				sent.Add(1)
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	stop = sync.OnceValue(func() []string {
		done.Store(true)
		senders.Wait()
		return slices.Sorted(slices.Values(slices.Concat(acknowledged...)))
	})
	t.Cleanup(func() { stop() })
	return sent, stop
}

func awaitMore(c *nodetest.Cluster, sent *atomic.Int64) {
	goal := sent.Load() + 10
	c.Eventually(func() error {
		if sent.Load() < goal {
			return errors.New("the sends have stopped")
		}
		return nil
	})
}

func expectBodies(t *testing.T, n *nodetest.Node, topic, group string, want []string) {
	t.Helper()
	var got []string
	for len(got) < len(want) {
		got = append(got, nodetest.Bodies(n.Take(topic, group, min(len(want)-len(got), 500), time.Hour))...)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Fatalf("received %v, want %v", got, want)
	}
}

func hosted(n *nodetest.Node) (shards []uint32) {
	for _, replica := range n.Running.Replicas().List() {
		shards = append(shards, replica.Shard)
	}
	return shards
}

// awaitShardZero waits until a node's replica is ready, and has another id than old.
func awaitShardZero(c *nodetest.Cluster, n *nodetest.Node, old string) {
	c.Eventually(func() error {
		replica := n.Replica(0)
		if replica == nil || replica.Identity().Member.Id == old {
			return fmt.Errorf("%s has %+v", n.Name, n.Running.Replicas().List())
		}
		return replica.Ready()
	})
}

func removeAll(t *testing.T, n *nodetest.Node, pattern string) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(n.Dir, pattern))
	if len(paths) == 0 {
		t.Fatalf("%s has no %s", n.Name, pattern)
	}
	for _, path := range paths {
		if err := os.RemoveAll(path); err != nil {
			t.Fatal(err)
		}
	}
}

func crashAll(nodes []*nodetest.Node) {
	for _, n := range nodes {
		n.Isolate()
	}
	var crashing sync.WaitGroup
	for _, n := range nodes {
		crashing.Go(n.Crash)
	}
	crashing.Wait()
}

// heldDisk makes no segment for a large message until it is released.
type heldDisk struct {
	commitlog.SystemDisk
	released chan struct{}
}

func (d heldDisk) Allocate(file *os.File, size int64) error {
	if size > 2<<20 {
		<-d.released
	}
	return d.SystemDisk.Allocate(file, size)
}

// The steps share one cluster, so each needs those before it.
func TestLongANodeHostsSeveralGroups(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3, func(_ string, tuning *cluster.Tuning) { tuning.DiskUsage = nil })
	first, n := slices.Clone(c.Nodes), c.Nodes[2]
	id := idOf(n)

	t.Log("the split fails no send, and closes no port")
	sent, stop := keepSending(t, "t", first...)
	admin := n.Admin()
	awaitMore(c, sent)
	if lines := c.Logged("shard"); len(lines) > 0 {
		t.Fatalf("a cluster that is not split logged %q", lines)
	}
	if _, err := n.Running.Replicas().Create(1); err == nil {
		t.Fatal("a node with no catalog made a second shard")
	}
	proposeSplit(c)
	awaitCatalog(c, 3, first...)
	if n.Running.Replicas().Delete(replicas.Removal{Shard: shardid.Catalog}) == nil {
		t.Fatal("the root was deleted")
	}
	// A removal that was routed before the split must not pass for the cluster's.
	c.Eventually(func() error {
		err := c.ShardLeader(0).Replica(0).Remove(c.Context(), n.Name)
		if err == nil {
			t.Fatal("shard 0 removed a node from the cluster")
		} else if strings.Contains(err.Error(), "has just been split") {
			return nil
		}
		return err
	})
	awaitMore(c, sent)
	acknowledged := stop()
	if idOf(n) != id || n.Admin() != admin || len(c.Logged("shard=catalog")) == 0 {
		t.Fatalf("the id went from %s to %s, the broker was replaced, or no line names the catalog", id, idOf(n))
	}
	expectBodies(t, n, "t", "after-split", acknowledged)

	t.Log("a node that restarts is not ready until its shards have caught up")
	n.Stop()
	first[0].Send("large", &apipb.Message{Id: "large", Body: make([]byte, 2<<20)})
	// A heartbeat from before that send may still be waiting for a connection, and would say that the node lacks nothing.
	const heartbeatTimeout = time.Second
	time.Sleep(heartbeatTimeout + heartbeatTimeout/2)
	held := heldDisk{released: make(chan struct{})}
	release := sync.OnceFunc(func() { close(held.released) })
	defer release()
	n.Configure = func(config *server.Config) { config.Tuning.Disk = held }
	n.Start()
	c.Eventually(func() error {
		if err := n.Running.Ready(); err == nil || !strings.Contains(err.Error(), "catching up with shard 0") {
			return fmt.Errorf("its readiness is %w", err)
		}
		return nil
	})
	if n.Running.ReadyGauge() != 0 {
		t.Fatal("its metric says that it is ready")
	}
	release()
	c.Eventually(n.Running.Ready)

	t.Log("a replica is not deleted on a verdict from before it was adopted")
	if err := n.Running.Replicas().Delete(replicas.Removal{ID: id}); err != nil || n.Replica(0) == nil || n.Replica(0).Identity().Member.Id != id {
		t.Fatalf("got %v, and the replicas are %+v", err, n.Running.Replicas().List())
	}

	t.Log("a shard that cannot be repaired yet stops nothing else on its node")
	n.Stop()
	spoil(t, n, "shard-0/raft/vote.db", false)
	for _, other := range first[:2] {
		other.Isolate()
	}
	n.Start()
	conn, err := net.Dial("tcp", n.Address)
	if admin = n.Admin(); err != nil || admin == nil || n.Replica(0) != nil {
		t.Fatalf("the client port gave %v, and the replicas are %+v", err, n.Running.Replicas().List())
	}
	_ = conn.Close()
	sent, stop = keepSending(t, "u", n)
	for _, other := range first[:2] {
		other.Heal()
	}
	awaitShardZero(c, n, id)
	awaitMore(c, sent)
	expectBodies(t, n, "u", "g", stop())
	if idOf(n) != id || n.Admin() != admin || len(c.Logged("found damage: shard=0")) != 1 {
		t.Fatalf("the id went from %s to %s, the broker was replaced, or the log is %q", id, idOf(n), c.Logged("found damage"))
	}

	t.Log("a storage failure stops only its shard, which opens again")
	failed := n.Replica(0)
	_ = failed.FSM().Close()
	first[0].Send("u", nodetest.Messages("fails", 1)...)
	c.Eventually(func() error {
		if now := n.Replica(0); now == nil || now == failed {
			return errors.New("it has not been opened again")
		}
		return nil
	})
	if awaitShardZero(c, n, id); n.Failure() != nil || n.Admin() != admin {
		t.Fatalf("the node failed (%v), or its broker was replaced", n.Failure())
	}

	t.Log("a shard that has lost its identity is set aside, and replaced")
	shardID := n.Replica(0).Identity().Member.Id
	n.Stop()
	removeAll(t, n, "identity*")
	n.Start()
	if awaitShardZero(c, n, shardID); idOf(n) != id || n.Running.Replicas().List()[0].Dir.CountSetAside() != 1 {
		t.Fatalf("the id went from %s to %s, or no history was kept", id, idOf(n))
	}
	expectBodies(t, openSetAside(t, n), "t", "rescue", acknowledged)

	t.Log("a catalog that was lost never votes again under its id")
	n.Stop()
	removeAll(t, n, "catalog*")
	n.Start()
	if awaitCatalog(c, 3, first...); idOf(n) == id {
		t.Fatalf("it is still %s", id)
	}

	t.Log("a node that joins gets only the catalog")
	joined, listed := c.Join(), c.Newcomer(first[0].Address, first[1].Address, first[2].Address)
	listed.Start()
	awaitCatalog(c, 5, c.Nodes...)
	id = idOf(listed)
	listed.Wipe()
	listed.Start()
	if awaitCatalog(c, 5, c.Nodes...); idOf(listed) == id {
		t.Fatalf("the wiped node is still %s", id)
	}
	for _, newcomer := range []*nodetest.Node{joined, listed} {
		c.Eventually(func() error {
			if _, err := os.Stat(filepath.Join(newcomer.Dir, "shard-0")); err == nil || len(hosted(newcomer)) != 1 {
				return fmt.Errorf("%s hosts %v, or has a folder for shard 0", newcomer.Name, hosted(newcomer))
			}
			return nil
		})
	}

	t.Log("while its catalog awaits repair, a node votes in its shards and leaves them to others to lead")
	joined.Stop()
	listed.Stop()
	n.Stop()
	spoil(t, n, "catalog/raft/vote.db", false)
	n.Start()
	first[1].Stop()
	first[0].Send("t", &apipb.Message{Id: "z", Body: []byte("z")})
	acknowledged = append(acknowledged, "z")
	if n.Admin() != nil {
		t.Fatal("it serves without a catalog")
	}
	for _, stopped := range []*nodetest.Node{first[1], joined, listed} {
		stopped.Start()
	}
	awaitCatalog(c, 5, c.Nodes...)

	t.Log("a sixth node is a learner, which serves, can be made to lead, and gets a vote that is freed")
	learner := c.Join()
	awaitCatalog(c, 5, c.Nodes...)
	learner.Send("v", nodetest.Messages("v", 1)...)
	c.Elect(learner)
	awaitCatalog(c, 5, c.Nodes...)
	voter := joined
	for _, listed := range learner.Running.Cluster().Status(c.Context()).Nodes {
		if listed.Member.Name == joined.Name && !listed.Voter {
			voter = c.Nodes[4]
		}
	}
	if _, err := learner.Admin().RemoveNode(c.Context(), &apipb.Name{Name: voter.Name}); err != nil {
		t.Fatal(err)
	}
	voter.Stop()
	rest := slices.DeleteFunc(slices.Clone(c.Nodes), func(n *nodetest.Node) bool { return n == voter })
	awaitCatalog(c, 5, rest...)

	t.Log("all crash, and shard 0's nodes come back at new addresses, one of them damaged")
	id = n.Replica(0).Identity().Member.Id
	crashAll(rest)
	spoil(t, n, "shard-0/raft/vote.db", false)
	for _, moved := range first {
		moved.Configure = func(config *server.Config) { config.PeerListen = "127.0.0.1:0" }
	}
	for _, n := range rest {
		n.Start()
	}
	awaitCatalog(c, 5, rest...)
	awaitShardZero(c, n, id)
	expectBodies(t, learner, "t", "after-crash", acknowledged)
}

func TestLongASplitResumesAndLateNodesFindTheCatalog(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 5)
	c.Elect(c.Nodes[0])
	c.Nodes[0].Send("t", nodetest.Messages("m", 3)...)
	up, damaged, halfway := c.Nodes[:3], c.Nodes[3], c.Nodes[4]
	ids := []string{idOf(damaged), idOf(halfway)}
	damaged.Stop()
	halfway.Stop()
	spoil(t, damaged, "shard-0/raft/vote.db", false)
	spoil(t, halfway, "shard-0/raft/vote.db", false)
	// This is what a crash leaves between making the catalog's files and entering it.
	dir, err := datadir.Open(halfway.Dir, datadir.Options{})
	if err == nil {
		_, err = dir.CreateGroup(shardid.Catalog, dir.NodeID())
		err = errors.Join(err, dir.Close())
	}
	if err != nil {
		t.Fatal(err)
	}

	// Each round ends at whatever step the split has reached.
	proposeSplit(c)
	for _, hasCome := range []func(*cluster.Node) bool{
		func(*cluster.Node) bool { return true },
		func(catalog *cluster.Node) bool { return catalog != nil && catalog.Leadership().LeaderID != "" },
	} {
		for deadline := time.Now().Add(nodetest.Timeout); !hasCome(up[0].Running.Replicas().Get(shardid.Catalog)); time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("the catalog has no leader")
			}
		}
		crashAll(up)
		for _, n := range up {
			n.Start()
		}
	}
	expectBodies(t, up[1], "t", "g", []string{"m0", "m1", "m2"})

	// A node that is out of shard 0 never applies the split, and cannot repair that shard.
	c.Eventually(func() (err error) {
		for _, n := range up {
			if err = n.Replica(0).RemoveReplica(c.Context(), ids[1]); err == nil {
				return nil
			}
		}
		return err
	})
	damaged.Start()
	halfway.Start()
	awaitCatalog(c, 5, c.Nodes...)
	if idOf(halfway) != ids[1] {
		t.Fatalf("the id went from %s to %s", ids[1], idOf(halfway))
	}
	awaitShardZero(c, damaged, ids[0])
	awaitShardZero(c, halfway, ids[1])
	for _, n := range []*nodetest.Node{damaged, halfway} {
		expectBodies(t, n, "t", n.Name, []string{"m0", "m1", "m2"})
	}
}
