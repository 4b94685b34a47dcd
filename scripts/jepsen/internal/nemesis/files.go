//go:build linux

package nemesis

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

// filePos is the position of one byte in a file.
type filePos struct {
	path   string
	offset int64
}

func (s filePos) corrupt(random *rand.Rand, do corruption) (string, error) {
	file, err := os.OpenFile(s.path, os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	done, err := do(random, file, s.offset)
	return done, errors.Join(err, file.Close())
}

// replicaFiles are one group's files in a data folder.
type replicaFiles struct {
	folder string
	group  lab.Group
}

// kindOf groups a replica's files whose paths differ only by a number. It returns "" for a file that holds none
// of its data.
func kindOf(group lab.Group, relative string) string {
	if ending, found := strings.CutPrefix(relative, group.IdentityFile()); found {
		return "identity" + ending
	}
	inside, found := strings.CutPrefix(relative, group.Folder()+"/")
	if !found {
		return ""
	}
	relative = "replica/" + inside
	parts := strings.Split(relative, "/")
	if strings.HasPrefix(relative, raftLogs+"/") && filepath.Ext(relative) == ".seg" || relative == raftLogs+".db" {
		return raftLogs
	}
	name := parts[len(parts)-1]
	if ending := filepath.Ext(name); ending != "" && strings.ContainsAny(name, "0123456789") {
		name = "*" + ending
	}
	return strings.Join(append(parts[:min(len(parts)-1, 3)], strings.TrimRight(name, "-0123456789")), "/")
}

// byKind lists the files that are not empty, each kind in order.
func (r replicaFiles) byKind() (map[string][]string, error) {
	kinds := map[string][]string{}
	err := filepath.WalkDir(r.folder, func(path string, entry fs.DirEntry, err error) error {
		kind := kindOf(r.group, strings.TrimPrefix(path, r.folder+"/"))
		if kind == "" {
			return nil
		} else if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err == nil && info.Size() > 0 {
			kinds[kind] = append(kinds[kind], path)
		}
		return err
	})
	return kinds, err
}

const (
	raftLogs  = "replica/raft/log"
	snapshots = "replica/raft/snapshot"
	votes     = "replica/raft/vote.db"
	segments  = "replica/state/commitlog/*.seg"
	indexes   = "replica/state/index/*.idx"
)

// anyFile picks a kind of file first. Otherwise the many segments would get nearly every corruption, and the
// identity file none. The kinds that hold messages have triple weight.
func anyFile(random *rand.Rand, files replicaFiles) (filePos, error) {
	kinds, err := files.byKind()
	if err != nil {
		return filePos{}, err
	}
	choices := append(slices.Sorted(maps.Keys(kinds)), raftLogs, raftLogs)
	if files.group != lab.Catalog {
		choices = append(choices, segments, segments, indexes, indexes)
	}
	kind := pick(random, choices)
	if len(kinds[kind]) == 0 {
		return filePos{}, fmt.Errorf("%s has no %s of %s", files.folder, kind, files.group)
	}
	path := pick(random, kinds[kind])
	content, err := os.ReadFile(path)
	if err != nil {
		return filePos{}, err
	}
	// Files are preallocated, so their tail of zeros is not in use.
	used := []extent{{0, len(bytes.TrimRight(content, "\x00"))}}
	if pages, values := boltExtents(content); len(values) > 0 {
		used = pick(random, [][]extent{pages, values, values})
	}
	return pick(random, used).filePos(random, path)
}

// liveByte picks a byte that a cleanly stopped node certainly depends on: in the newest value of a bolt file,
// or near the start of the oldest file of another kind.
func liveByte(kind string) func(*rand.Rand, replicaFiles) (filePos, error) {
	return func(random *rand.Rand, files replicaFiles) (filePos, error) {
		kinds, err := files.byKind()
		if err != nil || len(kinds[kind]) == 0 {
			return filePos{}, errors.Join(err, fmt.Errorf("%s has no %s of %s", files.folder, kind, files.group))
		}
		path := kinds[kind][0]
		content, err := os.ReadFile(path)
		if err != nil {
			return filePos{}, err
		}
		if _, values := boltExtents(content); len(values) > 0 {
			return values[len(values)-1].filePos(random, path)
		}
		return extent{0, min(len(content), 512)}.filePos(random, path)
	}
}

// extent is a range of a file's bytes.
type extent struct{ from, to int }

func (e extent) filePos(random *rand.Rand, path string) (filePos, error) {
	if e.to <= e.from {
		return filePos{}, fmt.Errorf("%s has no bytes in use", path)
	}
	return filePos{path, int64(e.from + random.IntN(e.to-e.from))}, nil
}
