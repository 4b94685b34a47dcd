package queue

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"syscall"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	indexMagic       = "FIDX"
	indexVersion     = 1
	indexHeaderBytes = 16
	entriesPerFile   = 1 << 16
	// entriesPerBlock divides entriesPerFile, so a block lies in one file.
	entriesPerBlock = 128
	cachedBlocks    = 1024
	// tailStepBytes is the size up to which a tail doubles when it is full.
	tailStepBytes = 2 << 20
)

// Index lists a topic's messages in the order that they became visible.
type Index struct {
	shared *shared
	topic  uint64
	state  *statepb.Index
	// Offsets below saved are in files, or unfiled. The others are encoded in tail, which
	// is only ever appended to or replaced, so a Reader can share it.
	saved   uint64
	tail    []byte
	cursors map[uint64]*Cursor
	// ties has the broadcast groups that read the topic.
	ties map[uint64]struct{}
	// removed is nil, or the offsets whose messages were deleted before their time.
	removed *roaring64.Bitmap
	// kept is nil, or the offsets below KeptEnd that the topic holds.
	kept *roaring64.Bitmap
	// These cache the answers of CanForget and CanSweep, and are not replicated.
	forgetsAt    int64
	noneReleased bool
	// These cache reads of the index files, for CanSweep and the checks.
	filedClock, releasedClock entryClock
	checked                   checked
	// unflushed says that the next Flush must write the state.
	unflushed bool
	// metered is Next at the last TakeArrivals.
	metered uint64
}

// First is the oldest offset that the topic holds.
func (x *Index) First() uint64 { return x.state.First }

// Next is the offset that the next message gets.
func (x *Index) Next() uint64 { return x.state.Next }

// Bytes is the size of the topic's records.
func (x *Index) Bytes() uint64 { return x.state.Bytes }

// Append makes a message visible.
func (x *Index) Append(entry Entry) (offset uint64) {
	offset = x.state.Next
	if cap(x.tail)-len(x.tail) < entryBytes { // By itself, append would copy each entry four times.
		x.tail = slices.Grow(x.tail, min(len(x.tail), tailStepBytes))
	}
	x.tail = entry.AppendTo(x.tail, offset)
	if offset == x.state.First {
		x.state.FirstClock = entry.Clock
	}
	if x.Listed() {
		x.list(entry)
	}
	x.state.Next++
	x.state.Bytes += uint64(entry.Length)
	x.touch()
	x.shared.dirtyBytes += entryBytes
	if entry.Priority > 0 {
		x.rank(entry.Priority, offset)
	}
	if !entry.Lite || entry.Only != 0 {
		x.state.PlainEnd = offset + 1
	}
	if entry.Only != 0 {
		for _, c := range x.cursors {
			if !entry.IsFor(c.Group) {
				c.finished.add(offset)
				c.metered, c.finished.added = c.metered+1, c.finished.added-1
				c.touch()
			}
		}
	}
	return offset
}

// touch notes a change to the messages that the topic holds.
func (x *Index) touch() {
	x.unflushed = true
	x.shared.activity.Topic(x.topic)
}

// Get returns the entry at an offset that the index holds.
func (x *Index) Get(offset uint64) (Entry, error) {
	if offset < x.state.KeptEnd {
		return x.keptEntry(offset)
	}
	return x.reader(&x.shared.blocks).Get(offset)
}

// Holds reports whether the topic has a message at an offset.
func (x *Index) Holds(offset uint64) bool { return x.reader(nil).Holds(offset) }

// Count is how many messages the topic holds.
func (x *Index) Count() uint64 {
	if x.removed == nil {
		return x.Next() - x.First()
	}
	return x.Next() - x.First() - x.removed.GetCardinality()
}

// CountBetween is how many messages the topic holds in [from, to).
func (x *Index) CountBetween(from, to uint64) uint64 {
	holes := newAckSet(from, x.removed)
	return holes.lacksBelow(to)
}

// HasHadPlain reports whether any message so far was redriven, or in no lite topic.
func (x *Index) HasHadPlain() bool { return x.state.PlainEnd > 0 }

// Cursors yields the cursors of the groups that read the topic, in no fixed order.
func (x *Index) Cursors() iter.Seq[*Cursor] { return maps.Values(x.cursors) }

// Search returns the first offset that became visible at or after a time, or Next. It is
// approximate where the cluster's clock stepped back.
func (x *Index) Search(visible int64) (uint64, error) {
	return x.search(func(entry Entry) bool { return entry.Visible >= visible })
}

// SearchClock returns the first offset that became visible after a time on the
// lease clock, or Next.
func (x *Index) SearchClock(clock int64) (uint64, error) {
	return x.search(func(entry Entry) bool { return entry.Clock > clock })
}

func (x *Index) search(reached func(Entry) bool) (offset uint64, err error) {
	before := sort.Search(int(x.Next()-x.First()), func(i int) bool {
		offset := x.SkipSwept(x.First() + uint64(i))
		if offset == x.Next() {
			return true
		}
		entry, getErr := x.Get(offset)
		err = cmp.Or(err, getErr)
		return reached(entry)
	})
	return x.First() + uint64(before), err
}

