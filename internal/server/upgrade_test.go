package server_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/placement"
)

var addFixtures = flag.String("add-fixtures", "", "write this version's data folders and backup to testdata/upgrade/`NAME`")

const (
	fixturesFolder = "testdata/upgrade"
	backupFixture  = "backup"
	// These are from feature level 3.
	splitFixture, splitBackupFixture = "split", "split-backup"
)

// fixtureKinds names the fixtures of each release: a data folder for each kind of Raft log,
// a backup, and the folder and the backup of a node that has a catalog and two shards.
var fixtureKinds = []string{datadir.SegmentLog, datadir.BoltLog, backupFixture, splitFixture, splitBackupFixture}

func isBackup(kind string) bool { return kind == backupFixture || kind == splitBackupFixture }
func isSplit(kind string) bool  { return kind == splitFixture || kind == splitBackupFixture }

// fixture is stored beside the data that it describes.
type fixture struct {
	// Left is when the node stopped. Tests set the clock by it, so today's date decides nothing.
	Left         time.Time
	FeatureLevel uint32
	Specimens    []*specimen
}

func fixturePaths(release, kind string) (data, description string) {
	base := filepath.Join(fixturesFolder, release, kind)
	if isBackup(kind) {
		return base + ".ferry.gz", base + ".json"
	}
	return base + ".tar.gz", base + ".json"
}

func TestTheDataOfEveryReleaseIsWhole(t *testing.T) {
	t.Parallel()
	releases, err := os.ReadDir(fixturesFolder)
	check(t, err)
	var newest uint32
	for _, release := range releases {
		for _, kind := range fixtureKinds {
			if isSplit(kind) && release.Name() == "level-2" {
				continue
			}
			dataPath, descriptionPath := fixturePaths(release.Name(), kind)
			var described fixture
			text, err := os.ReadFile(descriptionPath)
			check(t, errors.Join(err, json.Unmarshal(text, &described)))
			newest = max(newest, described.FeatureLevel)
			t.Run(release.Name()+"/"+kind, func(t *testing.T) {
				t.Parallel()
				checkFixture(t, kind, dataPath, described)
			})
		}
	}
	if newest != fsm.FeatureLevel {
		t.Errorf("the newest fixtures are of feature level %d, and this is %d; add some, as docs/backup.md says", newest, fsm.FeatureLevel)
	}
}

func checkFixture(t *testing.T, kind, path string, described fixture) {
	packed, err := os.ReadFile(path)
	check(t, err)
	data, err := gzip.NewReader(bytes.NewReader(packed))
	check(t, err)
	var c *nodetest.Cluster
	switch kind {
	case backupFixture, splitBackupFixture:
		c, _ = restore(t, data, described.Left.Add(1000*day), true)
	case splitFixture:
		c = nodetest.Serve(t, untar(t, data), described.Left)
	default:
		dir := untar(t, data)
		if found := inspect(t, dir); len(found.Findings) > 0 || found.RaftLog != kind {
			t.Fatalf("the inspection gave %+v", found)
		}
		c = nodetest.Serve(t, dir, described.Left)
	}
	if isSplit(kind) {
		if shards := c.Leader().Topic("wide").Shards; len(shards) != 2 {
			t.Fatalf("a topic of two shards has %v", shards)
		}
	}
	// A node of this version must be able to copy it, too.
	c.Join()
	if c.Leader().Running.Cluster().FSM().Sharding() != nil {
		c.Eventually(func() error {
			for _, shard := range c.Shards() {
				if len(shard.Replicas) < len(c.Nodes) || !placement.Whole(shard) {
					return fmt.Errorf("the new node has yet to copy %v", shard)
				}
			}
			return nil
		})
	}
	checkSpecimens(t, c, described.Specimens...)
}

func TestAddFixtures(t *testing.T) {
	if *addFixtures == "" {
		t.Skip("-add-fixtures names no release")
	}
	// It fails if the release has some. They are never made again.
	check(t, os.MkdirAll(fixturesFolder, 0o755))
	check(t, os.Mkdir(filepath.Join(fixturesFolder, *addFixtures), 0o755))
	for _, kind := range fixtureKinds {
		data, described := makeFixture(t, kind)
		var packed bytes.Buffer
		packer, err := gzip.NewWriterLevel(&packed, gzip.BestCompression)
		check(t, err)
		_, err = packer.Write(data)
		check(t, errors.Join(err, packer.Close()))
		text, err := json.MarshalIndent(described, "", "  ")
		check(t, err)
		dataPath, descriptionPath := fixturePaths(*addFixtures, kind)
		check(t, errors.Join(os.WriteFile(dataPath, packed.Bytes(), 0o644), os.WriteFile(descriptionPath, append(text, '\n'), 0o644)))
	}
}

