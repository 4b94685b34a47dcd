package disk

import (
	"errors"
	"os"
	"path/filepath"
)

// manyWrites is the count from which one syncfs is faster than an fsync for each file.
const manyWrites = 64

// Write is some bytes for a file, which is made if need be.
type Write struct {
	Name   string
	Offset int64
	Data   []byte
}

// WriteAllDurable writes into files of one folder, and syncs them and the folder.
func (r *Reserve) WriteAllDurable(dir string, writes []Write) error {
	if len(writes) >= manyWrites {
		return r.writeTogether(dir, writes)
	}
	for _, write := range writes {
		if err := r.writeDurable(filepath.Join(dir, write.Name), 0, write.Offset, write.Data); err != nil {
			return err
		}
	}
	return SyncDir(dir)
}

func (r *Reserve) writeTogether(dir string, writes []Write) error {
	for _, write := range writes {
		path := filepath.Join(dir, write.Name)
		err := r.WithRoom(func() error {
			file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, FileMode)
			if err != nil {
				return err
			}
			_, err = file.WriteAt(write.Data, write.Offset)
			return errors.Join(err, file.Close())
		})
		if err != nil {
			return err
		}
	}
	if err := flushVolume(dir); err != nil {
		return err
	}
	// Only these fsyncs guarantee durability, since syncfs hides failures on older kernels. They
	// now find little left to do.
	for _, write := range writes {
		if err := SyncFile(filepath.Join(dir, write.Name)); err != nil {
			return err
		}
	}
	return SyncDir(dir)
}
