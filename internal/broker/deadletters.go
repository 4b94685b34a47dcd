package broker

import (
	"cmp"
	"context"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var (
	listDeadLettersCall    = onLeader(forwardpb.LeaderServer.ListDeadLetters)
	deadLetterCall         = onLeader(forwardpb.LeaderServer.DeadLetter)
	redriveDeadLettersCall = onLeader(forwardpb.LeaderServer.RedriveDeadLetters)
	purgeDeadLettersCall   = onLeader(forwardpb.LeaderServer.PurgeDeadLetters)
)

// ListDeadLetters returns a page of a group's dead letters.
func (b *Broker) ListDeadLetters(ctx context.Context, request *apipb.DeadLettersRequest) (*apipb.DeadLetterList, error) {
	if err := limits.CheckGroup(request.Group); err != nil {
		return nil, err
	}
	return listDeadLettersCall.call(ctx, b.meta, request)
}

// DeadLetter dead-letters a leased message now.
func (b *Broker) DeadLetter(ctx context.Context, request *apipb.DeadLetterRequest) (*apipb.Empty, error) {
	if err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group)); err != nil {
		return nil, err
	}
	return deadLetterCall.call(ctx, b.shardOf(request.Topic), request)
}

// RedriveDeadLetters moves a page of dead letters back to their topics.
func (b *Broker) RedriveDeadLetters(ctx context.Context, request *apipb.DeadLetterSelection) (*apipb.DeadLetterOutcome, error) {
	if err := checkSelection(request); err != nil {
		return nil, err
	}
	return redriveDeadLettersCall.call(ctx, b.meta, request)
}

// PurgeDeadLetters deletes a page of dead letters.
func (b *Broker) PurgeDeadLetters(ctx context.Context, request *apipb.DeadLetterSelection) (*apipb.DeadLetterOutcome, error) {
	if err := checkSelection(request); err != nil {
		return nil, err
	}
	return purgeDeadLettersCall.call(ctx, b.meta, request)
}

func checkSelection(request *apipb.DeadLetterSelection) error {
	err := limits.CheckGroup(request.Group)
	if len(request.MessageIds) > 0 {
		err = cmp.Or(err, limits.CheckBatch("message ids", len(request.MessageIds)))
	}
	for _, id := range request.MessageIds {
		err = cmp.Or(err, limits.CheckMessageID(id))
	}
	return err
}
