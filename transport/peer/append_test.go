package peer

import (
	"context"
	"testing"

	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// echo answers an append with its term, and holds that of term 0 until it is given up.
type echo struct {
	rpc.Peer
	streams chan context.Context
}

func (e echo) Append(ctx context.Context, request *peerpb.AppendRequest) (*peerpb.AppendResponse, error) {
	if e.streams <- ctx; request.Term == 0 {
		<-ctx.Done()
	}
	return &peerpb.AppendResponse{Term: request.Term}, nil
}

func TestAppendsShareAStreamUntilOneIsGivenUp(t *testing.T) {
	node := echo{streams: make(chan context.Context, 1)}
	p := newPair(t, func(p *pair) { attach(p.callee, node, &peerpb.Route{ClusterId: "c", Epoch: 1, NodeId: "b"}) })
	remote := p.caller.Peer("b", p.address)
	answered := func(term uint64) (stream context.Context) {
		t.Helper()
		ctx, cancel := context.WithCancel(p.ctx)
		defer cancel()
		if response, err := remote.Append(ctx, &peerpb.AppendRequest{Term: term}); err != nil || response.Term != term {
			t.Fatalf("the append of term %d got %v, %v", term, response, err)
		}
		return <-node.streams
	}
	first := answered(1)
	if answered(2) != first {
		t.Fatal("the second append had a stream of its own")
	}

	ctx, giveUp := context.WithCancel(p.ctx)
	go func() {
		<-node.streams
		giveUp()
	}()
	wantFault(t, failed(remote.Append(ctx, &peerpb.AppendRequest{})), apipb.Code_OUTCOME_UNKNOWN, p.address)
	if answered(3) == first {
		t.Fatal("a stream that owes an answer was used again")
	}
}

func TestPipelinedAppendsGetTheirOwnAnswersOrNone(t *testing.T) {
	node := echo{streams: make(chan context.Context)}
	p := newPair(t, func(p *pair) { attach(p.callee, node, &peerpb.Route{ClusterId: "c", Epoch: 1, NodeId: "b"}) })
	start := func(ctx context.Context, term uint64) <-chan error {
		sent, outcome := make(chan struct{}), make(chan error, 1)
		go func() {
			response, err := p.caller.Peer("b", p.address).Append(rpc.OnSent(ctx, func() { close(sent) }), &peerpb.AppendRequest{Term: term})
			if err == nil && response.Term != term {
				t.Errorf("the append of term %d got %v", term, response)
			}
			outcome <- err
		}()
		<-sent
		return outcome
	}
	ctx, giveUp := context.WithCancel(p.ctx)
	defer giveUp()
	answered, held, behind := []<-chan error{start(p.ctx, 1), start(p.ctx, 2), start(p.ctx, 3)}, start(ctx, 0), start(p.ctx, 4)
	for _, outcome := range answered {
		<-node.streams
		if err := <-outcome; err != nil {
			t.Fatal(err)
		}
	}
	<-node.streams
	giveUp()
	wantFault(t, <-held, apipb.Code_OUTCOME_UNKNOWN, p.address)
	wantFault(t, <-behind, apipb.Code_OUTCOME_UNKNOWN, p.address)
	// The callee may still get to the last one.
	go func() {
		select {
		case <-node.streams:
		case <-p.ctx.Done():
		}
	}()
}
