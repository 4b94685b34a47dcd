package fsm

import (
	"errors"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/dedup"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Replicas must agree on these.
const (
	// dedupSureMillis of the window hold at any rate. The rest holds for about the
	// latest dedupSends, so that a long window costs neither memory nor time at a start.
	// Before feature level 3 that number bounded all of it.
	dedupSureMillis = 120_000
	dedupSends      = 2_000_000
	sendsPerMark    = 250_000
)

var errEndOfBlock = errors.New("the block has ended")

// findSend returns the receipt of the send that this one repeats, or nil. A
// conflict is another message that was given the same id on purpose.
func (f *FSM) findSend(topic uint64, message *statepb.Produced) (first *statepb.Stored, conflict bool) {
	mine := dedup.Fingerprint(message.Fingerprint)
	visit := func(position uint64, record *statepb.Record, newer uint64) {
		switch theirs := dedup.Fingerprint(record.Fingerprint); {
		case record.TopicId != topic || record.Id != message.Id || record.Clock < f.root.DedupFloorClock:
		case theirs == 0 && newer >= dedupSends:
		case theirs == mine || theirs == 0 || mine == 0 && !theirs.MayCollide():
			first = receipt(position, record)
			first.Duplicate = true
		case !mine.MayCollide() && !theirs.MayCollide():
			conflict = true
		}
	}
	f.visitSends(dedup.Key(topic, message.Id, mine), visit)
	if mine.MayCollide() && first == nil && f.dedup.HasMarked() { // Its first try may be from before fingerprints.
		f.visitSends(dedup.Key(topic, message.Id, 0), visit)
	}
	return first, conflict
}

// visitSends visits the recent sends with a key, and some others, each with the
// number of sends since.
func (f *FSM) visitSends(key uint64, visit func(position uint64, record *statepb.Record, newer uint64)) {
	log := f.log.Load()
	for block := range f.dedup.Find(key) {
		number := block.Number
		err := scanSends(log, block.Position, func(position uint64, record *statepb.Record) error {
			number++
			if visit(position, record, f.dedup.Sends()-number); number == block.Number+block.Count {
				return errEndOfBlock
			}
			return nil
		})
		if !errors.Is(err, errEndOfBlock) {
			f.keyed.Fail(asDamage(err))
		}
	}
}

func scanSends(log *commitlog.Log, from uint64, visit func(position uint64, record *statepb.Record) error) error {
	return log.Scan(from, log.End(), func(position uint64, payload []byte) error {
		var record statepb.Record
		if err := record.UnmarshalVTUnsafe(payload); err != nil || isCopy(&record) {
			return err
		}
		return visit(position, &record)
	})
}

// checkIDs refuses a send of which a message has the id of another. It says fresh if it
// has seen that none is a repeat.
func (f *FSM) checkIDs(topic *statepb.Topic, messages []*statepb.Produced) (fresh bool, err error) {
	var chosen map[string]uint64
	fresh = true
	for _, message := range messages {
		if fingerprint := dedup.Fingerprint(message.Fingerprint); fingerprint == 0 || fingerprint.MayCollide() {
			fresh = false
			continue
		}
		beside, named := chosen[message.Id]
		first, conflict := f.findSend(topic.Id, message)
		if conflict || named && beside != message.Fingerprint {
			return false, fault.New(apipb.Code_ALREADY_EXISTS,
				"another message with the id %s was sent to topic %q within the dedup window of %s, so nothing was stored; give this one an id of its own",
				fault.Quote(message.Id), topic.Name, limits.Millis(f.root.Settings.GetDedupWindowMs()))
		}
		if fresh = fresh && first == nil && !named; len(messages) > 1 {
			if chosen == nil {
				chosen = make(map[string]uint64, len(messages))
			}
			chosen[message.Id] = message.Fingerprint
		}
	}
	return fresh, nil
}

func noteSend(table *dedup.Table, position uint64, record *statepb.Record) {
	table.Add(dedup.Key(record.TopicId, record.Id, dedup.Fingerprint(record.Fingerprint)), position, record.Clock)
	if record.Fingerprint == 0 {
		table.Mark()
	}
}

func (f *FSM) rememberSend(position uint64, record *statepb.Record) {
	noteSend(&f.dedup, position, record)
	f.root.LastSendClock = f.root.Clock
	if marks := f.root.SendMarks; marks != nil {
		if marks.SendsSince = (marks.SendsSince + 1) % sendsPerMark; marks.SendsSince == 0 {
			marks.Clocks = append(marks.Clocks[max(0, len(marks.Clocks)-dedupSends/sendsPerMark):], f.root.Clock)
		}
	}
	f.trimDedup()
}

// dedupWindow is for how long a send is remembered, at a time on the lease clock.
func (f *FSM) dedupWindow(clock int64) int64 {
	window := f.root.Settings.GetDedupWindowMs()
	if marks := f.root.SendMarks.GetClocks(); len(marks) > dedupSends/sendsPerMark {
		return min(window, max(clock-marks[0], dedupSureMillis))
	}
	return window
}

// Dedup is how much the cluster remembers of its sends.
type Dedup struct {
	// HeldMillis is less than WindowMillis while sends cut the window short.
	WindowMillis, HeldMillis int64
}

// Dedup measures the dedup window at a cluster time.
func (f *FSM) Dedup(now int64) (Dedup, error) {
	return query(f, func() (Dedup, error) {
		f.trimDedup()
		return Dedup{WindowMillis: f.root.Settings.GetDedupWindowMs(), HeldMillis: f.dedupWindow(f.clockAt(now))}, nil
	})
}

// trimDedup forgets the sends that have left the window.
func (f *FSM) trimDedup() {
	f.dedup.Trim(func(block dedup.Block) bool {
		return block.Clock < f.root.DedupFloorClock || f.root.FeatureLevel < 3 && f.dedup.Sends()-block.Number-block.Count >= dedupSends
	})
	f.dedupBytes.Store(f.dedup.Bytes())
}

// DedupBytes is the memory that the dedup window took when it was last trimmed or measured.
func (f *FSM) DedupBytes() int64 { return f.dedupBytes.Load() }

// dedupFrom is the position from which loadDedup finds the same sends again.
func (f *FSM) dedupFrom() uint64 {
	if oldest, exists := f.dedup.Oldest(); exists {
		return oldest.Position
	}
	return f.log.Load().End()
}

func loadDedup(log *commitlog.Log, from uint64) (table dedup.Table, err error) {
	err = scanSends(log, from, func(position uint64, record *statepb.Record) error {
		noteSend(&table, position, record)
		return nil
	})
	return table, err
}

// dedupOutlived reports whether every send has left the window by clock, while
// the state, whose time moves only with entries, still has some inside it.
func (f *FSM) dedupOutlived(clock int64) bool {
	last := f.root.LastSendClock
	return last != 0 && last >= f.root.DedupFloorClock && last < clock-f.root.Settings.GetDedupWindowMs()
}
