//go:build upgrade && linux

package upgrade_test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/internal/launch"
	"github.com/ferrymq/ferry/scripts/internal/launch/launchtest"
)

// grow joins three nodes, and gives them a shard of their own.
func (r *testCluster) grow() {
	r.t.Helper()
	r.run(*newBinary, "shard add")
	for _, name := range []string{"d", "e", "f"} {
		joiner := r.newNode(name)
		r.start(joiner, *newBinary)
		r.run(*newBinary, "cluster join "+joiner.Address+" --wait 1m")
		r.nodes = append(r.nodes, joiner)
	}
	r.run(*newBinary, "shard rebalance")
	list, err := r.ListShards(r.ctx, &apipb.Empty{})
	must(r.t, err)
	if len(list.Shards) != 2 || slices.ContainsFunc(r.nodes, func(n *launch.Node) bool {
		return slices.Contains(list.Shards[0].Replicas, n.Name) == slices.Contains(list.Shards[1].Replicas, n.Name)
	}) {
		r.t.Fatalf("not each node has one replica: %v", list)
	}
}

// expectOldBinaryRefuses wants a stopped node of a split cluster.
func (r *testCluster) expectOldBinaryRefuses(n *launch.Node) {
	r.t.Helper()
	files := func() (listed []string) {
		must(r.t, filepath.Walk(n.Data, func(path string, info fs.FileInfo, err error) error {
			if err == nil {
				listed = append(listed, fmt.Sprint(path, info.Size(), info.ModTime()))
			}
			return err
		}))
		return listed
	}
	before := files()
	r.start(n, *oldBinary)
	select {
	case <-n.Done():
	case <-time.After(launchtest.Timeout):
	}
	if changed := !slices.Equal(files(), before); changed || !strings.Contains(n.Log(), "it has format version 2") {
		r.t.Errorf("the old binary did not refuse the split folder of %s, or changed it (%t)", n.Name, changed)
	}
}

// fillWideTopic returns the ids of what it sends to a topic of both shards.
func (r *testCluster) fillWideTopic() (ids []string) {
	r.run(*newBinary, "topic create wide --shards 2")
	for i := range 20 {
		ids = append(ids, fmt.Sprintf("wide-%02d", i))
		_, err := r.Send(r.ctx, &apipb.SendRequest{Topic: "wide", Messages: []*apipb.Message{{Id: ids[i], Body: []byte("body")}}})
		must(r.t, err)
	}
	return ids
}

func (r *testCluster) expectWideTopic(ids []string) {
	r.t.Helper()
	var got []string
	r.eventually(func() error {
		reply, err := r.Receive(r.ctx, &apipb.ReceiveRequest{Topic: "wide", Group: "audit-wide", MaxMessages: 32, InvisibleMs: 600_000})
		for _, delivery := range reply.GetDeliveries() {
			got = append(got, delivery.Message.Id)
		}
		if slices.Sort(got); !slices.Equal(got, ids) {
			return fmt.Errorf("a new group has read %v, and got %w", got, err)
		}
		return nil
	})
}

// restore starts a one-node cluster from one of this cluster's backups.
func (r *testCluster) restore(file string) *testCluster {
	r.t.Helper()
	restored := newTestCluster(r.t, "restored")
	restored.run(*newBinary, "restore "+filepath.Join(r.dir, file)+" --data restored")
	restored.start(restored.nodes[0], *newBinary)
	restored.awaitHealth()
	return restored
}
