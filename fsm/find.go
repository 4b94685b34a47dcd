package fsm

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/fsm/dedup"
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A look-up reads the commit log from its newest segment back, beside apply. An
// index of ids and keys would be quicker, but every send would pay for it.

const (
	// findBytes is about how much of the log one page reads.
	findBytes = 128 << 20
	// twinMillis is how far apart messages are looked for whose clients gave them the
	// same id. They did so in the same second.
	twinMillis = 60_000
)

// Sighting is a message that Find found, with what makes its handle.
type Sighting struct {
	*apipb.Found
	TopicID, Position uint64
}

// findPage is where a search goes on: below a position, and back to a time on the lease clock.
type findPage struct {
	before uint64
	since  int64
}

const findPageFormat = "%d@%d"

func (p findPage) String() string { return fmt.Sprintf(findPageFormat, p.before, p.since) }

// Find returns a page of the messages with an id or a key, as they stand at a
// cluster time, and names the next page.
func (f *FSM) Find(request *apipb.FindRequest, now int64) (page []Sighting, nextPage string, err error) {
	at := findPage{before: math.MaxUint64}
	if request.Page != "" {
		if _, err := fmt.Sscanf(request.Page, findPageFormat, &at.before, &at.since); err != nil {
			return nil, "", fault.BadPage(request.Page, "this list")
		}
	}
	var topicID uint64
	if request.Topic != "" {
		if topicID, err = f.TopicID(request.Topic); err != nil {
			return nil, "", err
		}
	}
	read, replyBytes := int64(0), 0
	for _, extent := range slices.Backward(f.log.Load().Extents()) {
		if extent.Start >= at.before {
			continue
		}
		if read >= findBytes {
			return page, at.String(), nil
		}
		positions, firstClock, err := f.search(request, topicID, extent.Start, min(extent.End, at.before))
		if err != nil {
			return nil, "", f.unreadable(extent.Start, err)
		}
		for _, position := range slices.Backward(positions) {
			sighting, record, err := f.sight(position, now)
			if err != nil {
				return nil, "", err
			} else if sighting.Found == nil {
				continue
			}
			if replyBytes += sighting.SizeVT(); len(page) == limits.Batch || replyBytes > limits.ReplyBytes && len(page) > 0 {
				return page, findPage{position + 1, at.since}.String(), nil
			}
			switch page = append(page, sighting); {
			case record.Origin != nil || request.MessageId == "":
			case sighting.Twin == 0:
				return page, "", nil
			default:
				at.since = cmp.Or(at.since, record.Clock-twinMillis)
			}
		}
		if firstClock < at.since {
			break
		}
		read, at.before = read+extent.Length, extent.Start
	}
	return page, "", nil
}

// search also returns when the first record that it read was written.
func (f *FSM) search(request *apipb.FindRequest, topicID, from, to uint64) (positions []uint64, firstClock int64, err error) {
	sought, firstClock := []byte(cmp.Or(request.MessageId, request.Key)), int64(math.MaxInt64)
	err = f.log.Load().Scan(from, to, func(position uint64, payload []byte) error {
		if firstClock != math.MaxInt64 && !bytes.Contains(payload, sought) {
			return nil
		}
		record, message := &statepb.Record{}, &apipb.Message{}
		if err := record.UnmarshalVTUnsafe(payload); err != nil {
			return err
		}
		firstClock = min(firstClock, record.Clock)
		err := message.UnmarshalVTUnsafe(record.Message)
		if (topicID == 0 || record.TopicId == topicID) && (record.Id == request.MessageId || slices.Contains(message.Keys, request.Key)) {
			positions = append(positions, position)
		}
		return err
	})
	return positions, firstClock, err
}

// sight describes the record at a position, unless it is no longer a message.
func (f *FSM) sight(position uint64, now int64) (sighting Sighting, record *statepb.Record, err error) {
	record, message, err := f.readMessage(position)
	if errors.Is(err, errCompacted) {
		return sighting, nil, nil
	} else if err != nil {
		return sighting, nil, f.unreadable(position, err)
	}
	sighting = Sighting{TopicID: record.TopicId, Position: position}
	// A timer may fire between the two looks, and then the second is repeated.
	for unplaced := true; unplaced && err == nil; {
		offset := record.Offset
		if offset == nil && !record.Half {
			if offset, err = f.firedAt(record.TopicId, position); err != nil {
				break
			}
		}
		sighting.Found, err = look(f, func() (found *apipb.Found, _ error) {
			found, unplaced = f.describeRecord(record, message, position, offset, f.clockAt(now))
			return found, nil
		})
	}
	return sighting, record, err
}

