//go:build linux

package nemesis

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

func TestSelect(t *testing.T) {
	faults, err := Select("transfer,kill,kill-all")
	if want := []string{"transfer", "kill-leader", "kill-minority", "kill-all"}; err != nil || !slices.Equal(names(faults), want) {
		t.Errorf("got %v, %v; want %v", names(faults), err, want)
	}
	for _, bad := range []string{"", "kil", "kill,", "kill,mixed"} {
		if _, err := Select(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func TestMixedRoundFollowsItsSeed(t *testing.T) {
	plan, _ := ParsePlan("mixed")
	round := func(seed uint64) (order []string) {
		var played []Fault
		for _, step := range plan.round(rand.New(rand.NewPCG(seed, 0))) {
			played, order = append(played, step.fault), append(order, step.fault.Name)
			if step.top != nil {
				order = append(order, "+"+step.top.Name)
				if step.fault.trait&exclusive != 0 || step.top.trait&overlay == 0 || isClock(step.fault) && isClock(*step.top) {
					t.Errorf("seed %d puts %s on top of %s", seed, step.top.Name, step.fault.Name)
				}
			}
		}
		if !slices.Equal(slices.Sorted(slices.Values(names(played))), slices.Sorted(slices.Values(plan.Names()))) {
			t.Errorf("seed %d plays %v", seed, names(played))
		}
		return order
	}
	for seed := range uint64(50) {
		if first := round(seed); !slices.Equal(first, round(seed)) || slices.Equal(first, round(seed+1)) {
			t.Errorf("seed %d does not decide the order", seed)
		}
	}
}

func TestKindOf(t *testing.T) {
	for path, want := range map[string]string{
		"identity":            "identity",
		"reserve":             "",
		"old/shard-0/raft/x":  "",
		"shard-0/raft/log.db": raftLogs,
		"shard-0/raft/log/00000000000000261910.seg":          raftLogs,
		"shard-0/state/commitlog/00000000000000261910.seg":   segments,
		"shard-0/state/index/1-00000000000000000000.idx":     indexes,
		"shard-0/state/checkpoints/50-UTVKE/MANIFEST-000001": "replica/state/checkpoints/MANIFEST",
		"shard-1/raft/log.db":                                "",
		"shard-1.identity":                                   "",
	} {
		if got := kindOf(0, path); got != want {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
	for path, want := range map[string]string{
		"shard-1.identity.copy": "identity.copy", "shard-1/raft/vote.db": votes,
		"identity": "", "shard-10/raft/vote.db": "", "shard-1.damaged/raft/vote.db": "", "catalog/raft/vote.db": "",
	} {
		if got := kindOf(1, path); got != want {
			t.Errorf("%s, for shard 1: got %q, want %q", path, got, want)
		}
	}
}

func TestAnOutageSparesOnlyGroupsWithAMajority(t *testing.T) {
	a, b, c, d := &lab.Node{}, &lab.Node{}, &lab.Node{}, &lab.Node{}
	voters := map[lab.Group][]*lab.Node{0: {a, b, c}, 1: {b, c, d}, 2: {a, b, c, d}}
	if got := keepMajority([]lab.Group{0, 1, 2}, voters, []*lab.Node{a, b}); !slices.Equal(got, []lab.Group{1}) {
		t.Errorf("got %v", got)
	}
}

func TestAMixedPlanFitsTheShards(t *testing.T) {
	mixed, _ := ParsePlan("mixed")
	for shards, want := range map[int]bool{1: false, 3: true} {
		if plan, err := mixed.For(shards); err != nil || slices.Contains(plan.Names(), "move-kill") != want {
			t.Errorf("with %d shards: got %v, %v", shards, plan.Names(), err)
		}
	}
}

func TestBoltExtentsFindOnlyLiveValues(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log.db")
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true})
	if err != nil {
		t.Fatal(err)
	}
	var want []string
	for _, generation := range []string{"stale", "live"} {
		want = nil
		err := db.Update(func(tx *bbolt.Tx) error {
			// The first bucket is inline, and the second has branches.
			for b, count := range []int{1, 2000} {
				bucket, err := tx.CreateBucketIfNotExists([]byte{byte(b)})
				for i := 0; i < count && err == nil; i++ {
					want = append(want, fmt.Sprintf("%s %d %d", generation, b, i))
					err = bucket.Put(fmt.Appendf(nil, "%05d", i), []byte(want[len(want)-1]))
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := db.Close(); err != nil {
		t.Fatal(err)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	_, values := boltExtents(content)
	for _, value := range values {
		got = append(got, string(content[value.from:value.to]))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %d values, want %d; the first are %q", len(got), len(want), got[:min(3, len(got))])
	}
	for cut := 0; cut < len(content); cut += 1021 {
		boltExtents(content[:cut])
	}
}
