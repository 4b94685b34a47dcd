package queue

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/fsm/activity"
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// maxHotLeases bounds the leases in memory, and so the pause to write them out.
const maxHotLeases = 32 << 10

// Config is what Load needs.
type Config struct {
	// Dir has the index files, which must match the KV store.
	Dir string
	KV  *kv.Store
	// Level is the state's feature level, and TokenFloor what the last Fork returned.
	Level      uint32
	TokenFloor uint64
	// Root has the time of the entry being applied, which histories record.
	Root *statepb.Root
	// OnLiteChange is called when a lite group's lease or ack changes, with the hash of the
	// lite topic's name.
	OnLiteChange func(c *Cursor, order uint64)
	// Activity may be nil.
	Activity *activity.Log
}

// Queues holds every index and cursor.
type Queues struct {
	*shared
	indexes map[uint64]*Index
	// ordered caches inOrder, and is nil once a topic has come or gone.
	ordered []*Index
	// groups maps a group and a topic to their cursor.
	groups map[uint64]map[uint64]*Cursor
	// ties has the topics of each broadcast group.
	ties map[uint64]map[uint64]struct{}
	// cursors counts the ties too.
	cursors int
}

// shared is the storage, settings and dirty sets that all indexes and cursors use.
type shared struct {
	dir    string
	kv     *kv.Store
	blocks BlockCache
	chunks chunkStore
	level  uint32
	root   *statepb.Root
	// A new cursor's tokens start above tokenFloor.
	tokenFloor   uint64
	onLiteChange func(c *Cursor, order uint64)
	activity     *activity.Log

	// changed has the cursors that the next Flush must write.
	changed map[*Cursor]struct{}
	// onLastAttempt has every cursor with a last attempt, and maybe others.
	onLastAttempt map[*Cursor]struct{}
	// holding has every cursor with a lease that a push consumer holds, and maybe others.
	holding map[*Cursor]struct{}
	// pulling is the same for the leases that pulls have taken.
	pulling map[*Cursor]struct{}
	// suspects counts, for each group that has any, the held leases with strikes.
	suspects   map[uint64]int
	hotLeases  int
	dirtyBytes int64
}

// Load reads the state that the last Flush left in the KV store.
func Load(config Config) *Queues {
	store := config.KV
	q := &Queues{
		indexes: make(map[uint64]*Index), groups: make(map[uint64]map[uint64]*Cursor), ties: make(map[uint64]map[uint64]struct{}),
		shared: &shared{
			dir: config.Dir, kv: store, level: config.Level, root: config.Root, tokenFloor: config.TokenFloor, onLiteChange: config.OnLiteChange, activity: config.Activity,
			changed:       make(map[*Cursor]struct{}),
			onLastAttempt: make(map[*Cursor]struct{}), holding: make(map[*Cursor]struct{}), suspects: make(map[uint64]int),
			pulling: make(map[*Cursor]struct{}), chunks: chunkStore{kv: store, growing: make(map[chunkID][]uint64)},
		},
	}
	store.ScanPrefix(kv.TableIndexes.Key(), func(key kv.Key, value []byte) bool {
		topic, _ := key.CutUint()
		state := &statepb.Index{}
		store.Fail(state.UnmarshalVT(value))
		q.addIndex(topic, state)
		return true
	})
	store.ScanPrefix(kv.TableCursors.Key(), func(key kv.Key, value []byte) bool {
		group, rest := key.CutUint()
		topic, _ := rest.CutUint()
		state := &statepb.Cursor{}
		store.Fail(state.UnmarshalVT(value))
		if q.indexes[topic] == nil {
			store.Fail(fmt.Errorf("damaged state: group %d has a cursor in topic %d, which has no index", group, topic))
			return false
		}
		q.addCursor(group, topic, state)
		return true
	})
	store.ScanPrefix(kv.TableBroadcastTies.Key(), func(key kv.Key, _ []byte) bool {
		group, rest := key.CutUint()
		topic, _ := rest.CutUint()
		if q.indexes[topic] == nil {
			store.Fail(fmt.Errorf("damaged state: group %d is tied to topic %d, which has no index", group, topic))
			return false
		}
		q.addTie(group, topic)
		return true
	})
	return q
}

