package query

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/keyindex"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/primacy"
	"github.com/ferrymq/ferry/internal/refusal"
)

const (
	// A page ends once it has read findBytes of records, counting each as recordCost at least.
	findBytes  = 128 << 20
	recordCost = 2 << 10
	// maxCopies of one message are listed, beside its oldest. Each client of a broadcast group can make one.
	maxCopies = 10_000
)

// Hit is a copy of a message that Find found, with what its handle is made from.
type Hit struct {
	*apipb.Found
	TopicID, Position uint64
}

// Find returns a page of the messages with an id or a key, with their delivery status at a cluster
// time, and the next page's token. It leaves out the copies that are not visible.
func (r *Reader) Find(ctx context.Context, request *apipb.FindRequest, visible func(*apipb.Found) bool, now int64) (page []Hit, nextPage string, err error) {
	token := cmp.Or(request.Page, strconv.FormatUint(math.MaxUint64, 10))
	before, err := strconv.ParseUint(token, 10, 64)
	if err != nil {
		return nil, "", refusal.BadPage(request.Page)
	}
	var topicID uint64
	if request.Topic != "" {
		if topicID, err = r.TopicID(request.Topic); err != nil {
			return nil, "", err
		}
	}
	term := keyindex.Term{Text: cmp.Or(request.MessageId, request.Key), IsID: request.MessageId != ""}
	var f finder
	read := func(search *keyindex.Search) (err error) {
		f = finder{reader: r, request: request, topicID: topicID, visible: visible, now: now, search: search}
		page, nextPage, err = f.page(ctx, before)
		return err
	}
	err = r.keyIndex().Search(ctx, term, read)
	if err == nil && len(page) == 0 && nextPage == "" && f.read > 0 {
		// A commit or a redrive may have ended a record after the search began, and put its copy beyond it.
		err = r.keyIndex().Search(ctx, term, read)
	}
	switch {
	case errors.Is(err, keyindex.ErrTooCommon):
		return nil, "", refusal.SearchNeedsIndex()
	case errors.Is(err, keyindex.ErrBuilding):
		return nil, token, nil
	case err != nil && ctx.Err() != nil:
		return nil, "", refusal.SearchTimedOut()
	case disk.IsDamage(err) || errors.Is(err, commitlog.ErrClosed):
		return nil, "", r.unreadable(math.MaxUint64, err)
	}
	return page, nextPage, err
}

// FindPageAt returns the page that starts with the message whose oldest copy is at a position.
func FindPageAt(position uint64) string { return strconv.FormatUint(position+1, 10) }

// finder makes one page of a search. It lists a message where its oldest copy is, so pages
// neither split nor repeat one.
type finder struct {
	reader  *Reader
	request *apipb.FindRequest
	topicID uint64
	visible func(*apipb.Found) bool
	now     int64
	search  *keyindex.Search

	// copiesByID has nil for an id with no dead letter or redriven copy.
	copiesByID map[string]copiesByOldest
	read       int
}

// copiesByOldest has the positions of each message's copies, oldest first, under the first of them.
type copiesByOldest map[uint64][]uint64

func (f *finder) page(ctx context.Context, before uint64) (page []Hit, nextPage string, _ error) {
	f.copiesByID = make(map[string]copiesByOldest)
	messages, replyBytes := 0, 0
	for entry, err := range f.search.Before(before) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, "", err
		}
		if f.topicID != 0 && !entry.MayBeIn(f.topicID) {
			continue
		}
		if f.read >= findBytes {
			return page, FindPageAt(entry.Position), nil
		}
		copies, err := f.messageAt(ctx, entry.Position)
		if err != nil {
			return nil, "", err
		} else if len(copies) == 0 {
			continue
		}
		fitHistories(copies)
		for _, hit := range copies {
			hit.Message = uint32(messages + 1)
			replyBytes += hit.SizeVT()
		}
		if messages == limits.PageSize(f.request.Limit) || replyBytes > limits.ReplyBytes && messages > 0 {
			return page, FindPageAt(entry.Position), nil
		}
		page, messages = append(page, copies...), messages+1
	}
	return page, "", nil
}

