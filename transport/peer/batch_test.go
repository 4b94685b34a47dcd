package peer

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

func echoPayload(_ context.Context, _ string, request []byte) ([]byte, error) { return request, nil }

// stream is the caller's batch stream to the callee.
func (p *pair) stream(t *testing.T) *batchStream {
	conn, err := p.caller.pool.acquire(p.address, forwardLane)
	must(t, err)
	defer p.caller.pool.release(conn)
	return conn.batches.Load()
}

func (s *batchStream) counts() (calls uint64, queued, sent int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lastID, s.queue.Len(), len(s.sent)
}

// callOther points the caller at a server of the test's own.
func (p *pair) callOther(t *testing.T, service grpc.ServiceDesc, implementation peerpb.PeerServer) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	other := grpc.NewServer(grpc.ForceServerCodecV2(grpcx.Codec), grpc.StaticStreamWindowSize(64<<10))
	other.RegisterService(&service, implementation)
	go func() { _ = other.Serve(listener) }()
	t.Cleanup(other.Stop)
	p.address = listener.Addr().String()
}

func TestBatchedCallsGetTheirOwnRepliesWhileOneIsHeld(t *testing.T) {
	const callers, each = 200, 10
	p := newPair(t)
	held, ended := make(chan struct{}), make(chan struct{})
	p.handleForwarded(func(ctx context.Context, _ string, request []byte) ([]byte, error) {
		if len(request) == 0 {
			close(held)
			<-ctx.Done()
			close(ended)
		}
		return request, ctx.Err()
	})
	holding, cancel := context.WithCancel(context.WithoutCancel(p.ctx))
	defer cancel()
	abandoned := make(chan error)
	go func() { abandoned <- failed(p.forward(holding, nil)) }()
	<-held
	var calling sync.WaitGroup
	for caller := range callers {
		calling.Go(func() {
			for i := range each {
				request := bytes.Repeat(fmt.Appendf(nil, "%d/%d ", caller, i), 1+caller*5)
				if reply, err := p.forward(p.ctx, request); err != nil || !bytes.Equal(reply, request) {
					t.Errorf("call %d/%d got %.12q: %v", caller, i, reply, err)
				}
			}
		})
	}
	calling.Wait()
	cancel()
	wantFault(t, <-abandoned, apipb.Code_OUTCOME_UNKNOWN, "canceled")
	<-ended
	must(t, failed(p.forward(p.ctx, make([]byte, memory.SmallBytes+1))))
	if calls, queued, sent := p.stream(t).counts(); calls != callers*each+1 || queued+sent > 0 {
		t.Errorf("the stream took %d calls, and keeps %d", calls, queued+sent)
	}
	p.await(t, "all the memory given back", func() bool { return p.callee.gate.Budget.InFlight() == 0 })
}

func TestBatchedCallsKeepWithinTheReceiversMemory(t *testing.T) {
	p := newPair(t)
	budget := p.callee.gate.Budget
	p.handleForwarded(func(ctx context.Context, _ string, request []byte) ([]byte, error) {
		if memory.CallOf(ctx) == nil || budget.InFlight() < int64(4*len(request)) {
			t.Errorf("only %d bytes are counted", budget.InFlight())
		}
		return nil, p.node.reach()
	})
	hog, err := budget.Begin(p.ctx, nil, 0)
	must(t, err)
	hog.Holding(int(budget.Bytes()))
	wantFault(t, failed(p.forward(p.ctx, nil)), apipb.Code_OVERLOADED, "nothing was done")
	hog.End()
	wantFault(t, failed(p.forward(p.ctx, make([]byte, memory.SmallBytes))), apipb.Code_LIMIT_REACHED, "reached the node")
	if p.node.calls.Load() != 1 {
		t.Errorf("%d calls were served", p.node.calls.Load())
	}
	p.await(t, "all the memory given back", func() bool { return budget.InFlight() == 0 })
}

func TestABatchIsForOneNode(t *testing.T) {
	p := newPair(t)
	var calling sync.WaitGroup
	for range 100 {
		for id, want := range map[string]apipb.Code{"b": apipb.Code_LIMIT_REACHED, "replaced": apipb.Code_UNAVAILABLE} {
			calling.Go(func() {
				if _, err := p.caller.Forward(p.ctx, id, p.address, "method", nil); fault.CodeOf(err) != want {
					t.Errorf("a call for node %s gave %v", id, err)
				}
			})
		}
	}
	calling.Wait()
}

func TestAPeerWithoutBatchesGetsUnaryCalls(t *testing.T) {
	p := newPair(t)
	p.handleForwarded(echoPayload)
	old := peerpb.Peer_ServiceDesc
	old.Streams = nil
	p.callOther(t, old, p.callee.service)
	expectEcho := func() *batchStream {
		t.Helper()
		if reply, err := p.forward(p.ctx, []byte("call")); err != nil || string(reply) != "call" {
			t.Fatalf("got %q: %v", reply, err)
		}
		return p.stream(t)
	}
	first := expectEcho()
	if expectEcho() != first {
		t.Error("each call asks for a stream")
	}
	first.ended = first.ended.Add(-askAgainAfter)
	if expectEcho() == first {
		t.Error("an upgrade would go unnoticed")
	}
}

func TestABrokenStreamEndsItsCallsAndIsReplaced(t *testing.T) {
	var socket atomic.Pointer[net.Conn]
	p := newPair(t, func(p *pair) {
		dial := p.caller.pool.dial
		p.caller.pool.dial = func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := dial(ctx, address)
			socket.Store(&conn)
			return conn, err
		}
	})
	p.handleForwarded(func(ctx context.Context, _ string, _ []byte) ([]byte, error) {
		_ = (*socket.Load()).Close()
		<-ctx.Done()
		return nil, ctx.Err()
	})
	wantFault(t, failed(p.forward(context.Background(), nil)), apipb.Code_OUTCOME_UNKNOWN, p.address)
	p.await(t, "the handler end", func() bool { return p.callee.gate.Budget.InFlight() == 0 })
	p.handleForwarded(echoPayload)
	must(t, failed(p.forward(p.ctx, nil)))
}

// frozenPeer takes a stream, and reads nothing.
type frozenPeer struct{ peerpb.PeerServer }

func (frozenPeer) ForwardBatches(stream peerpb.Peer_ForwardBatchesServer) error {
	err := stream.SendHeader(nil)
	<-stream.Context().Done()
	return err
}

func TestAFrozenPeerHoldsNoCallThatGivesUp(t *testing.T) {
	const calls = 200
	p := newPair(t)
	p.callOther(t, peerpb.Peer_ServiceDesc, frozenPeer{})
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	outcomes := make(chan apipb.Code)
	for range calls {
		go func() { outcomes <- fault.CodeOf(failed(p.forward(ctx, make([]byte, memory.SmallBytes)))) }()
	}
	p.await(t, "a stream", func() bool { return p.stream(t) != nil })
	p.await(t, "every call taken, and some sent", func() bool {
		taken, _, sent := p.stream(t).counts()
		return taken == calls && sent > 0
	})
	cancel()
	count := map[apipb.Code]int{}
	for range calls {
		count[<-outcomes]++
	}
	// Flow control lets only a few batches out.
	if unknown, unsent := count[apipb.Code_OUTCOME_UNKNOWN], count[apipb.Code_UNAVAILABLE]; unknown == 0 || unknown > calls/2 || unknown+unsent != calls {
		t.Errorf("the calls ended as %v", count)
	}
	if _, queued, sent := p.stream(t).counts(); queued+sent > 0 {
		t.Errorf("the stream keeps %d calls", queued+sent)
	}
}
