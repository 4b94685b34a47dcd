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
