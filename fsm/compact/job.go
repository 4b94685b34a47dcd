package compact

import (
	"slices"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/fsm/txn"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/timer"
)

// Live is all that compaction sees of the state: which records were in use when the job was
// picked. A record that was dead then stays dead.
type Live struct {
	// Indexes has each topic's index.
	Indexes map[uint64]queue.Reader
	// Rows has the pending timers and the undecided transactions.
	Rows *kv.View
	// Removed lists the dead records in a range of positions that look-ups still find, as of Clock.
	Removed func(from, to uint64) ([]uint64, error)
	Clock   int64
}

// Job is one rewrite.
type Job struct {
	chosen  commitlog.Extent
	divisor int64
	// run is the chosen segment with the small packs around it.
	run []commitlog.Extent
	// estimated is the dead bytes of each segment in the run, when the job was picked.
	estimated map[uint64]int64
	dedupFrom uint64

	live Live
	// needed has the positions of the live timers by topic, and of the half messages under 0.
	needed map[uint64][]uint64
	// removed has the run's positions from live.Removed, in order.
	removed []uint64

	// Run sets these: the garbage that is left in some segments.
	measured []commitlog.Extent
	garbage  *statepb.Garbage
}

// Bytes is the size of the chosen segment.
func (j *Job) Bytes() int64 { return j.chosen.Length }

// Run measures the chosen segment, since its garbage is only an estimate, and rewrites it if
// that pays. It returns the new pack, or nil. An error leaves the log as it was.
func (j *Job) Run(log *commitlog.Log, live Live) (*commitlog.Extent, error) {
	j.live, j.needed = live, make(map[uint64][]uint64)
	from, to := j.run[0].Start, j.run[len(j.run)-1].End
	removed, err := live.Removed(from, to)
	if err != nil {
		return nil, err
	}
	j.removed = slices.Sorted(slices.Values(removed))
	found, err := j.measure(log)
	if err != nil {
		return nil, err
	}
	if merging := isSmallPack(j.chosen) && len(j.run) > 1; j.divisor*found.DeadBytes < j.chosen.Length && !merging {
		j.measured, j.garbage = []commitlog.Extent{j.chosen}, found
		return nil, nil
	}
	left := &statepb.Garbage{RememberedClock: live.Clock}
	packed, err := log.Pack(from, to, func(position uint64, payload []byte) ([]byte, error) { return j.keep(position, payload, left) })
	if err != nil {
		return nil, err
	}
	j.measured, j.garbage = j.run, left
	return &packed, nil
}

// measure finds what rewriting the chosen segment would save now, and what more once its
// stubs are no longer needed.
func (j *Job) measure(log *commitlog.Log) (*statepb.Garbage, error) {
	found := &statepb.Garbage{RememberedClock: j.live.Clock}
	err := log.Scan(j.chosen.Start, j.chosen.End, func(position uint64, payload []byte) error {
		if j.chosen.Packed {
			found.DeadBytes += int64(commitlog.PackedBytes(len(payload)))
		} else {
			found.DeadBytes += int64(commitlog.RecordBytes(len(payload)))
		}
		kept, err := j.keep(position, payload, found)
		if kept != nil {
			found.DeadBytes -= int64(commitlog.PackedBytes(len(kept)))
		}
		return err
	})
	return found, err
}

// keep returns what must stay of a record: all of it, nil, or a stub, which it counts in stubs. The stub
// of a removed message that is remembered has its keys. That of a send inside the dedup window has no message.
func (j *Job) keep(position uint64, payload []byte, stubs *statepb.Garbage) (kept []byte, err error) {
	var stored statepb.Record
	if err := stored.UnmarshalVTUnsafe(payload); err != nil {
		return nil, err
	}
	index, hasTopic := j.live.Indexes[stored.TopicId]
	live := hasTopic
	if live && stored.Offset != nil {
		live = index.Holds(*stored.Offset)
	} else if live {
		live, err = j.needs(&stored, position)
	}
	count := &stubs.StubBytes
	switch _, remembered := slices.BinarySearch(j.removed, position); {
	case live || err != nil:
		return payload, err
	case remembered && hasTopic:
		if count = &stubs.RememberedBytes; stored.Offset == nil && !stored.Half {
			count = &stubs.CancelledBytes
		}
		err = keepKeys(&stored)
	case position < j.dedupFrom || record.IsCopy(&stored):
		return nil, nil
	default:
		stored.Message, stored.KeysOnly = nil, false
	}
	if err == nil {
		kept, err = stored.MarshalVT()
	}
	*count += int64(commitlog.PackedBytes(len(kept)))
	return kept, err
}

func keepKeys(stored *statepb.Record) error {
	message, err := record.Message(stored)
	if err == nil {
		stored.KeysOnly = true
		stored.Message, err = (&apipb.Message{Keys: message.Keys}).MarshalVT()
	}
	return err
}

// needs reports whether a timer or a half message is live. It scans the rows of the whole
// run once, because a lookup for each record would pass the same tombstones again and again.
func (j *Job) needs(stored *statepb.Record, position uint64) (needed bool, err error) {
	topic, from, to := stored.TopicId, j.run[0].Start, j.run[len(j.run)-1].End
	if stored.Half {
		topic = 0
	}
	positions, known := j.needed[topic]
	if !known {
		if stored.Half {
			positions, err = txn.Needed(j.live.Rows, from, to)
		} else {
			positions, err = timer.Needed(j.live.Rows, topic, from, to)
		}
		j.needed[topic] = positions
	}
	_, needed = slices.BinarySearch(positions, position)
	return needed, err
}
