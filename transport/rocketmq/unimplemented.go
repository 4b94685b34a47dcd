package rocketmq

import (
	"context"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// notImplemented answers the calls that no official client makes.
func (h *handler) notImplemented(ctx context.Context, method string) *rmqpb.Status {
	if err := h.auth.admitLocal(ctx, nil, access.AnyUser); err != nil {
		return h.status(err)
	}
	err := refuse(rmqpb.Code_NOT_IMPLEMENTED, "Ferry does not implement %s: consume with ReceiveMessage and AckMessage, which keep the group's position", method)
	h.problems.report(ctx, problemUnsupported, err)
	return h.status(err)
}

func (h *handler) PullMessage(_ *rmqpb.PullMessageRequest, stream grpc.ServerStreamingServer[rmqpb.PullMessageResponse]) error {
	return stream.Send(&rmqpb.PullMessageResponse{
		Content: &rmqpb.PullMessageResponse_Status{Status: h.notImplemented(stream.Context(), "PullMessage")},
	})
}

func (h *handler) UpdateOffset(ctx context.Context, _ *rmqpb.UpdateOffsetRequest) (*rmqpb.UpdateOffsetResponse, error) {
	return &rmqpb.UpdateOffsetResponse{Status: h.notImplemented(ctx, "UpdateOffset")}, nil
}

func (h *handler) GetOffset(ctx context.Context, _ *rmqpb.GetOffsetRequest) (*rmqpb.GetOffsetResponse, error) {
	return &rmqpb.GetOffsetResponse{Status: h.notImplemented(ctx, "GetOffset")}, nil
}

func (h *handler) QueryOffset(ctx context.Context, _ *rmqpb.QueryOffsetRequest) (*rmqpb.QueryOffsetResponse, error) {
	return &rmqpb.QueryOffsetResponse{Status: h.notImplemented(ctx, "QueryOffset")}, nil
}
