package query

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// A search scans the commit log from its newest segment back, outside the lock. An index of
// ids and keys would be faster, but every send would pay for it.

const (
	// findBytes is about how much of the log one page reads.
	findBytes = 128 << 20
	// collisionMillis is how far back a search goes on after it finds a message whose id a
	// client generated. Such ids collide only within the same second.
	collisionMillis = 60_000
)

// Hit is a message that Find found, with what its handle is made from.
type Hit struct {
	*apipb.Found
	TopicID, Position uint64
}

// findPage is where a search resumes: below a position, and back to a time on the lease clock.
type findPage struct {
	before uint64
	since  int64
}

const findPageFormat = "%d@%d"

func (p findPage) String() string { return fmt.Sprintf(findPageFormat, p.before, p.since) }

// Find returns a page of the messages with an id or a key, with their delivery status at a
// cluster time, and the next page's token.
func (r *Reader) Find(request *apipb.FindRequest, now int64) (page []Hit, nextPage string, err error) {
	at := findPage{before: math.MaxUint64}
	if request.Page != "" {
		if _, err := fmt.Sscanf(request.Page, findPageFormat, &at.before, &at.since); err != nil {
			return nil, "", refusal.BadPage(request.Page)
		}
	}
	var topicID uint64
	if request.Topic != "" {
		if topicID, err = r.TopicID(request.Topic); err != nil {
			return nil, "", err
		}
	}
	read, replyBytes := int64(0), 0
	for _, extent := range slices.Backward(r.state.Log().Extents()) {
		if extent.Start >= at.before {
			continue
		}
		if read >= findBytes {
			return page, at.String(), nil
		}
		positions, firstClock, err := search(r.state.Log(), request, topicID, extent.Start, min(extent.End, at.before))
		if err != nil {
			return nil, "", r.unreadable(extent.Start, err)
		}
		for _, position := range slices.Backward(positions) {
			hit, stored, err := r.hitAt(position, now)
			if err != nil {
				return nil, "", err
			} else if hit.Found == nil {
				continue
			}
			if replyBytes += hit.SizeVT(); len(page) == limits.Batch || replyBytes > limits.ReplyBytes && len(page) > 0 {
				return page, findPage{position + 1, at.since}.String(), nil
			}
			switch page = append(page, hit); {
			case stored.Origin != nil || request.MessageId == "":
			case hit.Twin == 0:
				return page, "", nil
			default:
				at.since = cmp.Or(at.since, stored.Clock-collisionMillis)
			}
		}
		if firstClock < at.since {
			break
		}
		read, at.before = read+extent.Length, extent.Start
	}
	return page, "", nil
}

// search returns the positions of the matching records, and when the first record that it
// read was written.
func search(log *commitlog.Log, request *apipb.FindRequest, topicID, from, to uint64) (positions []uint64, firstClock int64, err error) {
	sought, firstClock := []byte(cmp.Or(request.MessageId, request.Key)), int64(math.MaxInt64)
	err = log.Scan(from, to, func(position uint64, payload []byte) error {
		if firstClock != math.MaxInt64 && !bytes.Contains(payload, sought) {
			return nil
		}
		stored := &statepb.Record{}
		if err := stored.UnmarshalVTUnsafe(payload); err != nil {
			return err
		}
		firstClock = min(firstClock, stored.Clock)
		message, err := record.Message(stored)
		if (topicID == 0 || stored.TopicId == topicID) && (stored.Id == request.MessageId || slices.Contains(message.Keys, request.Key)) {
			positions = append(positions, position)
		}
		return err
	})
	return positions, firstClock, err
}

// errJustFired says that a timer fired after its offset was looked for.
var errJustFired = errors.New("the timer has just fired")

// hitAt describes the record at a position. Found is nil if the record is dead.
func (r *Reader) hitAt(position uint64, now int64) (hit Hit, _ *statepb.Record, _ error) {
	stored, message, err := r.readUnlessCompacted(position)
	if stored == nil {
		return hit, nil, err
	}
	hit = Hit{TopicID: stored.TopicId, Position: position}
	for retry := true; retry && err == nil; {
		match := candidate{stored: stored, message: message, position: position, offset: stored.Offset}
		if match.offset == nil && !stored.Half {
			if match.offset, err = r.firedAt(stored.TopicId, position); err != nil {
				break
			}
		}
		hit.Found, err = state.Read(r.state, func(v *state.View) (*apipb.Found, error) {
			found, err := match.describe(v, v.ClockAt(now))
			if retry = errors.Is(err, errJustFired); retry {
				return nil, nil
			}
			return found, err
		})
	}
	return hit, stored, err
}

// firedAt returns the offset of a timer's message, or nil if the message is not in its topic.
func (r *Reader) firedAt(topic, position uint64) (*uint64, error) {
	var (
		index queue.Reader
		near  uint64
	)
	rows, err := state.Read(r.state, func(v *state.View) (_ *kv.View, err error) {
		due, pending, known := v.Timers.Due(topic, position)
		if pending || !known {
			return nil, nil
		}
		// The message became visible when it was due or later, and usually at once.
		if near, err = v.Queues.Index(topic).Search(due); err != nil {
			return nil, v.Damage.Report(err)
		}
		rows, err := v.KVSnapshot()
		index = v.Queues.Index(topic).Snapshot(queue.NewBlockCache(rows))
		return rows, err
	})
	if rows == nil {
		return nil, err
	}
	offset, err := index.Find(rows, near, position)
	if err = errors.Join(err, rows.Close()); offset == nil {
		return nil, refusal.FiredTimerNotIndexed(err)
	}
	return offset, nil
}