func (q *Queues) addIndex(topic uint64, state *statepb.Index) *Index {
	x := &Index{shared: q.shared, topic: topic, state: state, saved: state.Next, metered: state.Next, cursors: make(map[uint64]*Cursor)}
	if len(state.Removed) > 0 {
		x.removed = q.decodeBitmap(&state.Removed)
	}
	x.loadKept()
	q.indexes[topic], q.ordered = x, nil
	return x
}

func (q *Queues) addCursor(group, topic uint64, state *statepb.Cursor) *Cursor {
	finished, err := decodeAckSet(state.Floor, state.Finished)
	q.kv.Fail(err)
	prefix := kv.TableCursorItems.Key().Uint(group, topic)
	if q.groups[group] == nil {
		q.groups[group] = make(map[uint64]*Cursor)
	}
	c := &Cursor{
		Group: group, Topic: topic, shared: q.shared, index: q.indexes[topic], siblings: q.groups[group], prefix: prefix,
		state: state, finished: finished, outcomes: outcomes{q.kv, prefix}, lines: lines{q.kv, prefix}, metered: q.indexes[topic].Next(),
	}
	c.leases = leases{shared: q.shared, prefix: prefix, count: [classes]uint64{
		retry:       state.Leases - state.LastAttempts - state.Followers - state.Parked,
		lastAttempt: state.LastAttempts, follower: state.Followers, parked: state.Parked,
	}}
	state.Finished, c.histories = nil, histories{c}
	if len(state.Passed) > 0 {
		c.passed = q.decodeBitmap(&state.Passed)
	}
	c.filters, state.Selectors = loadFilters(q.shared, state.Selectors), nil
	if state.Suspects > 0 {
		q.suspects[group] += int(state.Suspects)
	}
	if state.Held > 0 {
		q.holding[c] = struct{}{}
		c.leases.loadHolders()
	}
	if state.Pulled > 0 {
		q.pulling[c] = struct{}{}
		c.leases.loadPulled()
	}
	q.groups[group][topic], c.index.cursors[group] = c, c
	q.cursors++
	if state.LastAttempts > 0 {
		q.onLastAttempt[c] = struct{}{}
	}
	return c
}

// SetLevel follows a rise of the feature level.
func (q *Queues) SetLevel(level uint32) { q.level = level }

// CreateTopic gives a new topic its empty index.
func (q *Queues) CreateTopic(topic uint64) {
	q.addIndex(topic, &statepb.Index{}).unflushed = true
}

// Index returns a topic's index, or nil.
func (q *Queues) Index(topic uint64) *Index { return q.indexes[topic] }

// Cursor returns a group's cursor in a topic, or nil if it is not tied to it.
func (q *Queues) Cursor(group, topic uint64) *Cursor { return q.groups[group][topic] }

// CursorCount is how many cursors and ties exist.
func (q *Queues) CursorCount() int { return q.cursors }

// CursorsOf yields a group's cursors, in no fixed order.
func (q *Queues) CursorsOf(group uint64) iter.Seq[*Cursor] { return maps.Values(q.groups[group]) }

// SetStart says where a group starts in the topics that it has not polled yet:
// after what they hold now, or at their oldest message.
func (q *Queues) SetStart(group uint64, skipExisting bool) {
	if !skipExisting {
		q.kv.DeletePrefix(kv.TableStarts.Key().Uint(group))
		return
	}
	for topic, x := range q.indexes {
		if x.Next() > 0 && x.cursors[group] == nil {
			q.SkipExisting(group, topic)
		}
	}
}

// StartSince follows SetStart, and moves the group back to the messages that became visible at or after a time.
func (q *Queues) StartSince(group uint64, visible int64) error {
	for topic, x := range q.indexes {
		if x.Next() == 0 || x.cursors[group] != nil {
			continue
		}
		start, err := x.Search(visible)
		if err != nil {
			return err
		}
		q.kv.Set(startKey(group, topic), binary.BigEndian.AppendUint64(nil, start))
	}
	return nil
}

