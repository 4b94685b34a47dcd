package kv

import (
	"errors"
	"maps"
	"path/filepath"
	"sync"

	"github.com/ferrymq/ferry/internal/disk"
)

// checksums has the length and checksum of what Pebble wrote to each file of its working
// folder. A checksum computed later, from the file, would cover damage done in between, and a
// snapshot would then carry that damage to other nodes.
type checksums struct {
	dir   string
	mu    sync.Mutex
	files map[string]written
}

type written struct {
	length int64
	sum    uint32
}

func newChecksums(dir string) *checksums {
	return &checksums{dir: filepath.Clean(dir), files: make(map[string]written)}
}

func (l *checksums) set(path string, content written) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if filepath.Dir(path) == l.dir {
		l.files[path] = content
	}
}

func (l *checksums) get(path string) (content written, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	content, found = l.files[path]
	return content, found
}

func (l *checksums) forget(path string) (content written, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	content, found = l.files[path]
	delete(l.files, path)
	return content, found
}

func (l *checksums) clear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.files)
}

// check reads back the files that wanted picks. Pebble may go on meanwhile.
func (l *checksums) check(wanted func(path string) bool) (err error) {
	l.mu.Lock()
	files := maps.Clone(l.files)
	l.mu.Unlock()
	for path, content := range files {
		if !wanted(path) {
			continue
		}
		if damage := disk.CheckPrefix(path, content.length, content.sum); damage != nil {
			if _, used := l.get(path); used {
				err = errors.Join(err, damage)
			}
		}
	}
	return err
}
