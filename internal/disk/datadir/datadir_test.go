package datadir_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string, options datadir.Options) *datadir.Dir {
	t.Helper()
	dir, err := datadir.Open(path, options)
	must(t, err)
	t.Cleanup(func() { must(t, dir.Close()) })
	return dir
}

func contents(t *testing.T, root string) map[string]string {
	t.Helper()
	found := map[string]string{}
	must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !entry.IsDir() {
			data, err = os.ReadFile(path)
		}
		found[path] = string(data)
		return err
	}))
	return found
}

func TestFolderRemembersItsNode(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "nested")
	first := open(t, path, datadir.Options{DefaultName: "host-8082", RaftLog: "bolt"})
	if id, _ := first.Cluster(); id != "" || !datadir.IsID(first.NodeID()) {
		t.Fatalf("a new folder has cluster %q and node %q", id, first.NodeID())
	}
	clusterID := datadir.NewID()
	must(t, first.Bind(clusterID, 7))
	if first.Bind(datadir.NewID(), 1) == nil {
		t.Fatal("the node moved to another cluster")
	}
	must(t, first.Close())

	again := open(t, path, datadir.Options{DefaultName: "another-host"})
	id, epoch := again.Cluster()
	if again.NodeID() != first.NodeID() || again.Name() != "host-8082" || id != clusterID || epoch != 7 || again.RaftLog() != "bolt" {
		t.Fatalf("reopened as node %s named %s, in cluster %s at epoch %d", again.NodeID(), again.Name(), id, epoch)
	}
	_, err := os.Stat(again.ShardPath())
	must(t, err)
	if free, err := again.DiskFree(); free == 0 || err != nil {
		t.Fatalf("%d bytes free, error %v", free, err)
	}
	must(t, again.Close())

	must(t, os.RemoveAll(path))
	if open(t, path, datadir.Options{Name: "host-8082"}).NodeID() == first.NodeID() {
		t.Fatal("a wiped folder kept its node id")
	}
}

func TestNearlyEmptyFolderIsTaken(t *testing.T) {
	path := t.TempDir()
	must(t, os.Mkdir(filepath.Join(path, "lost+found"), 0o700))
	must(t, os.WriteFile(filepath.Join(path, "identity.tmp"), []byte("ferry-da"), 0o600))
	if name := open(t, path, datadir.Options{Name: "a", DefaultName: "b"}).Name(); name != "a" {
		t.Fatalf("named %q", name)
	}
}

func TestRefusedFolderIsUntouched(t *testing.T) {
	used := func(t *testing.T, path string) { must(t, open(t, path, datadir.Options{Name: "a"}).Close()) }
	holding := func(name string) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			must(t, os.MkdirAll(filepath.Dir(filepath.Join(path, name)), 0o700))
			must(t, os.WriteFile(filepath.Join(path, name), []byte("mine"), 0o600))
		}
	}
	edited := func(from, to string) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			used(t, path)
			text, err := os.ReadFile(filepath.Join(path, "identity"))
			must(t, err)
			for _, name := range []string{"identity", "identity.copy"} {
				must(t, os.WriteFile(filepath.Join(path, name), bytes.Replace(text, []byte(from), []byte(to), 1), 0o600))
			}
		}
	}
	// The copy is left as it was, which is what a crash during an upgrade would do.
	upgraded := func(t *testing.T, path string) {
		used(t, path)
		text := []byte("ferry-data 3\n")
		must(t, os.WriteFile(filepath.Join(path, "identity"), fmt.Appendf(text, "crc32c %08x\n", disk.Checksum(0, text)), 0o600))
	}
	named, missing := datadir.Options{Name: "a"}, func(*testing.T, string) {}
	for name, test := range map[string]struct {
		prepare func(*testing.T, string)
		options datadir.Options
		code    apipb.Code
		says    string
	}{
		"locked":           {func(t *testing.T, path string) { open(t, path, named) }, named, apipb.Code_FAILED_PRECONDITION, "locked"},
		"foreign":          {holding("notes.txt"), named, apipb.Code_FAILED_PRECONDITION, "notes.txt"},
		"foreign identity": {holding("identity"), named, apipb.Code_FAILED_PRECONDITION, "not Ferry's"},
		"a file":           {holding("."), named, apipb.Code_FAILED_PRECONDITION, "is a file"},
		"lost identity":    {holding("shard-0/x"), named, apipb.Code_DAMAGED, "lost its identity"},
		"newer":            {upgraded, named, apipb.Code_UNSUPPORTED, "version 3"},
		"edited":           {edited("epoch 0", "epoch 1"), named, apipb.Code_DAMAGED, "checksum"},
		"another name":     {used, datadir.Options{Name: "b"}, apipb.Code_FAILED_PRECONDITION, `node "a", not "b"`},
		"bad name":         {missing, datadir.Options{Name: "a\nb"}, apipb.Code_BAD_REQUEST, "not legal"},
		"long name":        {missing, datadir.Options{Name: strings.Repeat("a", 128)}, apipb.Code_BAD_REQUEST, "127"},
		"no name":          {missing, datadir.Options{}, apipb.Code_BAD_REQUEST, "--name"},
		"another log":      {used, datadir.Options{RaftLog: "bolt"}, apipb.Code_FAILED_PRECONDITION, "in segments, not bolt"},
		"unknown log":      {missing, datadir.Options{Name: "a", RaftLog: "tape"}, apipb.Code_UNSUPPORTED, "tape"},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			path := filepath.Join(root, "data")
			test.prepare(t, path)
			before := contents(t, root)
			_, err := datadir.Open(path, test.options)
			if fault.CodeOf(err) != test.code || !strings.Contains(err.Error(), test.says) {
				t.Fatalf("got %v (%v), want %v saying %q", fault.CodeOf(err), err, test.code, test.says)
			}
			if !maps.Equal(before, contents(t, root)) {
				t.Fatal("the folder changed")
			}
		})
	}
}

func TestEitherIdentityFileMendsTheOther(t *testing.T) {
	path := t.TempDir()
	dir := open(t, path, datadir.Options{Name: "a"})
	id, peers := dir.NodeID(), []datadir.Peer{{ID: datadir.NewID(), Name: "b", Address: "odd \"host\"\n:1"}}
	must(t, dir.NotePeers(peers))
	must(t, dir.Close())
	whole, err := os.ReadFile(filepath.Join(path, "identity"))
	must(t, err)
	for i := range whole {
		name := filepath.Join(path, []string{"identity", "identity.copy"}[i%2])
		spoiled := bytes.Clone(whole)
		if spoiled[i] ^= 1 << (i % 8); i%7 == 0 {
			spoiled = whole[:i]
		}
		must(t, os.WriteFile(name, spoiled, 0o600))
		dir := open(t, path, datadir.Options{})
		damaged, err := dir.Mend()
		mended, _ := os.ReadFile(name)
		if err != nil || !damaged || dir.NodeID() != id || !slices.Equal(dir.Peers(), peers) || !bytes.Equal(mended, whole) {
			t.Fatalf("byte %d of %s: damaged %t, %v, now %q", i, name, damaged, err, mended)
		}
		must(t, dir.Close())
	}
}
