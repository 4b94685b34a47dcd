package datadir_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// splitFolder makes a closed folder with shards 0 and 2 and the catalog, each with a file of history.
func splitFolder(t *testing.T) (path string) {
	path, clusterID := t.TempDir(), datadir.NewID()
	first := open(t, path, datadir.Options{Name: "a"})
	for _, shard := range []uint32{shardid.Catalog, 2} {
		_, err := first.CreateGroup(shard, "")
		must(t, err)
	}
	for _, group := range first.Groups() {
		must(t, group.Bind(clusterID, 1))
		must(t, os.WriteFile(filepath.Join(group.ShardPath(), "history"), nil, 0o600))
	}
	must(t, first.Close())
	return path
}

func shardsOf(dir *datadir.Dir) (shards []uint32) {
	for _, group := range dir.Groups() {
		shards = append(shards, group.Shard())
	}
	return shards
}

func version(t *testing.T, path string) string {
	text, err := os.ReadFile(filepath.Join(path, "identity"))
	must(t, err)
	line, _, _ := strings.Cut(string(text), "\n")
	return line
}

func TestTheCatalogIsTheRootOnceItHasACluster(t *testing.T) {
	path, clusterID := t.TempDir(), datadir.NewID()
	first := open(t, path, datadir.Options{Name: "a"})
	must(t, first.Bind(clusterID, 1))
	_, err := first.CreateGroup(shardid.Catalog, first.NodeID())
	must(t, err)
	must(t, first.Close())

	first = open(t, path, datadir.Options{})
	if first.Shard() != 0 || first.Split() || first.HadCatalog() || version(t, path) != "ferry-data 1" {
		t.Fatalf("the root is %d, and the folder has %s", first.Shard(), version(t, path))
	}
	if first.Group(shardid.Catalog).Bind(datadir.NewID(), 1) == nil {
		t.Fatal("one folder is in two clusters")
	}
	must(t, first.Group(shardid.Catalog).Bind(clusterID, 1))
	must(t, first.Close())

	root := open(t, path, datadir.Options{})
	if root.Shard() != shardid.Catalog || root.NodeID() != first.NodeID() || root.Name() != "a" || !root.Group(0).HadCatalog() || version(t, path) != "ferry-data 2" {
		t.Fatalf("the root is %d, and the folder has %s", root.Shard(), version(t, path))
	}
}

func TestNoCrashLeavesADeletedReplicaItsID(t *testing.T) {
	for shard, stem := range map[uint32]string{0: "identity", 2: "shard-2.identity"} {
		scratch := splitFolder(t)
		deleting := open(t, scratch, datadir.Options{})
		gone := deleting.Group(0)
		must(t, gone.Delete())
		if gone.NotePeers([]datadir.Peer{{ID: "late", Name: "late"}}) == nil {
			t.Fatal("a deleted replica wrote its identity")
		}
		deleted, err := os.ReadFile(filepath.Join(scratch, "identity"))
		must(t, err)

		// A crash comes after one identity file, or both.
		for written := 1; written <= 2; written++ {
			path := splitFolder(t)
			for _, name := range []string{stem, stem + ".copy"}[:written] {
				must(t, os.WriteFile(filepath.Join(path, name), deleted, 0o600))
			}
			root := open(t, path, datadir.Options{})
			if _, err := os.Stat(filepath.Join(path, "shard-"+shardid.Label(shard))); err == nil || root.Group(shard) != nil || len(root.Lost()) > 0 || version(t, path) != "ferry-data 2" {
				t.Fatalf("shard %d is still there: %v", shard, slices.Sorted(maps.Keys(contents(t, path))))
			}
			again, err := root.CreateGroup(shard, "")
			must(t, err)
			if id, _ := again.Cluster(); id != "" || len(contents(t, again.ShardPath())) > 1 {
				t.Fatalf("a new shard %d is in cluster %q, with %v", shard, id, contents(t, again.ShardPath()))
			}
		}
	}
}

