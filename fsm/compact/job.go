package compact

import (
	"slices"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/fsm/txn"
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
	gain, stubBytes, err := j.gain(log)
	if err != nil {
		return nil, err
	}
	if merging := isSmallPack(j.chosen) && len(j.run) > 1; j.divisor*gain < j.chosen.Length && !merging {
		j.measured, j.garbage = []commitlog.Extent{j.chosen}, &statepb.Garbage{DeadBytes: gain, StubBytes: stubBytes}
		return nil, nil
	}
	left := &statepb.Garbage{}
	packed, err := log.Pack(j.run[0].Start, j.run[len(j.run)-1].End, func(position uint64, payload []byte) ([]byte, error) {
		kept, stub, err := j.keep(position, payload)
		if stub {
			left.StubBytes += int64(commitlog.PackedBytes(len(kept)))
		}
		return kept, err
	})
	if err != nil {
		return nil, err
	}
	j.measured, j.garbage = j.run, left
	return &packed, nil
}

// gain measures what rewriting the chosen segment would save now, and what more once its
// stubs have left the dedup window.
func (j *Job) gain(log *commitlog.Log) (now, later int64, err error) {
	err = log.Scan(j.chosen.Start, j.chosen.End, func(position uint64, payload []byte) error {
		if j.chosen.Packed {
			now += int64(commitlog.PackedBytes(len(payload)))
		} else {
			now += int64(commitlog.RecordBytes(len(payload)))
		}
		kept, stub, err := j.keep(position, payload)
		if kept != nil {
			now -= int64(commitlog.PackedBytes(len(kept)))
		}
		if stub {
			later += int64(commitlog.PackedBytes(len(kept)))
		}
		return err
	})
	return now, later, err
}

// keep returns what must stay of a record: all of it, nil, or for a dead send inside the
// dedup window a stub without the message.
func (j *Job) keep(position uint64, payload []byte) (kept []byte, stub bool, err error) {
	var stored statepb.Record
	if err := stored.UnmarshalVTUnsafe(payload); err != nil {
		return nil, false, err
	}
	index, live := j.live.Indexes[stored.TopicId]
	if live && stored.Offset != nil {
		live = index.Holds(*stored.Offset)
	} else if live {
		live, err = j.needs(&stored, position)
	}
	switch {
	case live || err != nil:
		return payload, false, err
	case position < j.dedupFrom || record.IsCopy(&stored):
		return nil, false, nil
	}
	stored.Message = nil
	kept, err = stored.MarshalVT()
	return kept, true, err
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
