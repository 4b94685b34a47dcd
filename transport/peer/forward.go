package peer

import (
	"context"
	"errors"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// forwardedCalls bounds the calls, mostly long polls, that a node serves for its peers.
const forwardedCalls = 100_000

// Forward has another node serve a call, on a connection that Raft does not use.
// The handler's fault comes back unchanged. A call that certainly was not served
// fails as UNAVAILABLE, and a call that may have been served as OUTCOME_UNKNOWN.
func (t *Transport) Forward(ctx context.Context, nodeID, address, method string, request []byte) ([]byte, error) {
	if len(request) > payloadBytes {
		return nil, fault.New(apipb.Code_REQUEST_TOO_LARGE, "the request is %d bytes, and nodes pass on at most %d; send less at a time", len(request), payloadBytes)
	}
	remote := client{transport: t, group: t.groups.root.Load(), id: nodeID, address: address}
	// Small calls share a stream. Any other has its own, so that it can wait for memory at
	// either end, or take long to arrive, and delay no other.
	if len(request) <= memory.SmallBytes && !memory.CallOf(ctx).ExpectsBulk() {
		if reply, err := remote.forwardInBatch(ctx, method, request); !errors.Is(err, errNoBatches) {
			return reply, err
		}
	}
	response, err := remote.forward(ctx, &peerpb.ForwardRequest{Route: remote.route(), Method: method, Payload: request})
	if err != nil {
		return nil, err
	}
	return response.Payload, fault.Decode(response.Fault)
}

func (s *server) Forward(ctx context.Context, request *peerpb.ForwardRequest) (*peerpb.ForwardResponse, error) {
	if _, err := s.admit(request); err != nil {
		return &peerpb.ForwardResponse{Fault: fault.Encode(err)}, nil
	}
	payload, err := s.serveForwarded(ctx, request.Method, request.Payload)
	if err != nil {
		return &peerpb.ForwardResponse{Fault: fault.Encode(err)}, nil
	}
	return &peerpb.ForwardResponse{Payload: payload}, nil
}

// serveForwarded runs a call whose route has been checked.
func (s *server) serveForwarded(ctx context.Context, method string, request []byte) ([]byte, error) {
	if s.forwarded == nil {
		return nil, ErrStarting
	}
	defer s.forwarding.Add(-1)
	if s.forwarding.Add(1) > forwardedCalls {
		return nil, fault.New(apipb.Code_OVERLOADED, "the leader is serving %d forwarded calls, which is its limit; try again shortly", forwardedCalls)
	}
	payload, err := s.forwarded(ctx, method, request)
	switch {
	case fault.CodeOf(err) == apipb.Code_INTERNAL && (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)):
		return nil, fault.New(apipb.Code_OUTCOME_UNKNOWN, "the forwarded call was cut short: %v", err)
	case len(payload) > payloadBytes:
		return nil, fault.New(apipb.Code_INTERNAL, "the answer to %s is %d bytes, and nodes pass on at most %d", fault.Quote(method), len(payload), payloadBytes)
	}
	return payload, err
}