// messageAt returns, newest first, the copies of the message whose oldest copy is at a position.
func (f *finder) messageAt(ctx context.Context, position uint64) ([]Hit, error) {
	oldest, stored, err := f.hitAt(position)
	if oldest.Found == nil || !f.wants(oldest, stored) {
		return nil, err
	}
	messages, err := f.copiesOf(ctx, stored.Id)
	if messages == nil || err != nil {
		return []Hit{oldest}, err
	}
	positions := messages[position]
	if len(positions) == 0 {
		return nil, nil
	}
	var copies []Hit
	// Only the primary copy keeps the content.
	primary := oldest
	for _, later := range slices.Backward(positions[max(1, len(positions)-maxCopies):]) {
		hit, _, err := f.hitAt(later)
		if err != nil {
			return nil, err
		} else if hit.Found == nil {
			continue
		}
		if copies = append(copies, hit); primacy.Compare(hit.Found, primary.Found) > 0 || primacy.Compare(hit.Found, primary.Found) == 0 && primary == oldest {
			hit, primary = primary, hit
		}
		if err := dropContent(hit.Found); err != nil {
			return nil, err
		}
	}
	return append(copies, oldest), nil
}

// dropContent leaves only the id of a copy's message, and lets go of the record's memory.
func dropContent(found *apipb.Found) error {
	found.Delivery.Message = &apipb.Message{Id: found.Delivery.Message.GetId()}
	encoded, err := found.MarshalVT()
	found.Reset()
	return cmp.Or(err, found.UnmarshalVT(encoded))
}

// wants reports whether a copy is in the topic that was asked for or came from it, and is visible.
func (f *finder) wants(hit Hit, stored *statepb.Record) bool {
	return f.visible(hit.Found) && (f.topicID == 0 || f.topicID == stored.TopicId || f.request.Topic == stored.Origin.GetTopic())
}

// copiesOf sorts the records with an id into messages. It returns nil if each is a message of its own.
func (f *finder) copiesOf(ctx context.Context, id string) (copiesByOldest, error) {
	if known, cached := f.copiesByID[id]; cached {
		return known, nil
	}
	var (
		positions []uint64
		copied    bool
	)
	for entry, err := range f.search.WithID(id) {
		if err != nil {
			return nil, err
		}
		positions, copied = append(positions, entry.Position), copied || entry.IsCopy()
	}
	var messages copiesByOldest
	if copied && len(positions) > 1 {
		// This is not counted, or an id of very many messages would be sorted again for each of them.
		defer func(read int) { f.read = read }(f.read)
		// Only live records count, so that the answer is the same whatever has been compacted.
		messages = make(copiesByOldest)
		seen, byOriginal := originals{newestIn: make(map[string]uint64)}, make(map[uint64][]uint64)
		for _, position := range slices.Backward(positions) {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			hit, stored, err := f.hitAt(position)
			if err != nil {
				return nil, err
			} else if hit.Found == nil || stored.Id != id {
				continue
			}
			if original := seen.of(position, hit.Delivery.Topic, stored); f.wants(hit, stored) {
				copies := append(byOriginal[original], position)
				byOriginal[original], messages[copies[0]] = copies, copies
			}
		}
	}
	f.copiesByID[strings.Clone(id)] = messages
	return messages, nil
}

// hitAt describes the record at a position. Found is nil if the record is dead, or lacks the id or key.
func (f *finder) hitAt(position uint64) (hit Hit, _ *statepb.Record, _ error) {
	r := f.reader
	stored, message, err := r.readSearchable(position)
	f.read += max(len(stored.GetMessage()), recordCost)
	if stored == nil || stored.Id != f.request.MessageId && !slices.Contains(message.Keys, f.request.Key) {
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
			found, err := match.describe(v, v.ClockAt(f.now))
			if retry = errors.Is(err, errJustFired); retry {
				return nil, nil
			}
			return found, err
		})
	}
	return hit, stored, err
}