// makeFixture leaves one specimen in a checkpoint, partly in a compacted segment. In a
// data folder, a second is only in the Raft log.
func makeFixture(t *testing.T, kind string) ([]byte, fixture) {
	options := datadir.Options{Name: "n1"}
	if !isBackup(kind) && !isSplit(kind) {
		options.RaftLog = kind
	}
	dir, err := datadir.Open(t.TempDir(), options)
	check(t, err)
	check(t, dir.Close())
	// Long ago, so that a test which went by the true date would fail at once.
	made := time.Date(2010, 1, 1, 0, 0, 0, 0, time.UTC)
	c := nodetest.Serve(t, dir.Path(), made, func(_ string, tuning *cluster.Tuning) { tuning.SegmentBytes = 16 << 10 })
	n := c.Nodes[0]
	_, err = n.Admin().InitCluster(c.Context(), &apipb.Empty{})
	check(t, err)
	described := fixture{FeatureLevel: fsm.FeatureLevel, Specimens: []*specimen{makeSpecimen(t, c, "saved")}}
	n.Send("deleted", padded("dead", 40)...)
	_, err = n.Admin().DeleteTopic(c.Context(), &apipb.Name{Name: "deleted"})
	check(t, err)
	c.Eventually(func() error {
		if _, wantsCheckpoint, _ := n.Running.Cluster().FSM().Compact(); wantsCheckpoint || n.Metric("ferry_compactions_total") == 0 {
			return errors.Join(errors.New("compaction has not finished"), n.Running.Cluster().Checkpoint(c.Context()))
		}
		return nil
	})
	n.Send("filler", nodetest.Messages("m", 1)...)
	if isSplit(kind) {
		c.Grow(1, 2)
		_, err = n.Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: "wide", Shards: 2})
		check(t, errors.Join(err, n.Replica(0).Checkpoint(c.Context()), n.Replica(1).Checkpoint(c.Context()), n.Running.Cluster().Checkpoint(c.Context())))
		described.Specimens = append(described.Specimens, makeSpecimen(t, c, "logged"))
	}
	if isBackup(kind) {
		data := backUp(t, n)
		described.Left = c.Now().UTC()
		return data, described
	} else if isSplit(kind) {
		n.Crash()
		described.Left = c.Now().UTC()
		return tarOf(t, n.Dir), described
	}
	check(t, n.Running.Cluster().Checkpoint(c.Context()))
	saved := n.Running.Cluster().FSM().Applied()
	described.Specimens = append(described.Specimens, makeSpecimen(t, c, "logged"))
	n.Crash()
	described.Left = c.Now().UTC()
	if found := inspect(t, n.Dir); found.CheckpointIndex > saved {
		t.Fatalf("a checkpoint has taken in the log's tail: %+v", found)
	}
	return tarOf(t, n.Dir), described
}

// tarOf keeps nothing of the machine: no owner, time or path.
func tarOf(t *testing.T, dir string) []byte {
	var data bytes.Buffer
	out := tar.NewWriter(&data)
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return errors.Join(err, out.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o700}))
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		if strings.Contains(string(content), dir) {
			return fmt.Errorf("%s holds a path of this machine", name)
		}
		err = errors.Join(err, out.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(content))}))
		_, writeErr := out.Write(content)
		return errors.Join(err, writeErr)
	}))
	check(t, out.Close())
	return data.Bytes()
}

func untar(t *testing.T, data io.Reader) string {
	dir, in := t.TempDir(), tar.NewReader(data)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return dir
		}
		check(t, err)
		if path := filepath.Join(dir, header.Name); header.Typeflag == tar.TypeDir {
			check(t, os.MkdirAll(path, 0o700))
		} else {
			content, err := io.ReadAll(in)
			check(t, errors.Join(err, os.WriteFile(path, content, 0o600)))
		}
	}
}
