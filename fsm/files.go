package fsm

import (
	"io"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Retain deletes the files that neither these manifests nor the state need.
func (f *FSM) Retain(manifests ...[]byte) error {
	f.files.Lock()
	defer f.files.Unlock()
	var keep []*statepb.Manifest
	for _, encoded := range manifests {
		manifest, err := snapshot.DecodeManifest(encoded)
		if err != nil {
			return err
		}
		keep = append(keep, manifest)
	}
	f.guard.Lock()
	stopped, hashed := f.guard.Err() != nil, f.hashes.Reading()
	f.guard.Unlock()
	if stopped {
		return nil
	}
	return f.files.Retain(f.state.Log(), append(keep, hashed...))
}

// Lacks prepares to install a snapshot, and lists the files to fetch.
func (f *FSM) Lacks(manifest []byte) ([]snapshot.File, error) { return f.files.Lacks(manifest) }

// Stage takes the rest of a file that Lacks listed. A transfer that fails can be resumed.
func (f *FSM) Stage(file snapshot.File, rest io.Reader) error { return f.files.Stage(file, rest) }

// OpenFile reads a file of one of this node's retained snapshots, from an offset on.
func (f *FSM) OpenFile(manifest []byte, name string, offset int64) (io.ReadCloser, error) {
	return f.folder.OpenAt(manifest, name, offset)
}

// Segments lists the commit log's files as they are now, with what no checkpoint holds yet.
func (f *FSM) Segments() (files []snapshot.File) {
	for _, extent := range f.state.Log().Extents() {
		files = append(files, snapshot.SegmentFile(extent))
	}
	return files
}

// CheckKV reads back what the KV store has written since it was loaded.
func (f *FSM) CheckKV() error { return f.state.KV.Check() }

// segmentAt names the file that holds a position, as a manifest would, or returns "".
func segmentAt(log *commitlog.Log, position uint64) string {
	for _, extent := range log.Extents() {
		if extent.Start <= position && position < extent.End {
			return snapshot.SegmentFile(extent).Name
		}
	}
	return ""
}
