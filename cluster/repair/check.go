package repair

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/cluster/internal/layout"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/disk/datadir"
)

// startCheckBytes is how much of its state a node reads back before it starts. The
// scrub does the rest.
const startCheckBytes = 256 << 20

// CheckSome reads back the smallest files of the last checkpoint of a node that is not open.
func CheckSome(dir *datadir.Dir) error { return check(dir, smallestFirst) }

// CheckAll reads back all of them.
func CheckAll(dir *datadir.Dir) error { return check(dir, everyFile) }

// selection picks the files that are worth the time to read back.
type selection func([]snapshot.File) []snapshot.File

func everyFile(files []snapshot.File) []snapshot.File { return files }

func smallestFirst(files []snapshot.File) []snapshot.File {
	slices.SortStableFunc(files, func(a, b snapshot.File) int { return cmp.Compare(a.Length, b.Length) })
	var total int64
	for i, file := range files {
		if total += file.Length; total > startCheckBytes {
			return files[:i]
		}
	}
	return files
}

// sameNames picks files by name, since a file may have grown in a later checkpoint.
func sameNames(suspects []snapshot.File) selection {
	return func(files []snapshot.File) []snapshot.File {
		return slices.DeleteFunc(files, func(file snapshot.File) bool {
			return !slices.ContainsFunc(suspects, func(suspect snapshot.File) bool { return suspect.SameName(file) })
		})
	}
}

func check(dir *datadir.Dir, pick selection) error {
	newest, err := raftstore.ReadSnapshot(layout.RaftPath(dir))
	if err != nil {
		return err
	}
	files, err := snapshot.Files(newest.Manifest)
	if err != nil {
		return err
	}
	folder := layout.State(dir)
	// A crash may have stopped an install before it moved its files into place.
	return findDamage(pick(files), func(file snapshot.File) error {
		if folder.IsStaged(file) {
			return nil
		}
		return folder.Check(file)
	})
}

// findDamage returns a DamageError, nil, or the error that kept it from looking.
func findDamage(files []snapshot.File, checkFile func(snapshot.File) error) error {
	var found DamageError
	for _, file := range files {
		if err := checkFile(file); disk.IsDamage(err) {
			found.files, found.cause = append(found.files, file), cmp.Or(found.cause, err)
		} else if err != nil {
			return err
		}
	}
	if found.cause == nil {
		return nil
	}
	return &found
}
