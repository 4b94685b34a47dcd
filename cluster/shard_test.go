package cluster_test

import (
	"io/fs"
	"maps"
	"path/filepath"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// fillLog leaves a leader that cannot commit with count more entries in its log.
func (r *rig) fillLog(leader *node, count, bodyBytes int) (outcomes []<-chan error) {
	r.t.Helper()
	for range count {
		before := leader.lastIndex()
		outcomes = append(outcomes, r.sendInBackground(leader, bodyBytes))
		r.eventually("the entry is in the leader's log", func() bool { return leader.lastIndex() > before })
	}
	return outcomes
}

func TestThreeNodesReplicate(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	r.send(20, 100)
	r.audit(a, b, c)
	for _, n := range r.nodes {
		must(t, n.Ready())
		n.wantRoles("a:leader b:follower c:follower")
		if got := n.Leadership(); got.LeaderID != a.id() || got.LeaderAddress != a.address || got.Local != (n == a) {
			t.Fatalf("node %s sees %+v", n.name, got)
		}
	}
	_, err := b.Propose(r.ctx, barrier())
	wantFault(t, err, apipb.Code_NOT_LEADER, `"b"`)
	_, err = a.Propose(r.ctx, &statepb.Command{Kind: &statepb.Command_DeleteTopic{DeleteTopic: &apipb.Name{Name: "absent"}}})
	wantFault(t, err, apipb.Code_TOPIC_NOT_FOUND, "absent")
}

func TestOverwrittenEntriesAreCorrected(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a := r.nodes[0]
	r.send(3, 10)
	r.network.dropAppendsFrom(a)
	inLog := r.fillLog(a, 1, 10)[0]
	changed := a.Leadership().Changed
	r.network.isolate(a)
	receive(r, changed)
	r.send(3, 10)
	if len(inLog) > 0 {
		t.Fatalf("the caller was released before its entry was committed or overwritten: %v", <-inLog)
	}
	r.network.onAppend.Store(nil)
	r.network.heal()
	wantFault(t, receive(r, inLog), apipb.Code_OUTCOME_UNKNOWN, "conflict")
	r.audit(r.nodes...)
	a.wantCorrections("conflict", 1)

	// Nothing of the old term may hold up the new one.
	r.transfer(a)
	must(t, r.sendVia(r.ctx, a.Node, r.newID(), 10))
	if offset := r.propose(produce(1, "last")).Stored[0].GetOffset(); offset != 7 {
		t.Fatalf("the topic holds %d messages, want the 7 that were acknowledged", offset)
	}
}

func TestIdleClusterWritesNothing(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	r.send(1, 10)
	r.awaitApplied(r.nodes...)
	modified := func() map[string]time.Time {
		times := map[string]time.Time{}
		for _, n := range r.nodes {
			must(t, filepath.Walk(filepath.Join(n.path, "shard-0", "raft"), func(path string, info fs.FileInfo, err error) error {
				if err == nil {
					times[path] = info.ModTime()
				}
				return err
			}))
		}
		return times
	}
	for _, n := range r.nodes {
		for _, other := range r.nodes {
			r.eventually("the heartbeats have told of the last entry", func() bool { return n.HasNoted(other.id()) })
		}
		must(t, n.Checkpoint(r.ctx))
	}
	before := modified()
	r.network.awaitAppends(r, 16)
	for _, n := range r.nodes {
		must(t, n.Checkpoint(r.ctx))
	}
	if after := modified(); !maps.Equal(before, after) {
		t.Fatalf("files changed from\n%v\nto\n%v", before, after)
	}
}
