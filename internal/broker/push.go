package broker

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/handle"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A push consumer names no invisible time and never extends one. But a lease that
// lasted from the start for as long as it lives would strand the messages of a
// reply that was lost. So a lease starts short, and the node that wrote the reply
// has it renewed once the reply is known to have arrived.
const (
	// pushLease outlasts a poll's deadline, 23 s, after which a client that got no
	// reply repeats its attempt id.
	pushLease     = 30 * time.Second
	releasePeriod = 250 * time.Millisecond
)

var (
	renewMethod    = define("renew", (*tenure).renew)
	takeBackMethod = define("take-back", (*tenure).takeBack)
)

// Delivered says that a reply has reached its push consumer. Its leases then last
// until the consumer answers or goes.
func (b *Broker) Delivered(request *apipb.AckRequest) { b.report(renewMethod, request) }

// Undelivered says that a reply seems not to have reached its push consumer.
func (b *Broker) Undelivered(request *apipb.AckRequest) { b.report(takeBackMethod, request) }

func (b *Broker) report(call method[*apipb.AckRequest, *apipb.Empty], request *apipb.AckRequest) {
	ctx, cancel := context.WithTimeout(b.ctx, pushLease)
	defer cancel()
	for {
		// After any other failure the leases run out, and the messages come again.
		if _, err := call.call(ctx, b, request); fault.CodeOf(err) != apipb.Code_OVERLOADED {
			return
		}
		select {
		case <-time.After(releasePeriod):
		case <-ctx.Done():
			return
		}
	}
}

func (t *tenure) renew(ctx context.Context, _ []byte, request *apipb.AckRequest) (*apipb.Empty, error) {
	renew, err := t.fsm.DueRenewal(t.claimsOf(request))
	if renew != nil {
		_, err = t.cluster.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Renew{Renew: renew}})
	}
	return &apipb.Empty{}, err
}

// takeBack ends the leases of a lost reply, and spends no attempt. It leaves those of
// a consumer that has fallen silent, which one of the messages may have crashed.
func (t *tenure) takeBack(ctx context.Context, _ []byte, request *apipb.AckRequest) (*apipb.Empty, error) {
	claims, err := t.fsm.Unconfirmed(t.claimsOf(request), func(holder string) bool { return t.clients.calling(request.Group, holder) })
	for _, claim := range claims {
		suspend := &statepb.ChangeInvisible{Claim: claim, Suspend: true}
		_, err := t.cluster.Propose(ctx, &statepb.Command{Kind: &statepb.Command_ChangeInvisible{ChangeInvisible: suspend}})
		if err != nil && fault.CodeOf(err) != apipb.Code_INVALID_HANDLE {
			return nil, err
		}
	}
	return &apipb.Empty{}, err
}

func (t *tenure) claimsOf(request *apipb.AckRequest) (claims []*statepb.Claim) {
	signer := handle.NewSigner(t.fsm.HandleKey(), request.Topic, request.Group)
	for _, text := range request.Handles {
		if claim, err := signer.Claim(text); err == nil {
			claims = append(claims, claim)
		}
	}
	return claims
}

// dismiss ends the leases, subscriptions and place of a consumer that has shut down. If
// that fails, its silence ends them.
func (t *tenure) dismiss(gone *apipb.Presence) {
	if leave, _ := t.fsm.Farewell(gone.Group, gone.ClientId, gone.Presumed); leave != nil {
		// The command is tiny and its work is not. A whole fleet's must not share an entry.
		t.farewells.Lock()
		defer t.farewells.Unlock()
		t.decide(&statepb.Command{Kind: &statepb.Command_Leave{Leave: leave}})
	}
}

func (t *tenure) releaseLeases() {
	for busy := false; t.active.Err() == nil && (busy || t.pause(releasePeriod, nil)); {
		leave, _ := t.fsm.DueLeave(t.clients.gone)
		if busy = leave != nil; busy {
			t.decide(&statepb.Command{Kind: &statepb.Command_Leave{Leave: leave}})
		}
	}
}
