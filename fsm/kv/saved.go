package kv

import (
	"fmt"
	"io"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// ReadSaved opens, where it lies, a folder that Save wrote. No file is made or
// changed, so the store must never be committed or saved.
func ReadSaved(dir string) (*Store, error) {
	k := New(Config{Dir: dir, Reserve: nil})
	db, err := pebble.Open(dir, &pebble.Options{
		ReadOnly: true, ErrorIfNotExists: true, DisableTableStats: true, Logger: pebbleLogger{k.logger}, FS: unlockedFS{vfs.Default},
		// The read fails too, and Pebble's own answer is to end the process.
		EventListener: &pebble.EventListener{DataCorruption: func(pebble.DataCorruptionInfo) {}},
	})
	if err != nil {
		return nil, fmt.Errorf("open the keyed store: %w", translate(err))
	}
	k.db, k.batch, k.background, k.err = db, db.NewIndexedBatch(), newBackground(k.logger), nil
	return k, nil
}

// unlockedFS keeps Pebble from making a lock file, which it does even to read.
type unlockedFS struct{ vfs.FS }

func (unlockedFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }
