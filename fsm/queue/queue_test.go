package queue

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const topic, group = 1, 2

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newQueues(t *testing.T, messages int, order func(offset int) uint64) *Queues {
	store := kv.New(kv.Config{Dir: t.TempDir()})
	must(t, store.Load(""))
	t.Cleanup(func() {
		must(t, store.Err())
		must(t, store.Close())
	})
	q := Load(Config{Dir: t.TempDir(), KV: store})
	q.CreateTopic(topic)
	for offset := range messages {
		q.Index(topic).Append(Entry{Position: uint64(offset), Length: 100, Order: order(offset)})
	}
	return q
}

func unordered(int) uint64 { return 0 }

func save(t *testing.T, q *Queues) {
	t.Helper()
	q.Flush()
	readers := q.Snapshots(nil)
	for _, write := range readers[0].Unsaved() {
		must(t, disk.WriteAtDurable(filepath.Join(q.dir, write.Name), write.Start, write.Data))
	}
	q.Saved(readers)
}

func TestIndexReadsAcrossFilesBlocksAndItsTail(t *testing.T) {
	q := newQueues(t, 0, nil)
	for _, upTo := range []uint64{1, 100, 200, entriesPerFile - 1, entriesPerFile + 1, entriesPerFile + 300} {
		x := q.Index(topic)
		save(t, q)
		for x.Next() < upTo {
			x.Append(Entry{Position: x.Next() * 3, Visible: int64(x.Next() % 50)})
		}
		for offset := upTo - min(upTo, 600); offset < upTo; offset++ {
			if entry, err := x.Get(offset); err != nil || entry.Position != offset*3 || entry.Visible != int64(offset%50) {
				t.Fatalf("offset %d of %d is %+v, %v", offset, upTo, entry, err)
			}
		}
		if _, err := x.Get(upTo); err == nil {
			t.Fatalf("read offset %d, past the end", upTo)
		}
	}
	save(t, q)
	if files := q.Snapshots(nil)[0].Files(); len(files) != 2 || q.DirtyBytes() != 0 {
		t.Fatalf("saved %v, leaving %d bytes", files, q.DirtyBytes())
	}
}

func TestAckSetAgainstAList(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	set, err := decodeAckSet(0, nil)
	must(t, err)
	const count = 3000
	order := make([]int, count)
	for i := range order { // Mostly in order, with some stragglers.
		order[i] = i
		if other := i - random.IntN(400); random.IntN(20) == 0 && other >= 0 {
			order[i], order[other] = order[other], order[i]
		}
	}
	added := make([]bool, count+1)
	for i, offset := range order {
		set.add(uint64(offset))
		added[offset] = true
		if i%100 == 0 {
			set.above.RunOptimize()
			encoded, err := set.above.MarshalBinary()
			must(t, err)
			set, err = decodeAckSet(set.floor, encoded)
			must(t, err)
		}
		floor, probe := slices.Index(added, false), random.IntN(count)
		if set.floor != uint64(floor) || set.has(uint64(probe)) != added[probe] || set.floor+set.above.GetCardinality() != uint64(i+1) {
			t.Fatalf("after %d offsets the floor is %d, want %d", i+1, set.floor, floor)
		}
	}
}

func TestLongMoreHolesThanMemoryHolds(t *testing.T) {
	const count = 2*maxHotLeases + 4000
	q := newQueues(t, count, unordered)
	cursor := q.CreateCursor(group, topic, false)
	poll := Poll{MaxMessages: 1000, MaxBytes: 1 << 20, MaxAttempts: 5, Until: 10}
	for leased := cursor.Lease(poll).Leased; len(leased) > 0; leased = cursor.Lease(poll).Leased {
		for _, l := range leased {
			if l.Offset%2 == 1 {
				must(t, cursor.Ack(l.Offset, l.Token, 0))
			}
		}
		if q.Trim(); q.hotLeases > maxHotLeases {
			t.Fatalf("%d leases are in memory", q.hotLeases)
		}
		must(t, q.kv.Commit())
	}
	if ready, next := cursor.Ready(nil, 9, 1); ready != 0 || next != 10 || cursor.InFlight(9) != count/2 || q.hotLeases == 0 {
		t.Fatalf("%d are ready, the next at %d, with %d in flight and %d in memory", ready, next, cursor.InFlight(9), q.hotLeases)
	}

	var want uint64
	poll.Clock, poll.Until = 10, 20
	for leased := cursor.Lease(poll).Leased; len(leased) > 0; leased = cursor.Lease(poll).Leased {
		for _, l := range leased {
			if l.Offset != want || l.Attempt != 2 {
				t.Fatalf("got %v, want attempt 2 of offset %d", l, want)
			}
			must(t, cursor.Ack(l.Offset, l.Token, 10))
			want += 2
		}
		must(t, q.kv.Commit())
	}
	if _, next := cursor.Ready(nil, 20, 1); want != count || cursor.Backlog() != 0 || next != Never {
		t.Fatalf("%d returned, leaving a backlog of %d", want/2, cursor.Backlog())
	}
}

func TestOneLeaseIsBoundedInBytesAndInWork(t *testing.T) {
	q := newQueues(t, scanEntries+10, unordered)
	for maxBytes, want := range map[uint64]int{1: 1, 299: 2, 300: 3} {
		if got := len(q.CreateCursor(maxBytes, topic, false).Lease(Poll{MaxMessages: 10, MaxBytes: maxBytes, MaxAttempts: 1}).Leased); got != want {
			t.Errorf("%d messages in %d bytes, want %d", got, maxBytes, want)
		}
	}
	cursor := q.CreateCursor(group, topic, false)
	if cursor.Lease(Poll{MaxMessages: 10, Filter: &statepb.Filter{TagHashes: []uint64{7}}}); cursor.Backlog() != 10 {
		t.Errorf("a filter that matches nothing left %d of %d", cursor.Backlog(), scanEntries+10)
	}
}

func TestStuckMessageGroupIsNotScannedAgain(t *testing.T) {
	q := newQueues(t, 1001, func(offset int) uint64 { return uint64(1 + offset/1000) })
	cursor := q.CreateCursor(group, topic, false)
	leased := cursor.Lease(Poll{MaxMessages: 10, MaxBytes: 1 << 20, MaxAttempts: 5, Until: 10}).Leased
	if ready, _ := cursor.Ready(nil, 0, 10); len(leased) != 2 || leased[1].Offset != 1000 || ready != 0 {
		t.Fatalf("leased %v, and a poll would look at %d more", leased, ready)
	}
}

func TestDeletingLeavesNoKey(t *testing.T) {
	q := newQueues(t, 10, func(int) uint64 { return 1 })
	q.SetStart(group+1, true)
	q.CreateCursor(group, topic, false).Lease(Poll{MaxMessages: 10, MaxAttempts: 1})
	q.Flush()
	q.DeleteTopic(topic, []uint64{group + 1})
	q.Flush()
	q.kv.Scan(kv.Key{0}, kv.Key{255}, func(key kv.Key, _ []byte) bool {
		t.Errorf("the key %q is left", key)
		return true
	})
	if q.CursorCount() != 0 || q.DirtyBytes() != 0 || len(q.Exhausted(Never, 1)) != 0 {
		t.Errorf("%d cursors and %d bytes are left", q.CursorCount(), q.DirtyBytes())
	}
}

func TestUnfiledEntriesDoNotContinueAFileThatRetentionHasPassed(t *testing.T) {
	q := newQueues(t, 10, unordered)
	save(t, q)
	x := q.Index(topic)
	for x.Next() < entriesPerFile+10 {
		x.Append(Entry{Position: x.Next()})
	}
	x.moveTailToRows()
	_, err := x.Expire(0, func(entry Entry) bool { return entry.Position < entriesPerFile+5 }, func(uint64, Entry) error { return nil })
	must(t, err)
	if files := x.Snapshot(nil).Files(); len(files) != 0 {
		t.Fatalf("%v are still listed", files)
	}
	x.takeBackRows()
	if writes := x.Snapshot(nil).Unsaved(); len(writes) != 1 || writes[0].Start != 0 {
		t.Fatalf("there are %d writes, the first at %d", len(writes), writes[0].Start)
	}
	save(t, q)
	q.blocks = BlockCache{}
	if entry, err := x.Get(entriesPerFile + 9); err != nil || entry.Position != entriesPerFile+9 || q.DirtyBytes() != 0 {
		t.Fatalf("got %+v, %v, with %d dirty bytes", entry, err, q.DirtyBytes())
	}
}

func TestAnIdleTopicsManyUnfiledEntriesGoToItsFile(t *testing.T) {
	q := newQueues(t, worthAFile, unordered)
	q.SetLevel(3)
	q.Index(topic).moveTailToRows()
	q.ChooseFiles()
	save(t, q)
	q.kv.ScanPrefix(kv.TableUnfiled.Key(), func(key kv.Key, _ []byte) bool {
		t.Errorf("the row %x is left", key)
		return false
	})
	if entry, err := q.Index(topic).Get(worthAFile - 1); err != nil || entry.Position != worthAFile-1 {
		t.Errorf("got %+v, %v", entry, err)
	}
}

func TestInFlightCountsHotAndColdLeasesAtAnyTime(t *testing.T) {
	const polls, each = 40, 100
	q := newQueues(t, polls*each, unordered)
	cursor := q.CreateCursor(group, topic, false)
	for i := range int64(polls) {
		// The ends of the first 30 polls, which go cold, are among those of the last 10.
		cursor.Lease(Poll{MaxMessages: each, MaxBytes: 1 << 20, MaxAttempts: 5, Until: 1 + i*7%polls})
		if i == 29 {
			cursor.leases.spill()
		}
	}
	for clock := range int64(polls + 1) {
		if got, want := cursor.InFlight(clock), uint64(polls-clock)*each; got != want {
			t.Fatalf("%d are in flight at %d, want %d", got, clock, want)
		}
	}
}