func TestEachGroupGivesUpOnlyItsOwnHistory(t *testing.T) {
	root := open(t, splitFolder(t), datadir.Options{})
	for _, group := range root.Groups() {
		_, err := group.Successor()
		must(t, err)
	}
	damaged, err := root.Group(0).Succeed(1, nil)
	must(t, err)
	aside, err := root.Group(2).Succeed(2, nil)
	must(t, err)
	_, err = root.Succeed(1, nil)
	must(t, err)
	must(t, root.Rejoined())
	_, err = os.Stat(filepath.Join(damaged, "shard-0", "history"))
	must(t, err)
	if kept := open(t, aside, datadir.Options{}); !kept.IsSetAside() || kept.Shard() != 2 || root.CountSetAside() != 1 {
		t.Fatalf("%s is shard %d, and %d are set aside", aside, kept.Shard(), root.CountSetAside())
	}
}

// expectHistory wants a data folder that has just one of splitFolder's shards.
func expectHistory(t *testing.T, path string, shard uint32) {
	t.Helper()
	dir := open(t, path, datadir.Options{})
	_, err := os.Stat(filepath.Join(dir.ShardPath(), "history"))
	if id, _ := dir.Cluster(); err != nil || id == "" || !slices.Equal(shardsOf(dir), []uint32{shard}) || len(dir.Lost()) > 0 {
		t.Fatalf("the folder has %v: %v", slices.Sorted(maps.Keys(contents(t, path))), err)
	}
	must(t, dir.Close())
}

func TestARetiredReplicaIsKeptOnlyForAReason(t *testing.T) {
	for _, test := range []struct{ diverged, keepFor string }{{}, {diverged: "it differs"}, {keepFor: "it was overruled"}} {
		root := open(t, splitFolder(t), datadir.Options{})
		if test.diverged != "" {
			must(t, root.Group(2).MarkDiverged(test.diverged))
		}
		aside, err := root.Group(2).Retire(test.keepFor)
		must(t, err)
		if kept := test.diverged+test.keepFor != ""; root.Group(2) != nil || kept != (root.CountSetAside() == 1) {
			t.Fatalf("with %+v the folder has %v, and %d set aside", test, shardsOf(root), root.CountSetAside())
		} else if kept {
			expectHistory(t, aside, 2)
		}
	}
}

func TestBecomingShardZeroResumes(t *testing.T) {
	// A folder in the way fails one of the renames, which stands for a crash before it.
	for _, obstacle := range []string{"shard-0", "identity"} {
		whole, path := splitFolder(t), t.TempDir()
		for _, name := range []string{"shard-2", "shard-2.identity", "shard-2.identity.copy"} {
			must(t, os.Rename(filepath.Join(whole, name), filepath.Join(path, name)))
		}
		dir := open(t, path, datadir.Options{})
		must(t, os.MkdirAll(filepath.Join(path, obstacle, "full"), 0o700))
		if dir.BecomeShardZero() == nil {
			t.Fatalf("%s was overwritten", obstacle)
		}
		must(t, dir.Close())
		must(t, os.RemoveAll(filepath.Join(path, obstacle)))
		expectHistory(t, path, 0)
	}
}

func TestALostIdentityCostsOnlyItsShard(t *testing.T) {
	path := splitFolder(t)
	spoil := func(stem string) {
		must(t, os.WriteFile(filepath.Join(path, stem), []byte("ferry-data 2\nnode"), 0o600))
		must(t, os.Remove(filepath.Join(path, stem+".copy")))
	}
	spoil("shard-2.identity")
	examined, damaged, err := datadir.Examine(path)
	must(t, err)
	must(t, examined.Close())
	if len(damaged) != 1 || damaged[filepath.Join(path, "shard-2.identity")] == nil || len(examined.Groups()) != 3 {
		t.Fatalf("found %v in %v", damaged, shardsOf(examined))
	}

	root := open(t, path, datadir.Options{})
	if _, err := root.CreateGroup(2, ""); err == nil || !slices.Equal(shardsOf(root), []uint32{0, shardid.Catalog}) {
		t.Fatalf("the folder has %v, and a new replica could overwrite shard 2", shardsOf(root))
	}
	aside, err := root.SetAsideLost(2)
	must(t, err)
	expectHistory(t, aside, 2)
	_, err = root.CreateGroup(2, "")
	must(t, err)
	must(t, root.Close())

	spoil("catalog.identity")
	if _, err := datadir.Open(path, datadir.Options{}); fault.CodeOf(err) != apipb.Code_DAMAGED || !strings.Contains(err.Error(), "catalog.identity") {
		t.Fatalf("got %v", err)
	}
}
