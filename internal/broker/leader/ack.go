package leader

import (
	"context"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Ack proposes the handles whose signatures are valid, and refuses the others one by one.
func (l *Leader) Ack(ctx context.Context, request *apipb.AckRequest) (*apipb.AckResponse, error) {
	signer := l.signer(request.Topic, request.Group)
	results, ack := make([]*apipb.Fault, len(request.Handles)), &statepb.Ack{}
	for i, text := range request.Handles {
		if claim, err := signer.Claim(text); err != nil {
			results[i] = fault.Encode(err)
		} else {
			ack.Claims = append(ack.Claims, claim)
		}
	}
	if len(ack.Claims) > 0 {
		result, err := l.shard.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Ack{Ack: ack}})
		if err != nil {
			return nil, err
		}
		applied := result.Acks
		for i := range results {
			if results[i] == nil {
				results[i], applied = applied[0], applied[1:]
			}
		}
	}
	return &apipb.AckResponse{Results: results}, nil
}

// ChangeInvisible moves the end of a lease.
func (l *Leader) ChangeInvisible(ctx context.Context, request *apipb.ChangeInvisibleRequest) (*apipb.Empty, error) {
	claim, err := l.signer(request.Topic, request.Group).Claim(request.Handle)
	if err != nil {
		return nil, err
	}
	_, err = l.shard.Propose(ctx, &statepb.Command{RequestId: requestID(ctx), Kind: &statepb.Command_ChangeInvisible{
		ChangeInvisible: &statepb.ChangeInvisible{Claim: claim, InvisibleMs: request.InvisibleMs, Suspend: request.Suspend, Nack: request.Nack},
	}})
	return &apipb.Empty{}, err
}