func startKey(group, topic uint64) kv.Key { return kv.TableStarts.Key().Uint(group, topic) }

// SkipExisting has a group start in one topic after what that holds now.
func (q *Queues) SkipExisting(group, topic uint64) {
	q.kv.Set(startKey(group, topic), binary.BigEndian.AppendUint64(nil, q.indexes[topic].Next()))
}

// Start is the first offset that a group gets of a topic, and whether one was noted for it.
func (q *Queues) Start(group, topic uint64) (start uint64, noted bool) {
	value, noted := q.kv.Get(startKey(group, topic))
	if noted {
		start = binary.BigEndian.Uint64(value)
	}
	return max(start, q.indexes[topic].First()), noted
}

// CreateCursor starts a group in a topic, which it reads through lite
// subscriptions or as a whole.
func (q *Queues) CreateCursor(group, topic uint64, lite bool) *Cursor {
	start, noted := q.Start(group, topic)
	if noted {
		q.kv.Delete(startKey(group, topic))
	}
	return q.CreateCursorAt(group, topic, start, lite)
}

// CreateCursorAt is CreateCursor at an offset from the topic's First to its Next.
func (q *Queues) CreateCursorAt(group, topic, start uint64, lite bool) *Cursor {
	c := q.addCursor(group, topic, &statepb.Cursor{Next: start, Start: start, Lite: lite})
	c.finished, c.state.LastToken = newAckSet(start, c.index.removed), max(q.tokenFloor, c.index.state.ForgottenToken)
	c.touch()
	return c
}

// DeleteTopic drops a topic's index and every group's progress in it. The
// groups in skipping are those that skip existing messages.
func (q *Queues) DeleteTopic(topic uint64, skipping []uint64) {
	x := q.indexes[topic]
	for _, c := range x.cursors {
		q.deleteCursor(c, q.kv.DeletePrefix)
	}
	for group := range x.ties {
		q.Untie(group, topic)
	}
	for _, group := range skipping {
		q.kv.Delete(startKey(group, topic))
	}
	q.kv.Delete(kv.TableIndexes.Key().Uint(topic))
	if len(x.state.PriorityEnds) > 0 {
		q.kv.DeletePrefix(kv.TablePriorities.Key().Uint(topic))
	}
	if x.state.KeptEnd > 0 {
		q.kv.DeletePrefix(kv.TableKept.Key().Uint(topic))
	}
	if x.state.Unfiled > 0 {
		q.kv.ClearPrefix(kv.TableUnfiled.Key().Uint(topic))
	}
	if x.QueuesInUse() {
		q.chunks.deleteTopic(topic)
	}
	delete(q.indexes, topic)
	q.ordered = nil
	q.dirtyBytes -= int64(len(x.tail))
}

// DeleteGroup drops a group's progress in every topic.
func (q *Queues) DeleteGroup(group uint64) {
	for _, c := range q.groups[group] {
		q.deleteCursor(c, q.kv.DeletePrefix)
	}
	delete(q.groups, group)
	for topic := range q.ties[group] {
		q.Untie(group, topic)
	}
	q.SetStart(group, false)
}

// DeleteClient is DeleteGroup for a broadcast client, of which many come and go.
func (q *Queues) DeleteClient(client uint64) {
	for _, c := range q.groups[client] {
		q.deleteCursor(c, q.kv.ClearPrefix)
	}
	q.kv.ClearPrefix(kv.TableStarts.Key().Uint(client))
	delete(q.groups, client)
}

// ForgetCursor drops a group's progress in one topic, to which it may come back.
func (q *Queues) ForgetCursor(c *Cursor) {
	c.index.state.ForgottenToken = max(c.index.state.ForgottenToken, c.state.LastToken)
	c.index.unflushed = true
	q.deleteCursor(c, q.kv.DeletePrefix)
}

