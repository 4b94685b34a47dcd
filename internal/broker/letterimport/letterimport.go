// Package letterimport imports into a dead-letter queue that has a part on each shard. It has no state.
//
// A letter must be on a shard of its origin topic, to be redriven. So every part gets every stretch of a
// stream, with only its own letters, and keeps a position of its own. The queue's position is the lowest
// of these, and a part that is ahead passes over what it has had.
package letterimport

import (
	"maps"
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Part applies a request on one shard.
type Part func(*apipb.ImportRequest) (*apipb.ImportResponse, error)

// Import is a Part for the whole queue. Places has, for each item, the index of its part.
func Import(parts []Part, request *apipb.ImportRequest, places []int) (*apipb.ImportResponse, error) {
	positions := make([]*apipb.ImportPosition, len(parts))
	for i, part := range parts {
		// An empty stretch changes nothing, whether or not it is the expected one.
		response, err := part(&apipb.ImportRequest{Topic: request.Topic, Stream: request.Stream, Expected: new(uint64)})
		if err != nil {
			return nil, err
		}
		positions[i] = response.Position
	}
	before := merge(positions)
	if (before == nil) != (request.Expected == nil) || before.GetNext() != request.GetExpected() {
		return &apipb.ImportResponse{Position: before}, nil
	}
	// A part with no position holds none back, so each needs one before any other moves on.
	for i, part := range parts {
		if positions[i] == nil {
			response, err := part(opening(request, before))
			if err != nil {
				return nil, err
			}
			positions[i] = response.Position
		}
	}
	whole := &apipb.ImportResponse{Applied: true, Stored: &apipb.ImportCounts{}}
	for i, part := range parts {
		from := positions[i].GetNext()
		own := &apipb.ImportRequest{
			Topic: request.Topic, Stream: request.Stream, Expected: &from, Next: max(request.Next, from), Readers: request.Readers, LastChecksum: request.LastChecksum,
		}
		for at, item := range request.Items {
			if places[at] == i && item.Offset >= from {
				own.Items = append(own.Items, item)
			}
		}
		response, err := part(own)
		if err != nil {
			return nil, err
		}
		positions[i], whole.Applied = response.Position, whole.Applied && response.Applied
		add(whole.Stored, response.Stored)
	}
	whole.Position = merge(positions)
	return whole, nil
}

// opening starts a part where the queue is, which may be nowhere yet.
func opening(request *apipb.ImportRequest, queue *apipb.ImportPosition) *apipb.ImportRequest {
	open := &apipb.ImportRequest{Topic: request.Topic, Stream: request.Stream, Queue: request.Queue}
	switch {
	case queue != nil:
		open.Next, open.Oldest, open.LastChecksum = queue.Next, queue.Oldest, queue.LastChecksum
	case len(request.Items) > 0:
		open.Next, open.Oldest = request.Items[0].Offset, request.Oldest
	default:
		open.Next, open.Oldest, open.LastChecksum = request.Next, request.Oldest, request.LastChecksum
	}
	return open
}

// merge returns nil if all are nil.
func merge(positions []*apipb.ImportPosition) (merged *apipb.ImportPosition) {
	positions = slices.DeleteFunc(slices.Clone(positions), func(position *apipb.ImportPosition) bool { return position == nil })
	held, readers := uint64(0), make(map[string]*apipb.ImportReader)
	for _, position := range positions {
		if held += position.Held; merged == nil || position.Next < merged.Next {
			merged = position.CloneVT()
		}
		for _, reader := range position.Readers {
			readers[reader.Group] = &apipb.ImportReader{Group: reader.Group, Offset: reader.Offset}
		}
	}
	if merged == nil {
		return nil
	}
	merged.Held, merged.Readers = held, nil
	for _, group := range slices.Sorted(maps.Keys(readers)) {
		whole := readers[group]
		for _, position := range positions {
			own := &apipb.ImportReader{Held: position.Held}
			if at := slices.IndexFunc(position.Readers, func(reader *apipb.ImportReader) bool { return reader.Group == group }); at >= 0 {
				own = position.Readers[at]
			}
			whole.Offset, whole.Held = min(whole.Offset, own.Offset), whole.Held+own.Held
		}
		merged.Readers = append(merged.Readers, whole)
	}
	return merged
}

// Status merges a page of each part's status. The page ends where the shortest of them does.
func Status(pages []*apipb.ImportStatus) *apipb.ImportStatus {
	status := &apipb.ImportStatus{Scheduled: &apipb.ImportCounts{}, Refused: &apipb.ImportCounts{}}
	streams, ends := make(map[string][]*apipb.ImportPosition), []string{}
	for _, page := range pages {
		add(status.Scheduled, page.GetScheduled())
		add(status.Refused, page.GetRefused())
		for i, position := range page.GetPositions() {
			if streams[position.Stream] = append(streams[position.Stream], position); i == len(page.Positions)-1 {
				ends = append(ends, position.Stream)
			}
		}
	}
	for _, stream := range slices.Sorted(maps.Keys(streams)) {
		if stream <= slices.Min(ends) {
			status.Positions = append(status.Positions, merge(streams[stream]))
		}
	}
	return status
}

func add(sum, counts *apipb.ImportCounts) {
	sum.Messages += counts.GetMessages()
	sum.Timers += counts.GetTimers()
	sum.Retries += counts.GetRetries()
	sum.DeadLetters += counts.GetDeadLetters()
}
