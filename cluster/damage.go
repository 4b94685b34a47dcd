package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/fsm"
	store "github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// startCheckBytes is how much of its state a node reads back before it starts. The
// scrub does the rest.
const startCheckBytes = 256 << 20

// damageError lists damaged files of the state. Raft's own files are not among
// them, so the node has forgotten no vote and no entry.
type damageError struct {
	files []fsm.File
	cause error
}

func (e *damageError) Error() string {
	if len(e.files) > 1 {
		return fmt.Sprintf("%v (and %d more files)", e.cause, len(e.files)-1)
	}
	return e.cause.Error()
}

func (e *damageError) Unwrap() error { return e.cause }

// NeedsRepair reports whether an error from Open is one that Repair deals with.
func NeedsRepair(err error) bool {
	_, superseded := errors.AsType[*supersededError](err)
	return superseded || HasDiverged(err) || store.IsDamage(err) || fault.CodeOf(err) == apipb.Code_DAMAGED
}

// selection picks the files that are worth the time to read back.
type selection func([]fsm.File) []fsm.File

func everyFile(files []fsm.File) []fsm.File { return files }

func smallestFirst(files []fsm.File) []fsm.File {
	slices.SortStableFunc(files, func(a, b fsm.File) int { return cmp.Compare(a.Length, b.Length) })
	var total int64
	for i, file := range files {
		if total += file.Length; total > startCheckBytes {
			return files[:i]
		}
	}
	return files
}

// sameNames picks files by name, since a later checkpoint may have more of one.
func sameNames(suspects []fsm.File) selection {
	return func(files []fsm.File) []fsm.File {
		return slices.DeleteFunc(files, func(file fsm.File) bool {
			return !slices.ContainsFunc(suspects, func(suspect fsm.File) bool { return suspect.SameName(file) })
		})
	}
}

// examine reads back files of the last checkpoint of a node that is not open.
func examine(dir *datadir.Dir, pick selection) error {
	snapshot, err := raftstore.ReadSnapshot(raftPath(dir))
	if err != nil {
		return err
	}
	files, err := fsm.Files(snapshot.Manifest)
	if err != nil {
		return err
	}
	folder := stateFolder(dir)
	// A crash may have stopped an install before it moved its files into place.
	return findDamage(pick(files), func(file fsm.File) error {
		if folder.IsStaged(file) {
			return nil
		}
		return folder.Check(file)
	})
}

// findDamage returns a damageError, nil, or what kept it from looking.
func findDamage(files []fsm.File, check func(fsm.File) error) error {
	var found damageError
	for _, file := range files {
		if err := check(file); store.IsDamage(err) {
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