// Snapshot returns a Reader that one other goroutine may use, with a cache from
// NewBlockCache, while the index goes on. With no cache it reads no entry.
func (x *Index) Snapshot(blocks *BlockCache) Reader {
	r := x.reader(blocks)
	if r.removed != nil {
		r.removed = r.removed.Clone()
	}
	return r
}

// Reader reads an index as it was at one moment.
type Reader struct {
	// The index held the offsets in [First, Next). The entries of those before Filed are in the KV
	// store, which a Reader does not read.
	Topic, First, Filed, Next uint64

	dir             string
	store           *kv.Store
	filesEnd, saved uint64
	tail            []byte
	blocks          *BlockCache
	removed         *roaring64.Bitmap
}

func (x *Index) reader(blocks *BlockCache) Reader {
	return Reader{
		Topic: x.topic, First: x.state.First, Filed: x.filed(), Next: x.state.Next,
		dir: x.shared.dir, store: x.shared.kv, filesEnd: x.filesEnd(), saved: x.saved, tail: x.tail, blocks: blocks, removed: x.removed,
	}
}

// Holds reports whether the topic had a message at an offset.
func (r Reader) Holds(offset uint64) bool {
	return offset >= r.First && offset < r.Next && (r.removed == nil || !r.removed.Contains(offset))
}

// Get returns the entry at an offset.
func (r Reader) Get(offset uint64) (entry Entry, err error) {
	var data []byte
	switch {
	case offset < r.Filed || offset >= r.Next:
		err = fmt.Errorf("offset %d is outside %d to %d", offset, r.Filed, r.Next)
	case offset >= r.saved:
		data = r.tail[(offset-r.saved)*entryBytes:]
	default:
		data, err = r.blocks.entry(r, offset)
	}
	if err == nil {
		entry, err = decodeEntry(data, offset)
	}
	if err != nil {
		return Entry{}, fmt.Errorf("read the index of topic %d in %s: %w", r.Topic, r.dir, err)
	}
	return entry, nil
}

// BlockCache holds recently read parts of index files, so that no file needs
// to stay open. Its zero value is empty, and is for use under the state's lock.
type BlockCache struct {
	view  *kv.View
	slots [cachedBlocks]struct {
		topic, first uint64
		data         []byte
	}
}

// NewBlockCache is for Readers that are taken together with a view of the KV store.
func NewBlockCache(view *kv.View) *BlockCache { return &BlockCache{view: view} }

func (c *BlockCache) entry(r Reader, offset uint64) ([]byte, error) {
	first := offset - offset%entriesPerBlock
	slot := &c.slots[(r.Topic*613+first/entriesPerBlock)%cachedBlocks]
	at := int(offset-first) * entryBytes
	if slot.topic != r.Topic || slot.first != first || at >= len(slot.data) {
		var err error
		slot.topic, slot.first = r.Topic, first
		if slot.data, err = r.readBlock(slot.data[:0], first); err != nil {
			slot.data = nil
			return nil, err
		}
	}
	return slot.data[at:], nil
}

// readBlock appends the saved entries of a block.
func (r Reader) readBlock(data []byte, first uint64) ([]byte, error) {
	end := min(r.saved, first+entriesPerBlock)
	filesEnd := min(max(r.filesEnd, first), end)
	if size := int(filesEnd-first) * entryBytes; size > 0 {
		data = slices.Grow(data, size)[:size]
		name, start := locate(r.Topic, first)
		if err := readAt(filepath.Join(r.dir, name), start, data); err != nil {
			return nil, err
		}
	}
	if filesEnd == end {
		return data, nil
	}
	return r.appendUnfiled(data, filesEnd, end)
}

func readAt(path string, start int64, into []byte) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	if _, err = file.ReadAt(into, start); errors.Is(err, syscall.EIO) {
		err = fmt.Errorf("%s is %w: %w", path, disk.ErrDamaged, err)
	} else if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return errors.Join(err, file.Close())
}

// locate says where an offset's entry is stored.
func locate(topic, offset uint64) (name string, start int64) {
	within := offset % entriesPerFile
	return fmt.Sprintf("%d-%020d.idx", topic, offset-within), indexHeaderBytes + int64(within)*entryBytes
}

// Write is bytes that a checkpoint must add to an index file.
type Write struct {
	Name  string
	Start int64
	Data  []byte
}

// Unsaved returns the writes that bring the files up to the reader's moment.
func (r Reader) Unsaved() (writes []Write) {
	for offset := r.saved; offset < r.Next; {
		count := min(r.Next-offset, entriesPerFile-offset%entriesPerFile)
		name, start := locate(r.Topic, offset)
		data := r.tail[(offset-r.saved)*entryBytes:][:count*entryBytes]
		if start == indexHeaderBytes {
			header := binary.LittleEndian.AppendUint32([]byte(indexMagic), indexVersion)
			start, data = 0, append(binary.LittleEndian.AppendUint64(header, offset), data...)
		}
		writes = append(writes, Write{Name: name, Start: start, Data: data})
		offset += count
	}
	return writes
}

// Files names the files that hold the reader's entries once Unsaved is written.
func (r Reader) Files() (names []string) {
	end := r.Next
	if r.filesEnd < r.saved {
		end = r.filesEnd
	}
	for offset := r.Filed - r.Filed%entriesPerFile; offset < end; offset += entriesPerFile {
		name, _ := locate(r.Topic, offset)
		names = append(names, name)
	}
	return names
}
