package peer

import (
	"context"
	"errors"
	"io"
	"strconv"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// replyWindow is how much of a forwarded call's reply can arrive before this node has
// reserved memory. The rest stays in the sending node's budget.
const replyWindow = 64 << 10

// newGate returns the gate for forwarded calls only. Raft's calls are bounded by their
// senders, and must never wait behind a client's call.
func newGate(budget *memory.Budget) *grpcx.Gate {
	if budget == nil {
		budget = memory.New(memory.Config{})
	}
	return &grpcx.Gate{Budget: budget, Codec: grpcx.Sharing(carriesMessages), Window: streamWindow, FrameBytes: frameBytes, Peers: true}
}

func (l lane) window() int32 {
	if l == forwardLane {
		return replyWindow
	}
	return streamWindow
}

var sharingReplies = grpc.ForceCodecV2(grpcx.Sharing(func(any) bool { return true }))

// forward makes a Forward call within this node's memory budget.
func (c client) forward(ctx context.Context, request *peerpb.ForwardRequest) (*peerpb.ForwardResponse, error) {
	done, err := c.transport.gate.Budget.Forwarding(ctx, len(request.Payload))
	if err != nil {
		return nil, err
	}
	defer done()
	reservation := memory.CallOf(ctx)
	if !reservation.ExpectsBulk() {
		return call[peerpb.ForwardResponse](ctx, c, forwardLane, peerpb.Peer_Forward_FullMethodName, request)
	}
	conn, err := c.connect(ctx, forwardLane)
	if err != nil {
		return nil, err
	}
	defer c.transport.pool.release(conn)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// A stream is the same as a unary call on the wire, but exposes the headers before the
	// reply is read.
	stream, err := conn.NewStream(ctx, new(grpc.StreamDesc), peerpb.Peer_Forward_FullMethodName, sharingReplies)
	if err != nil {
		return nil, fromStatus(err, c.address, false)
	}
	response := new(peerpb.ForwardResponse)
	// After io.EOF, RecvMsg says why the stream ended.
	if err = stream.SendMsg(request); err == nil || errors.Is(err, io.EOF) {
		if err = reserveReply(ctx, reservation, stream); err == nil {
			err = stream.RecvMsg(response)
		}
	}
	if err == nil {
		// An older node does not announce a size.
		err = reservation.Resize(ctx, len(response.Payload))
	}
	if err != nil {
		_ = reservation.Resize(ctx, 0) // The next try may be a long poll. Shrinking cannot fail.
		return nil, fromStatus(err, c.address, true)
	}
	return response, nil
}

func reserveReply(ctx context.Context, reservation *memory.Call, stream grpc.ClientStream) error {
	header, _ := stream.Header() // RecvMsg will fail too.
	announced := header[grpcx.ReplyBytesHeader]
	if len(announced) == 0 {
		return nil
	}
	bytes, err := strconv.Atoi(announced[0])
	if err != nil {
		return err
	}
	reservation.Holding(min(bytes, replyWindow))
	return reservation.Resize(ctx, bytes)
}
