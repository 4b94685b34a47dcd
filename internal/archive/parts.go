package archive

import (
	"cmp"
	"errors"
	"io"
	"slices"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// Part is one Raft group's archive.
type Part struct {
	Shard uint32
	*Stream
}

// Parts is the files of a split cluster's archive.
type Parts []Part

// Close closes every part.
func (p Parts) Close() (err error) {
	for _, part := range p {
		err = errors.Join(err, part.Close())
	}
	return err
}

// Join returns the archive of a split cluster, which was begun at takenMs. Each part is closed
// once it has been read.
func Join(shards Parts, catalog *Stream, takenMs int64) (*Stream, error) {
	parts := append(slices.Clone(shards), Part{shardid.Catalog, catalog})
	slices.SortFunc(parts, func(a, b Part) int { return cmp.Compare(a.Shard, b.Shard) })
	header := catalog.Header.CloneVT()
	header.TakenMs, header.Manifest, header.FilesBytes = takenMs, nil, 0
	var readers []io.Reader
	for _, part := range parts {
		header.Parts = append(header.Parts, &statepb.ArchivePart{Shard: part.Shard, Bytes: part.Size})
		header.FilesBytes += part.Size
		readers = append(readers, readerFunc(part.read))
	}
	return Encode(header, struct {
		io.Reader
		io.Closer
	}{io.MultiReader(readers...), parts})
}

func (p Part) read(into []byte) (int, error) {
	count, err := p.Read(into)
	if err == io.EOF { //nolint:errorlint // a reader never wraps it
		return count, cmp.Or(p.Close(), err)
	}
	return count, blame(p.Shard, err)
}

func blame(shard uint32, err error) error {
	if err == nil {
		return nil
	}
	return fault.New(fault.CodeOf(err), "%s: %v", shardid.Name(shard), err)
}

// checkParts wants the shards in order, and then the catalog.
func checkParts(header *statepb.ArchiveHeader) error {
	left := header.FilesBytes
	for i, part := range header.Parts {
		last := i == len(header.Parts)-1
		if last != (part.Shard == shardid.Catalog) || !last && part.Shard >= shardid.Limit || i > 0 && part.Shard <= header.Parts[i-1].Shard {
			return Damaged("its part %d claims to be %s", i+1, shardid.Name(part.Shard))
		}
		if left -= part.Bytes; part.Bytes <= 0 || left < 0 || last && left != 0 {
			return Damaged("the lengths of its parts do not add up to its %d bytes", header.FilesBytes)
		}
	}
	return nil
}

// Split reports whether the archive is of a cluster that has a catalog and shards.
func (r *Reader) Split() bool { return len(r.Header.Parts) > 0 }

// EachGroup passes the archive of each Raft group to use, and then verifies the whole. An archive
// that is not split is shard 0's. What use leaves unread is verified too.
func (r *Reader) EachGroup(use func(shard uint32, group *Reader) error) error {
	if !r.Split() {
		return useWhole(0, r, use)
	}
	for _, part := range r.Header.Parts {
		group, err := NewReader(io.LimitReader(r, part.Bytes))
		switch {
		case fault.CodeOf(err) == apipb.Code_BAD_REQUEST, err == nil && group.Split():
			err = Damaged("the part is not a group's archive")
		case err == nil:
			err = useWhole(part.Shard, group, use)
		}
		if err != nil && r.err != nil && !errors.Is(r.err, io.EOF) {
			return r.err // Its offsets are the file's.
		} else if err != nil {
			return blame(part.Shard, err)
		}
	}
	return r.drain()
}

func useWhole(shard uint32, group *Reader, use func(uint32, *Reader) error) error {
	if err := use(shard, group); err != nil {
		return err
	}
	return group.drain()
}

func (r *Reader) drain() error {
	_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, r, make([]byte, 256<<10))
	return err
}
