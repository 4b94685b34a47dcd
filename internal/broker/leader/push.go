package leader

import (
	"cmp"
	"context"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Renew extends the leases of a delivered reply, until their push consumer answers or goes.
func (l *Leader) Renew(ctx context.Context, request *apipb.AckRequest) (*apipb.Empty, error) {
	renew, err := l.fsm.Plan().DueRenewal(validClaims(l.term, request))
	if renew != nil {
		_, err = l.shard.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Renew{Renew: renew}})
	}
	return &apipb.Empty{}, err
}

// TakeBack ends the leases of a lost reply, and spends no attempt. It leaves those of a
// consumer that has fallen silent, since one of the messages may have crashed it.
func (l *Leader) TakeBack(ctx context.Context, request *apipb.AckRequest) (*apipb.Empty, error) {
	claims, err := l.fsm.Plan().Unconfirmed(validClaims(l.term, request), func(holder string) bool { return l.sessions.calledRecently(request.Group, holder) })
	return &apipb.Empty{}, cmp.Or(err, suspendAll(ctx, l.term, claims))
}

// ReleaseAttempts is TakeBack for push receives whose retries another shard has served.
func (l *Leader) ReleaseAttempts(ctx context.Context, attempts *forwardpb.Attempts) (*apipb.Empty, error) {
	claims, err := l.fsm.Plan().LeasedBy(attempts.LeaseIds, l.shard.Now())
	if err == nil {
		claims, err = l.fsm.Plan().Unconfirmed(claims, nil)
	}
	return &apipb.Empty{}, cmp.Or(err, suspendAll(ctx, l.term, claims))
}

func suspendAll(ctx context.Context, t *term, claims []*statepb.Claim) error {
	for _, claim := range claims {
		suspend := &statepb.ChangeInvisible{Claim: claim, Suspend: true}
		_, err := t.shard.Propose(ctx, &statepb.Command{Kind: &statepb.Command_ChangeInvisible{ChangeInvisible: suspend}})
		if err != nil && fault.CodeOf(err) != apipb.Code_INVALID_HANDLE {
			return err
		}
	}
	return nil
}

func validClaims(t *term, request *apipb.AckRequest) (claims []*statepb.Claim) {
	signer := t.signer(request.Topic, request.Group)
	for _, text := range request.Handles {
		if claim, err := signer.Claim(text); err == nil {
			claims = append(claims, claim)
		}
	}
	return claims
}
