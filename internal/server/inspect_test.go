package server_test

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/server"
)

// inspect fails the test if the folder changes, even in a time.
func inspect(t *testing.T, dir string) server.Inspected {
	t.Helper()
	state := func() map[string]string {
		files := filesOf(t, dir)
		check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			files[path] += fmt.Sprint(info.Mode(), info.ModTime())
			return err
		}))
		return files
	}
	before := state()
	found, err := server.Inspect(t.Context(), dir, func(int64, int64) {})
	if err != nil || !maps.Equal(before, state()) {
		t.Fatalf("the inspection gave %v, or changed the folder", err)
	}
	return found
}

func TestLongInspectNamesEachDamagedFile(t *testing.T) {
	c, sent := filled(t, 3)
	n := c.Follower()
	if _, err := server.Inspect(t.Context(), n.Dir, nil); err == nil || !strings.Contains(err.Error(), "locked") {
		t.Fatalf("a running node gave %v", err)
	}
	check(t, n.Running.Cluster().Checkpoint(c.Context()))
	c.Leader().Send("t", nodetest.Messages("tail", 1)...)
	c.Verify()
	n.Crash()
	found := inspect(t, n.Dir)
	if len(found.Findings) > 0 || found.Name != n.Name || len(found.Peers) != 2 || found.LastIndex <= found.CheckpointIndex || found.Summary.Messages != uint64(len(sent)) {
		t.Fatalf("after a crash: %+v, %+v", found, found.Summary)
	}

	intact := filesOf(t, n.Dir)
	const vote, mark, snapshot = "shard-0/raft/vote.db", "shard-0/raft/log.mark", "shard-0/raft/snapshot"
	for _, test := range []struct {
		remedy   string
		patterns []string
	}{
		{"other identity file", []string{"identity"}},
		{"other identity file", []string{"identity.copy"}},
		{"join it again", []string{"identity", "identity.copy", indexFiles}},
		{"repairs itself", []string{segmentFiles, tableFiles, indexFiles}},
		{"new identity", []string{logFile}},
		{"new identity", []string{mark}},
		{"new identity", []string{snapshot}},
		{"new identity", []string{logFile, mark, snapshot, vote}},
		{"Start the node", []string{vote, segmentFiles}},
	} {
		for _, truncate := range []bool{false, true} {
			for _, pattern := range test.patterns {
				spoil(t, n, pattern, truncate)
			}
			findings := inspect(t, n.Dir).Findings
			for i, finding := range findings {
				// The log is named as a whole.
				pattern := strings.Replace(test.patterns[min(i, len(test.patterns)-1)], logFile, filepath.Dir(logFile), 1)
				if named, _ := filepath.Match(pattern, finding.File); !named || !strings.Contains(finding.Remedy, test.remedy) {
					t.Errorf("with damage in %v, finding %d is %+v", test.patterns, i, finding)
				}
			}
			if len(findings) != len(test.patterns) {
				t.Errorf("with damage in %v, found %+v", test.patterns, findings)
			}
			for path, content := range intact {
				check(t, os.WriteFile(path, []byte(content), 0o600))
			}
		}
	}
}

func TestInspectTellsALoneNodeToRestore(t *testing.T) {
	c, _ := filled(t, 1)
	n := c.Leader()
	n.Stop()
	index, _ := filepath.Glob(filepath.Join(n.Dir, indexFiles))
	length, sum, err := disk.ChecksumFile(index[0])
	check(t, err)
	staging := filepath.Join(n.Dir, "shard-0/state/staging")
	staged := filepath.Join(staging, fmt.Sprintf("%s_%d_%08x", filepath.Base(index[0]), length, sum))
	check(t, os.Mkdir(staging, 0o700))
	check(t, os.Rename(index[0], staged))
	if findings := inspect(t, n.Dir).Findings; len(findings) > 0 {
		t.Fatalf("with a file that an install has yet to move, found %+v", findings)
	}
	check(t, os.Truncate(staged, 1))
	if findings := inspect(t, n.Dir).Findings; len(findings) != 1 || findings[0].Problem != "it is missing" || !strings.Contains(findings[0].Remedy, "restore a backup") {
		t.Fatalf("found %+v", findings)
	}
}
