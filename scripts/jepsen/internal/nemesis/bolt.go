//go:build linux

package nemesis

import "encoding/binary"

// Most of a bolt file is free pages, where corruption has no effect. The bbolt library can neither open a file
// that a node has locked nor report a value's position, so this code walks the B+tree itself.
const (
	boltMagic = 0xED0CDAED
	// A page's header, a table element and a bucket's header are all this long.
	boltHeader = 16
	boltBranch = 1
	boltLeaf   = 2
	boltBucket = 1
	boltDepth  = 16
)

type boltFile struct {
	content       []byte
	pageSize      int
	pages, values []extent
}

// boltExtents returns the headers and element tables of the pages in use, and the values in key order. It
// returns nothing for a file that is not bolt's, and a partial result for one that changed while it was read.
func boltExtents(content []byte) (pages, values []extent) {
	const magicAt, pageSizeAt, rootAt, transactionAt = 16, 24, 32, 64
	f := &boltFile{content: content}
	if f.number(magicAt, 4) != boltMagic {
		return nil, nil
	}
	f.pageSize = f.number(pageSizeAt, 4)
	meta := 0
	if f.number(f.pageSize+transactionAt, 8) > f.number(transactionAt, 8) {
		meta = f.pageSize
	}
	f.pages = []extent{{meta + magicAt, meta + transactionAt + 16}}
	f.walk(f.number(meta+rootAt, 8)*f.pageSize, 0)
	return f.pages, f.values
}

// number reads a little-endian integer, or returns zero outside the file.
func (f *boltFile) number(at, size int) int {
	if at < 0 || at > len(f.content)-size {
		return 0
	}
	var padded [8]byte
	copy(padded[:], f.content[at:at+size])
	return int(binary.LittleEndian.Uint64(padded[:]))
}

func (f *boltFile) walk(page, depth int) {
	kind, count := f.number(page+8, 2), f.number(page+10, 2)
	if kind != boltBranch && kind != boltLeaf || depth > boltDepth || len(f.pages) > len(f.content)/boltHeader {
		return
	}
	table := extent{page, page + boltHeader*(1+count)}
	f.pages = append(f.pages, table)
	for element := page + boltHeader; element < table.to; element += boltHeader {
		if kind == boltBranch {
			f.walk(f.number(element+8, 8)*f.pageSize, depth+1)
			continue
		}
		from := element + f.number(element+4, 4) + f.number(element+8, 4)
		value := extent{from, from + f.number(element+12, 4)}
		switch root := f.number(from, 8); {
		case value.to > len(f.content) || value.to == value.from:
		case f.number(element, 4)&boltBucket == 0:
			f.values = append(f.values, value)
		case root == 0:
			// An inline bucket's page is stored in its parent's value.
			f.walk(from+boltHeader, depth+1)
		default:
			f.walk(root*f.pageSize, depth+1)
		}
	}
}