func (q *Queues) deleteCursor(c *Cursor, deleteRows func(prefix kv.Key)) {
	q.activity.Subscription(c.Group, c.Topic)
	c.countSuspect(-int(c.state.Suspects))
	q.kv.Delete(kv.TableCursors.Key().Uint(c.Group, c.Topic))
	deleteRows(c.prefix)
	delete(q.groups[c.Group], c.Topic)
	delete(c.index.cursors, c.Group)
	delete(q.changed, c)
	delete(q.onLastAttempt, c)
	delete(q.holding, c)
	delete(q.pulling, c)
	q.hotLeases -= len(c.leases.hot)
	q.cursors--
	c.index.readerLeft()
}

func (x *Index) readerLeft() {
	if x.noneReleased = false; x.shared.level >= 3 && !x.HasGroups() {
		x.state.ReleasedEnd = x.Next()
		x.unflushed = true
	}
}

// Exhausted returns up to limit cursors in which a last attempt has run out.
func (q *Queues) Exhausted(clock int64, limit int) (found []*Cursor) {
	for c := range q.onLastAttempt {
		if c.leases.count[lastAttempt] == 0 {
			delete(q.onLastAttempt, c)
		} else if due, _ := c.leases.expired(lastAttempt, clock, 1); len(due) > 0 {
			if found = append(found, c); len(found) == limit {
				break
			}
		}
	}
	return found
}

// Trim moves leases out of memory if there are too many.
func (q *Queues) Trim() {
	if q.hotLeases > maxHotLeases {
		for c := range q.changed {
			c.leases.spill()
		}
	}
}

// Flush writes everything but index entries to the KV store.
func (q *Queues) Flush() {
	q.chunks.flush()
	// The KV store takes keys much faster in order.
	for _, x := range q.inOrder() {
		if !x.unflushed {
			continue
		}
		x.state.Removed = q.encodeBitmap(x.removed)
		q.kv.Write(kv.TableIndexes.Key().Uint(x.topic), x.state)
		x.state.Removed, x.unflushed = nil, false
	}
	for c := range q.changed {
		c.leases.spill()
		state := c.state
		state.Floor, state.Held, state.Pulled = c.finished.floor, c.leases.heldCount(), c.leases.pulledCount()
		state.Leases, state.LastAttempts = c.leases.total(), c.leases.count[lastAttempt]
		state.Followers, state.Parked = c.leases.count[follower], c.leases.count[parked]
		state.Finished, state.Passed, state.Selectors = q.encodeBitmap(c.finished.above), q.encodeBitmap(c.passed), c.filters.encode(q.shared)
		q.kv.Write(kv.TableCursors.Key().Uint(c.Group, c.Topic), state)
		state.Finished, state.Passed, state.Selectors, c.dirty = nil, nil, nil, false
	}
	clear(q.changed)
}

// inOrder returns the indexes by topic id. A checkpoint walks them three times while apply waits.
func (q *Queues) inOrder() []*Index {
	if q.ordered == nil {
		for _, topic := range slices.Sorted(maps.Keys(q.indexes)) {
			q.ordered = append(q.ordered, q.indexes[topic])
		}
	}
	return q.ordered
}

// Snapshots returns a Reader of each index, by topic id. One other
// goroutine may use them, with a cache of its own, while the indexes go on.
func (q *Queues) Snapshots(blocks *BlockCache) []Reader {
	readers := make([]Reader, 0, len(q.indexes))
	for _, x := range q.inOrder() {
		readers = append(readers, x.Snapshot(blocks))
	}
	return readers
}

// Saved frees the entries that are now in files: the readers' Unsaved writes.
func (q *Queues) Saved(readers []Reader) {
	for _, r := range readers {
		x := q.indexes[r.Topic]
		if x == nil {
			continue
		}
		written := (r.Next - x.saved) * entryBytes
		x.tail, x.saved = bytes.Clone(x.tail[written:]), r.Next
		q.dirtyBytes -= int64(written)
		if len(x.tail) == 0 {
			x.tail = nil
		}
	}
}

// DirtyBytes is the size of the index entries that are only in memory.
func (q *Queues) DirtyBytes() int64 { return q.dirtyBytes }
