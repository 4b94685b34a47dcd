package peer

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/grpcx"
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
	held := make(chan context.Context, 1)
	go func() {
		held <- <-node.streams
		giveUp()
	}()
	wantFault(t, failed(remote.Append(ctx, &peerpb.AppendRequest{})), apipb.Code_OUTCOME_UNKNOWN, p.address)
	<-(<-held).Done() // The callee drops it too.
	if answered(3) == first {
		t.Fatal("a stream that owes an answer was used again")
	}
}

// measurer answers an append with the bytes of its entries, after a pause of its term in milliseconds.
type measurer struct{ rpc.Peer }

func (measurer) Append(_ context.Context, request *peerpb.AppendRequest) (*peerpb.AppendResponse, error) {
	time.Sleep(time.Duration(request.Term) * time.Millisecond)
	return &peerpb.AppendResponse{LastIndex: uint64(bytes.Count(request.Entries[0].Data, []byte{7}))}, nil
}

func measuring(p *pair) {
	attach(p.callee, measurer{}, &peerpb.Route{ClusterId: "c", Epoch: 1, NodeId: "b"})
}

func (p *pair) wantAppended(t *testing.T, size int, pause time.Duration) {
	t.Helper()
	request := &peerpb.AppendRequest{Term: uint64(pause.Milliseconds()), Entries: []*peerpb.Entry{{Data: bytes.Repeat([]byte{7}, size)}}}
	if response, err := p.caller.Peer("b", p.address).Append(p.ctx, request); err != nil || response.LastIndex != uint64(size) {
		t.Fatalf("an append of %d bytes got %v, %v", size, response, err)
	}
}

func TestOneDirectConnectionCarriesAppendsOfAnySizeAndPace(t *testing.T) {
	p := newPair(t, measuring)
	for _, size := range []int{0, 100, directReadBytes, directWriteBytes, 5 << 20} {
		p.wantAppended(t, size, 0)
	}
	p.wantAppended(t, 1, 2*watchAfter)
	p.wantAppended(t, 2, 0)
	if p.dials.Load() != 1 {
		t.Fatalf("made %d connections", p.dials.Load())
	}
}

func TestAnAppendOutlivesAConnectionThatBrokeWhileIdle(t *testing.T) {
	var last *net.TCPConn
	p := newPair(t, measuring, func(p *pair) {
		p.caller.pool.dial = func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			last, _ = conn.(*net.TCPConn)
			return conn, err
		}
	})
	p.wantAppended(t, 1, 0)
	must(t, last.CloseWrite())
	p.wantAppended(t, 2, 0)
}

func TestAppendsReachAnOlderNodeThroughGRPC(t *testing.T) {
	p := newPair(t, measuring, func(p *pair) {
		p.callee.server.Stop()
		p.callee.server = grpc.NewServer(grpc.ForceServerCodecV2(grpcx.Codec))
		peerpb.RegisterPeerServer(p.callee.server, p.callee.service)
	})
	p.wantAppended(t, 1, 0)
	p.wantAppended(t, 2, 0)
	if p.dials.Load() != 2 {
		t.Fatalf("made %d connections, and not one to ask and one to use", p.dials.Load())
	}
}

func TestABadFrameEndsADirectConnection(t *testing.T) {
	p := newPair(t)
	for name, frame := range map[string]string{
		"too long": "\xff\xff\xff\xff\x00", "unknown kind": "\x00\x00\x00\x00\x09", "empty refusal": "\x00\x00\x00\x00\x01", "no request": "\x01\x00\x00\x00\x00\xff",
	} {
		conn, err := net.Dial("tcp", p.address)
		must(t, err)
		_, writeErr := io.WriteString(conn, directPreface+frame)
		answer, readErr := io.ReadAll(conn)
		if err := errors.Join(writeErr, readErr, conn.Close()); err != nil || len(answer) == 0 || p.node.calls.Load() != 0 {
			t.Errorf("%s: got %q, %v, after %d calls", name, answer, err, p.node.calls.Load())
		}
	}
}
