package raftstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
)

// bbolt's layout, in the machine's byte order. A page starts with a header, which
// a meta record or an array of elements follows. A bucket's value starts with the
// number of its root page, and if that is 0, its only page follows.
//
//	         0    8       10      12         16
//	page     | id | flags | count | overflow |
//	         0     4          8      16
//	branch   | key | key size | page |
//	         0       4     8          12           16
//	leaf     | flags | key | key size | value size |
//	         0       4         8           12      16     32         40      48            56
//	meta     | magic | version | page size | flags | root | freelist | pages | transaction | FNV-1a |
//
// A key is an offset from its element, and a leaf's value follows its key.
const (
	pageHeaderBytes   = 16
	elementBytes      = 16
	bucketHeaderBytes = 16
	metaSummedBytes   = 56
	branchPage        = 1
	leafPage          = 2
	metaPage          = 4
	bucketElement     = 1
	noFreelist        = ^uint64(0)
)

var native = binary.NativeEndian

// checkBolt walks a file that bbolt has yet to open. bbolt trusts its pages: on a
// bad one it panics on a goroutine of its own, where nothing can recover. And past
// a bad meta page it goes back one transaction silently, which could undo a vote.
func checkBolt(path string) (err error) {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	newest, err := readMeta(file, 0, 0)
	if err != nil {
		return err
	}
	pageBytes := uint64(native.Uint32(newest[8:]))
	other, err := readMeta(file, 1, pageBytes)
	if err != nil {
		return err
	}
	if native.Uint64(other[48:]) > native.Uint64(newest[48:]) {
		newest = other
	}
	pages := native.Uint64(newest[40:])
	if uint64(info.Size()) < pages*pageBytes {
		return fmt.Errorf("it has %d of its %d bytes", info.Size(), pages*pageBytes)
	}
	if native.Uint64(newest[32:]) != noFreelist {
		return errors.New("it has a list of free pages, which Ferry never writes")
	}
	walk := boltWalk{file: file, pageBytes: pageBytes, seen: make([]bool, pages)}
	return walk.tree(native.Uint64(newest[16:]), nil, nil, true)
}

// readMeta's record lies within one sector, so power loss cannot tear it.
func readMeta(file io.ReaderAt, id, pageBytes uint64) ([]byte, error) {
	page := make([]byte, pageHeaderBytes+metaSummedBytes+8)
	if _, err := file.ReadAt(page, int64(id*pageBytes)); err != nil {
		return nil, fmt.Errorf("meta page %d: %w", id, err)
	}
	meta, sum := page[pageHeaderBytes:], fnv.New64a()
	_, _ = sum.Write(meta[:metaSummedBytes]) // It never fails.
	if native.Uint64(page) != id || native.Uint16(page[8:]) != metaPage || sum.Sum64() != native.Uint64(meta[metaSummedBytes:]) {
		return nil, fmt.Errorf("meta page %d: %w", id, errChecksum)
	}
	return meta, nil
}

type boltWalk struct {
	file      io.ReaderAt
	pageBytes uint64
	seen      []bool
}

// tree checks the pages under one, whose keys must lie from low up to high. Only
// the top tree holds buckets.
func (w *boltWalk) tree(id uint64, low, high []byte, top bool) error {
	page, err := w.claim(id)
	if err == nil {
		err = w.elements(page, low, high, top)
	}
	if err != nil {
		return fmt.Errorf("page %d: %w", id, err)
	}
	return nil
}

func (w *boltWalk) claim(id uint64) ([]byte, error) {
	header := make([]byte, pageHeaderBytes)
	if id < 2 || id >= uint64(len(w.seen)) {
		return nil, errors.New("it is out of bounds")
	}
	if _, err := w.file.ReadAt(header, int64(id*w.pageBytes)); err != nil {
		return nil, err
	}
	end := id + 1 + uint64(native.Uint32(header[12:]))
	if native.Uint64(header) != id || end > uint64(len(w.seen)) {
		return nil, errors.New("it has a wrong header")
	}
	for part := id; part < end; part++ {
		if w.seen[part] {
			return nil, errors.New("it is used twice")
		}
		w.seen[part] = true
	}
	page := make([]byte, (end-id)*w.pageBytes)
	_, err := w.file.ReadAt(page, int64(id*w.pageBytes))
	return page, err
}

func (w *boltWalk) elements(page, low, high []byte, top bool) error {
	kind, count := native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	// bbolt packs keys and values right behind the elements.
	next := uint64(pageHeaderBytes + count*elementBytes)
	if kind != leafPage && (kind != branchPage || count == 0) || next > uint64(len(page)) {
		return errors.New("it has a wrong header")
	}
	keys, values := make([][]byte, count+1), make([][]byte, count)
	keys[count] = high
	for i := range count {
		at := uint64(pageHeaderBytes + i*elementBytes)
		fields, valueBytes := page[at:], uint64(0)
		if kind == leafPage {
			if flags := native.Uint32(fields); top && flags != bucketElement || !top && flags != 0 {
				return fmt.Errorf("element %d has wrong flags", i)
			}
			fields, valueBytes = fields[4:], uint64(native.Uint32(fields[12:]))
		}
		start := at + uint64(native.Uint32(fields))
		middle := start + uint64(native.Uint32(fields[4:]))
		if start != next || middle == start || middle+valueBytes > uint64(len(page)) {
			return fmt.Errorf("element %d is out of place", i)
		}
		next = middle + valueBytes
		keys[i], values[i] = page[start:middle], page[middle:next]
	}
	for i := range count {
		if bytes.Compare(keys[i], low) < 0 || keys[i+1] != nil && bytes.Compare(keys[i], keys[i+1]) >= 0 {
			return fmt.Errorf("element %d is out of order", i)
		}
		var err error
		if kind == branchPage {
			err = w.tree(native.Uint64(page[pageHeaderBytes+i*elementBytes+8:]), keys[i], keys[i+1], top)
		} else if top {
			err = w.bucket(values[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *boltWalk) bucket(value []byte) error {
	switch {
	case len(value) == bucketHeaderBytes:
		return w.tree(native.Uint64(value), nil, nil, false)
	case len(value) >= bucketHeaderBytes+pageHeaderBytes && native.Uint64(value) == 0 && native.Uint16(value[bucketHeaderBytes+8:]) == leafPage:
		return w.elements(value[bucketHeaderBytes:], nil, nil, false)
	}
	return errors.New("a bucket has a wrong header")
}
