package broker

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/shardkey"
)

// A timer is stored on the shard of one key, so its other keys may stray from theirs. Before the
// first such timer is stored, the shards of those keys record that for good. A replace on such a
// shard also cancels on the topic's other shards. Any other replace stays on its own.

var (
	noteStrayKeysCall  = onLeader(forwardpb.LeaderServer.NoteStrayKeys)
	hasStrayKeysCall   = onLeader(forwardpb.LeaderServer.HasStrayKeys)
	logEndCall         = onLeader(forwardpb.LeaderServer.LogEnd)
	timersStoredAtCall = onLeader(forwardpb.LeaderServer.TimersStoredAt)
	replaceStraysCall  = onLeader(forwardpb.LeaderServer.ReplaceStrays)
)

// strayKeys remembers which shards have recorded stray keys.
type strayKeys struct {
	// noted has, for each topicOnShard, the revision of the call that found out. A topic that is
	// created again has a later one.
	noted sync.Map
}

type topicOnShard struct {
	topic string
	shard uint32
}

func (s *strayKeys) known(ctx context.Context, topic string, shard *dispatcher) bool {
	revision, _ := s.noted.Load(topicOnShard{topic, shard.id})
	return revision == leader.RevisionOf(ctx)
}

func (s *strayKeys) remember(ctx context.Context, topic string, shard *dispatcher) {
	s.noted.Store(topicOnShard{strings.Clone(topic), shard.id}, leader.RevisionOf(ctx))
}

// note must come before messages are stored at a place among a topic's shards. Its context is that of onShards.
func (s *strayKeys) note(ctx context.Context, shards []*dispatcher, place int, topic string, messages []*apipb.Message) error {
	if len(shards) == 1 {
		return nil
	}
	var unaware []*dispatcher
	for _, message := range messages {
		for key := range shardkey.Strays(message, place, len(shards)) {
			if shard := shards[shardkey.Of(key).Among(len(shards))]; !slices.Contains(unaware, shard) && !s.known(ctx, topic, shard) {
				unaware = append(unaware, shard)
			}
		}
	}
	_, errs := onEach(unaware, func(_ int, shard *dispatcher) (*apipb.Empty, error) {
		done, err := noteStrayKeysCall.call(ctx, shard, &apipb.Name{Name: topic})
		if err == nil {
			s.remember(ctx, topic, shard)
		}
		return done, err
	})
	return unsent(cmp.Or(errs...))
}

// around runs store, which sends a request to a place among its topic's shards, with all that
// stray keys need before and after.
func (s *strayKeys) around(
	ctx context.Context, shards []*dispatcher, place int, request *apipb.SendRequest, store func() (*apipb.SendResponse, error),
) (*apipb.SendResponse, error) {
	if err := s.note(ctx, shards, place, request.Topic, request.Messages); err != nil {
		return nil, err
	} else if len(shards) == 1 || !slices.ContainsFunc(request.Messages, limits.Replaces) {
		return store()
	}
	home, others := shards[place], slices.Delete(slices.Clone(shards), place, place+1)
	asked := home.route.Load()
	ends, err := s.logEnds(ctx, request.Topic, home, others)
	if err != nil {
		return nil, unsent(err)
	}
	response, err := store()
	if err != nil {
		return nil, err
	}
	if ends == nil && home.route.Load() != asked { // A deposed leader may have answered.
		ends, err = s.logEnds(ctx, request.Topic, home, others)
	}
	if ends != nil {
		err = replaceStrays(ctx, home, others, ends, request, response.Receipts)
	}
	if err != nil {
		return nil, fault.New(apipb.Code_OUTCOME_UNKNOWN, "the message is stored, and some of the timers that it replaces may be left (%v); it is safe to repeat", err)
	}
	return response, nil
}

// logEnds returns nil if no key of the home shard strays. Taken before a replace is stored, the
// ends keep two replaces on different shards from cancelling each other.
func (s *strayKeys) logEnds(ctx context.Context, topic string, home *dispatcher, others []*dispatcher) ([]*statepb.Moment, error) {
	if !s.known(ctx, topic, home) {
		if strays, err := hasStrayKeysCall.call(ctx, home, &apipb.Name{Name: topic}); err != nil || !strays.Possible {
			return nil, err
		}
		s.remember(ctx, topic, home)
	}
	ends, errs := onEach(others, func(_ int, shard *dispatcher) (*statepb.Moment, error) {
		return logEndCall.call(ctx, shard, &apipb.Empty{})
	})
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}
	return ends, nil
}

// replaceStrays cancels on the other shards, and adds to the receipts' counts.
func replaceStrays(ctx context.Context, home *dispatcher, others []*dispatcher, ends []*statepb.Moment, request *apipb.SendRequest, receipts []*apipb.Receipt) error {
	var (
		keys, repeats []*forwardpb.StrayReplace_Key
		replacing     []*apipb.Receipt
		handles       []string
	)
	for i, message := range request.Messages {
		if limits.Replaces(message) {
			key := &forwardpb.StrayReplace_Key{Key: limits.ReplacedKey(message)}
			if keys, replacing = append(keys, key), append(replacing, receipts[i]); receipts[i].Duplicate {
				repeats, handles = append(repeats, key), append(handles, receipts[i].Handle)
			}
		}
	}
	if len(repeats) > 0 { // A retry must take no timer that was sent after its first try.
		times, err := timersStoredAtCall.call(ctx, home, &apipb.CancelRequest{Topic: request.Topic, Handles: handles})
		if err != nil {
			return err
		}
		for i, key := range repeats {
			key.StoredMs = &times.StoredMs[i]
		}
	}
	answers, errs := onEach(others, func(at int, shard *dispatcher) (*forwardpb.Counts, error) {
		return replaceStraysCall.call(ctx, shard, &forwardpb.StrayReplace{Topic: request.Topic, Keys: keys, Before: ends[at].Position})
	})
	for _, answer := range answers {
		for i, count := range answer.GetCounts() {
			replacing[i].Replaced = new(replacing[i].GetReplaced() + count)
		}
	}
	return cmp.Or(errs...)
}
