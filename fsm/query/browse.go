package query

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

const (
	// browseReads is about how many index entries are read in one hold of the state's lock.
	browseReads = 2048
	// browseHolds ends a page early, as among very many redriven copies.
	browseHolds = 256
)

// bookmark is a page's token: the gap just before an offset, and the way to go from there.
type bookmark struct {
	topicID, gap uint64
	backward     bool
}

const bookmarkFormat = "%d.%d.%t"

func (b bookmark) String() string { return fmt.Sprintf(bookmarkFormat, b.topicID, b.gap, b.backward) }

// browser collects one page of a topic's messages.
type browser struct {
	request *apipb.BrowseRequest
	// at moves as the page fills.
	at          bookmark
	page        []*statepb.Leased
	bytes       int
	full, ended bool
}

// Browse returns a page of a topic's messages, without the copies that redrives made.
func (r *Reader) Browse(ctx context.Context, request *apipb.BrowseRequest) (*apipb.BrowsePage, error) {
	b := &browser{request: request, at: bookmark{backward: request.NewestFirst}}
	if request.Page != "" {
		if _, err := fmt.Sscanf(request.Page, bookmarkFormat, &b.at.topicID, &b.at.gap, &b.at.backward); err != nil || b.at.String() != request.Page {
			return nil, refusal.BadPage(request.Page)
		}
	} else if request.NewestFirst {
		b.at.gap = math.MaxUint64
	}
	behind := b.at
	for holds := 0; !b.full && !b.ended && holds < browseHolds && ctx.Err() == nil; holds++ {
		if _, err := state.Read(r.state, func(v *state.View) (struct{}, error) { return struct{}{}, b.collect(v) }); err != nil {
			return nil, err
		}
	}
	reply, batch := &apipb.BrowsePage{}, r.Batch(b.at.topicID, b.page)
	startAt := func(gap uint64) {
		if r.state.Sharding() != nil {
			reply.Starts = append(reply.Starts, bookmark{b.at.topicID, gap, b.at.backward}.String())
		}
	}
	for i, at := range b.page {
		delivery, err := batch.Read(i)
		if err != nil {
			return nil, err
		} else if delivery != nil {
			delivery.Topic = request.Topic
			reply.Deliveries = append(reply.Deliveries, delivery)
			before, _ := b.gapsAround(at.Offset)
			startAt(before)
		}
	}
	if startAt(b.at.gap); !b.ended {
		reply.NextPage = b.at.String()
	}
	if behind.backward = !behind.backward; request.Page != "" {
		reply.PreviousPage = behind.String()
	}
	if b.at.backward != request.NewestFirst {
		slices.Reverse(reply.Deliveries)
		reply.NextPage, reply.PreviousPage = reply.PreviousPage, reply.NextPage
	}
	return reply, nil
}

// collect adds to the page, until it is full and another message is known to follow.
func (b *browser) collect(v *state.View) error {
	topic, err := v.Catalog.Topic(b.request.Topic)
	if err != nil {
		return err
	}
	if b.at.topicID = cmp.Or(b.at.topicID, topic.Id); b.at.topicID != topic.Id {
		return refusal.PageOfAnotherTopic(b.request.Topic)
	}
	request, index := b.request, v.Queues.Index(topic.Id)
	walk := &timeWalk{
		from: *cmp.Or(request.FromMs, new(int64(math.MinInt64))), to: *cmp.Or(request.ToMs, new(int64(math.MaxInt64))),
		jumps: v.Root.Fork.GetJumpClocks(), index: index,
	}
	first, next := index.First(), index.Next()
	var lite *liteWalk
	if request.LiteTopic == "" {
		first, next = b.narrow(first, next)
	} else {
		of, _ := v.LiteTopics.Get(topic.Id, request.LiteTopic)
		lite = &liteWalk{parentOf: func(offset uint64) uint64 {
			walk.reads++
			return v.LiteTopics.At(of, offset)
		}}
		lite.first, lite.next = b.narrow(of.First, of.Next)
	}
	for !b.full && !b.ended && walk.reads < browseReads {
		b.ended = !b.step(walk, lite, first, next)
	}
	return v.Damage.Report(walk.err)
}

func (b *browser) narrow(first, next uint64) (uint64, uint64) {
	if only := b.request.Offset; only != nil {
		return max(first, *only), min(next, *only+1)
	}
	return first, next
}

// step moves on to the next message in [first, next) that may be wanted, and reports whether there was one.
func (b *browser) step(walk *timeWalk, lite *liteWalk, first, next uint64) bool {
	if b.at.backward {
		next = min(next, b.at.gap)
	} else {
		first = max(first, b.at.gap)
	}
	if first >= next {
		return false
	}
	from, to := first, next-1
	if b.at.backward {
		from, to = to, from
	}
	if lite != nil {
		var found bool
		if from, found = lite.nearest(from, b.at.backward); !found || from < first || from >= next {
			return false
		}
	}
	switch message, found := walk.seek(from, to); {
	case !found:
		return false
	case lite != nil && message.offset != from: // The next step tells whether it is in the lite topic.
		b.at.gap, _ = b.gapsAround(message.offset)
	case message.Only != 0 || b.add(message):
		_, b.at.gap = b.gapsAround(message.offset)
	}
	return true
}

func (b *browser) gapsAround(offset uint64) (before, past uint64) {
	if b.at.backward {
		return offset + 1, offset
	}
	return offset, offset + 1
}

// add reports whether the page had room.
func (b *browser) add(message placed) bool {
	b.bytes += int(message.Length) + DeliveryBytes
	if b.full = len(b.page) == limits.PageSize(b.request.Limit) || len(b.page) > 0 && b.bytes > limits.ReplyBytes; !b.full {
		b.page = append(b.page, &statepb.Leased{Offset: message.offset, Position: message.Position, VisibleMs: message.Visible, DueMs: message.Due})
	}
	return !b.full
}
