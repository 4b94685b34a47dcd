package queue

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/disk"
)

// Each file that a checkpoint writes costs a sync. So when many topics have new entries, it writes the
// files of only the busiest, and the other entries wait in rows of the KV store: they are unfiled. Which
// those are differs between replicas, so the state hash reads entries through a Reader, and skips the rows.

const (
	// With up to fewTopics changed, each gets its file. With more, those with worthAFile entries do.
	fewTopics  = 64
	worthAFile = 1024
	// One checkpoint writes at most mostFiles, and takes back about refiledRows more than it adds.
	mostFiles   = 256
	refiledRows = 16 << 10
)

func unfiledKey(topic, offset uint64) kv.Key { return kv.TableUnfiled.Key().Uint(topic, offset) }

// ChooseFiles precedes a checkpoint's Flush. It leaves in memory only the entries that are to go to files.
func (q *Queues) ChooseFiles() {
	if q.level < 3 {
		return
	}
	changed := slices.DeleteFunc(slices.Clone(q.inOrder()), func(x *Index) bool { return len(x.tail) == 0 && x.state.Unfiled < worthAFile })
	waiting := func(x *Index) uint64 { return x.Next() - x.filesEnd() }
	var worthy []*Index
	for _, x := range changed {
		if len(changed) <= fewTopics || waiting(x) >= worthAFile {
			worthy = append(worthy, x)
		} else {
			x.moveTailToRows()
		}
	}
	slices.SortStableFunc(worthy, func(a, b *Index) int { return cmp.Compare(waiting(b), waiting(a)) })
	rows := 0
	for i, x := range worthy {
		if i < mostFiles && (x.state.Unfiled == 0 || rows < len(changed)+refiledRows) {
			rows += x.takeBackRows()
		} else {
			x.moveTailToRows()
		}
	}
}

// filesEnd is where the entries in files end, and those in rows begin.
func (x *Index) filesEnd() uint64 { return x.saved - x.state.Unfiled }

// moveTailToRows ends a row where a block ends, so that a block is read by one scan.
func (x *Index) moveTailToRows() {
	x.shared.dirtyBytes -= int64(len(x.tail))
	for len(x.tail) > 0 {
		count := min(x.Next()-x.saved, entriesPerBlock-x.saved%entriesPerBlock)
		x.shared.kv.Set(unfiledKey(x.topic, x.saved), x.tail[:count*entryBytes])
		x.tail, x.saved, x.state.Unfiled = x.tail[count*entryBytes:], x.saved+count, x.state.Unfiled+count
	}
	x.tail, x.unflushed = nil, true
}

// takeBackRows puts the unfiled entries before those in memory.
func (x *Index) takeBackRows() (rows int) {
	if x.state.Unfiled == 0 {
		return 0
	}
	store, from := x.shared.kv, x.filesEnd()
	tail := make([]byte, 0, (x.Next()-from)*entryBytes)
	first, end := unfiledKey(x.topic, from), unfiledKey(x.topic, x.saved)
	store.Scan(first, end, func(_ kv.Key, entries []byte) bool {
		tail, rows = append(tail, entries...), rows+1
		return true
	})
	store.DeleteRange(first, end)
	if err := checkUnfiled(x.topic, tail, x.state.Unfiled); err != nil {
		store.Fail(err)
		return rows
	}
	// A file that retention has passed may be gone, so it is not continued.
	skipped := max(from, x.filed()-x.filed()%entriesPerFile) - from
	tail = append(tail, x.tail...)[skipped*entryBytes:]
	x.shared.dirtyBytes += int64(len(tail) - len(x.tail))
	x.tail, x.saved, x.state.Unfiled, x.unflushed = tail, from+skipped, 0, true
	return rows
}

// appendUnfiled appends the entries of the rows in [from, to), which are in one block.
func (r Reader) appendUnfiled(data []byte, from, to uint64) (_ []byte, err error) {
	start := len(data)
	visit := func(_ kv.Key, entries []byte) bool {
		data = append(data, entries...)
		return true
	}
	if view := r.blocks.view; view != nil {
		err = view.Scan(unfiledKey(r.Topic, from), unfiledKey(r.Topic, to), visit)
	} else {
		r.store.Scan(unfiledKey(r.Topic, from), unfiledKey(r.Topic, to), visit)
		err = r.store.Err()
	}
	return data, cmp.Or(err, checkUnfiled(r.Topic, data[start:], to-from))
}

func checkUnfiled(topic uint64, entries []byte, count uint64) error {
	if uint64(len(entries)) == count*entryBytes {
		return nil
	}
	return fmt.Errorf("the index of topic %d is %w: its rows have %d bytes for %d entries", topic, disk.ErrDamaged, len(entries), count)
}
