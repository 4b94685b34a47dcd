package leader

import (
	"context"

	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// These are the steps of a replace that reaches other shards. See strays.go in package broker.

// NoteStrayKeys records that a key of this shard may be on a timer in another.
func (l *Leader) NoteStrayKeys(ctx context.Context, topic *apipb.Name) (*apipb.Empty, error) {
	noted, err := l.fsm.Query().HasStrayKeys(topic.Name)
	if err == nil && !noted {
		_, err = l.shard.Propose(ctx, &statepb.Command{Kind: &statepb.Command_NoteStrayKeys{NoteStrayKeys: topic}})
	}
	return &apipb.Empty{}, err
}

// HasStrayKeys reports whether NoteStrayKeys may have been called for a topic.
func (l *Leader) HasStrayKeys(_ context.Context, topic *apipb.Name) (*forwardpb.StrayKeys, error) {
	noted, err := l.fsm.Query().HasStrayKeys(topic.Name)
	return &forwardpb.StrayKeys{Possible: noted}, err
}

// LogEnd returns a position above that of every message stored so far.
func (l *Leader) LogEnd(context.Context, *apipb.Empty) (*statepb.Moment, error) {
	return l.fsm.Plan().Moment(l.shard.Now())
}

// TimersStoredAt says when some delayed messages were stored.
func (l *Leader) TimersStoredAt(_ context.Context, request *apipb.CancelRequest) (*forwardpb.StoredTimes, error) {
	times, signer := &forwardpb.StoredTimes{}, l.signer(request.Topic, "")
	for _, text := range request.Handles {
		name, _, err := signer.TimerName(text)
		if err != nil {
			return nil, err
		}
		stored, err := l.fsm.Query().ReadTimer(name.Position, 0)
		if err != nil {
			return nil, err
		}
		times.StoredMs = append(times.StoredMs, stored.GetStoredMs())
	}
	return times, nil
}

// ReplaceStrays cancels the timers that messages on another shard replace. It needs no request id,
// since it names only older timers.
func (l *Leader) ReplaceStrays(ctx context.Context, request *forwardpb.StrayReplace) (*forwardpb.Counts, error) {
	produce, stored := &statepb.Produce{Topic: request.Topic}, make([]*statepb.Stored, len(request.Keys))
	for i, key := range request.Keys {
		before, found, err := replaceable(l.term, request, key)
		if err != nil {
			return nil, err
		}
		produce.Messages = append(produce.Messages, &statepb.Produced{ReplaceToken: filter.KeyToken(key.Key)})
		stored[i] = &statepb.Stored{Position: before, Unfinished: found}
	}
	cancelled, err := l.finishReplaces(ctx, produce, stored)
	counts := &forwardpb.Counts{Counts: make([]uint64, len(stored))}
	for i, outcome := range cancelled {
		counts.Counts[i] = outcome.Count
	}
	return counts, err
}

// replaceable returns the position below which a key's timers are replaced, and whether there are any.
func replaceable(t *term, request *forwardpb.StrayReplace, key *forwardpb.StrayReplace_Key) (before uint64, found bool, _ error) {
	list := &apipb.TimersRequest{Topic: request.Topic, Key: key.Key}
	for {
		page, next, err := t.fsm.Query().Timers(list)
		if err != nil {
			return 0, false, err
		}
		for _, pending := range page {
			if pending.Position >= request.Before || key.StoredMs == nil {
				return request.Before, found || pending.Position < request.Before, nil
			}
			stored, err := t.fsm.Query().ReadTimer(pending.Position, 0)
			if err != nil || stored.GetStoredMs() > *key.StoredMs {
				return pending.Position, found, err
			}
			found = true
		}
		if list.Page = next; next == "" {
			return request.Before, found, nil
		}
	}
}