// firedAt returns the offset of a timer's message, or nil if it is not in its topic.
func (f *FSM) firedAt(topic, position uint64) (*uint64, error) {
	var (
		index queue.Reader
		near  uint64
	)
	view, err := look(f, func() (_ *kv.View, err error) {
		due, pending, known := f.timers.Due(topic, position)
		if pending || !known {
			return nil, nil
		}
		// It became visible when it was due or later, and mostly at once.
		if near, err = f.queues.Index(topic).Search(due); err != nil {
			return nil, f.damage(err)
		}
		index = f.queues.Index(topic).Snapshot(&queue.BlockCache{})
		return f.keyed.View()
	})
	if view == nil {
		return nil, err
	}
	offset, err := index.Find(view, near, position)
	if err = errors.Join(err, view.Close()); offset == nil {
		return nil, fault.New(apipb.Code_UNAVAILABLE, "a timer that has fired is not in its topic's index (%v); try again", err)
	}
	return offset, nil
}

// describeRecord says unplaced of a timer that has fired, if it is given no offset.
func (f *FSM) describeRecord(record *statepb.Record, message *apipb.Message, position uint64, offset *uint64, clock int64) (_ *apipb.Found, unplaced bool) {
	topic := f.catalog.topicsByID[record.TopicId]
	found, at := &apipb.Found{TopicOffset: offset}, &statepb.Leased{}
	switch {
	case topic == nil:
		return nil, false
	case record.Half:
		if found.State = apipb.MessageState_MESSAGE_STATE_HALF; f.transactions.Get(position) == nil {
			return nil, false
		}
	case offset == nil:
		due, pending, known := f.timers.Due(topic.Id, position)
		if found.State, at.DueMs = apipb.MessageState_MESSAGE_STATE_SCHEDULED, due; !pending {
			return nil, known
		}
	case !f.queues.Index(topic.Id).Holds(*offset):
		return nil, false
	default:
		entry := f.entryAt(topic.Id, *offset)
		if found.RedrivenTo = f.groupOf(entry.Only).GetName(); entry.Only != 0 && found.RedrivenTo == "" {
			return nil, false
		}
		at = &statepb.Leased{Offset: *offset, VisibleMs: entry.Visible, DueMs: entry.Due}
		found.RedrivenToClient = f.audience.nameOf(entry.Only)
		for group, cursors := range f.cursorsByGroup(f.queues.Index(topic.Id)) {
			if len(cursors) == 0 && entry.Only == 0 {
				found.Fates = append(found.Fates, &apipb.Fate{Group: group.Name, State: apipb.GroupState_GROUP_STATE_NO_CLIENT})
			}
			for _, cursor := range cursors {
				if entry.IsFor(cursor.Group) {
					found.Fates = append(found.Fates, f.describeFate(cursor, record, message, *offset, entry, clock))
				}
			}
		}
		slices.SortFunc(found.Fates, func(a, b *apipb.Fate) int {
			return cmp.Or(strings.Compare(a.Group, b.Group), strings.Compare(a.ClientId, b.ClientId))
		})
	}
	found.Delivery = delivery(record, message, at)
	found.Delivery.Topic = topic.Name
	if dedup.Fingerprint(record.Fingerprint).MayCollide() {
		found.Twin = record.Fingerprint
	}
	return found, false
}

func (f *FSM) describeFate(cursor *queue.Cursor, record *statepb.Record, message *apipb.Message, offset uint64, entry queue.Entry, clock int64) *apipb.Fate {
	fate := cursor.Fate(offset, entry, clock)
	if cursor.Lite() && entry.Lite {
		h := f.liteHead(cursor, record.LiteTopic)
		subscribers, _ := f.lites.Subscribers(cursor.Group, record.LiteTopic)
		switch ready := fate.State == apipb.GroupState_GROUP_STATE_READY; {
		case ready && subscribers == 0:
			fate.State = apipb.GroupState_GROUP_STATE_UNSUBSCRIBED
		case ready && h.offset != offset:
			fate.State, fate.Behind = apipb.GroupState_GROUP_STATE_BLOCKED, h.offset
		}
	}
	if !f.passes(fate.Unless, f.subject(record, message), entry) {
		fate.State = apipb.GroupState_GROUP_STATE_FILTERED
	}
	described := &apipb.Fate{
		Group: f.groupOf(cursor.Group).Name, ClientId: f.audience.nameOf(cursor.Group), State: fate.State, Attempt: fate.Attempt, Holder: fate.Holder,
	}
	if fate.Until != 0 {
		described.NextVisibleMs = new(f.root.StampMs + fate.Until - f.root.Clock)
	}
	if fate.State == apipb.GroupState_GROUP_STATE_BLOCKED {
		// A damaged record must not stop the node here, where nothing changes.
		ahead, _ := readRecord(f.log.Load(), f.entryAt(cursor.Topic, fate.Behind).Position, nil)
		described.BlockedBy = strings.Clone(ahead.GetId())
	}
	return described
}
