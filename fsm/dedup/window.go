package dedup

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Replicas must agree on these.
const (
	// The last guaranteedMillis of the window hold at any rate of sends. The rest holds only
	// for about the latest MaxSends, so that a long window costs neither memory nor startup time.
	// Below feature level 3, MaxSends bounds the whole window.
	guaranteedMillis = 120_000
	MaxSends         = 2_000_000
	// SendsPerMark is how often the root notes the clock, to know how old the MaxSends-th send is.
	SendsPerMark = 250_000
)

var errEndOfBlock = errors.New("the block has ended")

// Window makes sends idempotent by message id. Its bounds are replicated, in the root. Its
// table is rebuilt from the commit log. Only Bytes is safe for concurrent use.
type Window struct {
	root  *statepb.Root
	log   *commitlog.Log
	table Table
	bytes atomic.Int64
}

// Load rebuilds the window from the sends at and after a position that From gave.
func (w *Window) Load(root *statepb.Root, log *commitlog.Log, from uint64) error {
	w.root, w.log, w.table = root, log, Table{}
	return w.scanSends(from, func(position uint64, sent *statepb.Record) error {
		w.index(position, sent)
		return nil
	})
}

// From is the position of the oldest send in the window, or the end of the log.
func (w *Window) From() uint64 {
	if oldest, exists := w.table.Oldest(); exists {
		return oldest.Position
	}
	return w.log.End()
}

// Prefetch speeds up a Find for each message of a batch. It changes nothing.
func (w *Window) Prefetch(topic uint64, messages []*statepb.Produced) {
	var keys [64]uint64
	for chunk := range slices.Chunk(messages, len(keys)) {
		for i, message := range chunk {
			keys[i] = Key(topic, message.Id, Fingerprint(message.Fingerprint))
		}
		w.table.Prefetch(keys[:len(chunk)])
	}
}

// Find returns the receipt of the send that a message repeats, or nil. A conflict is a
// different message that an application gave the same id.
func (w *Window) Find(topic uint64, message *statepb.Produced) (first *statepb.Stored, conflict bool, err error) {
	mine := Fingerprint(message.Fingerprint)
	visit := func(position uint64, sent *statepb.Record, newer uint64) {
		switch theirs := Fingerprint(sent.Fingerprint); {
		case sent.TopicId != topic || sent.Id != message.Id || sent.Clock < w.root.DedupFloorClock:
		case theirs == 0 && newer >= MaxSends:
		case theirs == 0 && message.Queue != nil: // No classic client's send was stored below feature level 3.
		case theirs == mine || theirs == 0 || mine == 0 && !theirs.MayCollide():
			first = record.Receipt(position, sent)
			first.Duplicate = true
		case !mine.MayCollide() && !theirs.MayCollide():
			conflict = true
		}
	}
	err = w.visitSends(Key(topic, message.Id, mine), visit)
	// The first try may have been stored below feature level 3, with no fingerprint.
	if err == nil && mine.MayCollide() && first == nil && w.table.HasMarked() {
		err = w.visitSends(Key(topic, message.Id, 0), visit)
	}
	return first, conflict, err
}

// visitSends visits every send in the blocks that may hold a key, with the number of sends since.
func (w *Window) visitSends(key uint64, visit func(position uint64, sent *statepb.Record, newer uint64)) error {
	for block := range w.table.Find(key) {
		number := block.Number
		err := w.scanSends(block.Position, func(position uint64, sent *statepb.Record) error {
			number++
			if visit(position, sent, w.table.Sends()-number); number == block.Number+block.Count {
				return errEndOfBlock
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEndOfBlock) {
			return record.AsDamage(err)
		}
	}
	return nil
}

func (w *Window) scanSends(from uint64, visit func(position uint64, sent *statepb.Record) error) error {
	var sent statepb.Record
	return w.log.Scan(from, w.log.End(), func(position uint64, payload []byte) error {
		sent = statepb.Record{}
		if err := sent.UnmarshalVTUnsafe(payload); err != nil || record.IsCopy(&sent) {
			return err
		}
		return visit(position, &sent)
	})
}

func (w *Window) index(position uint64, sent *statepb.Record) {
	w.table.Add(Key(sent.TopicId, sent.Id, Fingerprint(sent.Fingerprint)), position, sent.Clock)
	if sent.Fingerprint == 0 {
		w.table.Mark()
	}
}

// Add remembers a send that has just been stored.
func (w *Window) Add(position uint64, sent *statepb.Record) {
	w.index(position, sent)
	w.root.LastSendClock = w.root.Clock
	if marks := w.root.SendMarks; marks != nil {
		if marks.SendsSince = (marks.SendsSince + 1) % SendsPerMark; marks.SendsSince == 0 {
			marks.Clocks = append(marks.Clocks[max(0, len(marks.Clocks)-MaxSends/SendsPerMark):], w.root.Clock)
		}
	}
}

// Advance moves the start of the window after the lease clock has moved.
func (w *Window) Advance() {
	w.root.DedupFloorClock = max(w.root.DedupFloorClock, w.root.Clock-w.Millis(w.root.Clock))
}

// Millis is the window's effective length at a time on the lease clock.
func (w *Window) Millis(clock int64) int64 {
	window := w.root.Settings.GetDedupWindowMs()
	if marks := w.root.SendMarks.GetClocks(); len(marks) > MaxSends/SendsPerMark {
		return min(window, max(clock-marks[0], guaranteedMillis))
	}
	return window
}

// Trim frees the memory of the sends that have left the window.
func (w *Window) Trim() {
	w.table.Trim(func(block Block) bool {
		return block.Clock < w.root.DedupFloorClock || w.root.FeatureLevel < 3 && w.table.Sends()-block.Number-block.Count >= MaxSends
	})
	w.bytes.Store(w.table.Bytes())
}

// Len counts the sends in memory.
func (w *Window) Len() uint64 { return w.table.Len() }

// Bytes is the memory that the window took at the last Trim.
func (w *Window) Bytes() int64 { return w.bytes.Load() }

// Stale reports whether every send has left the window by clock while the state still
// holds some. The state's time moves only with entries, so an idle cluster needs one.
func (w *Window) Stale(clock int64) bool {
	last := w.root.LastSendClock
	return last != 0 && last >= w.root.DedupFloorClock && last < clock-w.root.Settings.GetDedupWindowMs()
}
