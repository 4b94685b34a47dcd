package rocketmq

import (
	"cmp"
	"context"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/internal/access"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// reportPatience bounds a report that no client's deadline does.
const reportPatience = 2 * time.Second

func (h *handler) Heartbeat(ctx context.Context, request *rmqpb.HeartbeatRequest) (*rmqpb.HeartbeatResponse, error) {
	of, err := h.presence(ctx, request.Group, false)
	if err == nil {
		h.streams.infer(h.senderOf(ctx), role{request.ClientType, of.namespace, of.group}, "")
	}
	return &rmqpb.HeartbeatResponse{Status: h.status(err)}, nil
}

func (h *handler) NotifyClientTermination(ctx context.Context, request *rmqpb.NotifyClientTerminationRequest) (*rmqpb.NotifyClientTerminationResponse, error) {
	_, err := h.presence(ctx, request.Group, true)
	if err == nil {
		h.streams.dismiss(h.senderOf(ctx))
	}
	return &rmqpb.NotifyClientTerminationResponse{Status: h.status(err)}, nil
}

func (h *handler) presence(ctx context.Context, named *rmqpb.Resource, leaving bool) (target, error) {
	of, err := targetOf(ctx, nil, named)
	if err != nil {
		return of, err
	}
	// The official consumers name their group, but for the heartbeat with which
	// the Go client tests a stream that has failed.
	group := cmp.Or(of.group, h.streams.groupOf(h.senderOf(ctx)))
	if group == "" {
		return of, h.admitLocal(ctx, nil, access.AnyUser) // A producer: the broker keeps nothing about it.
	}
	admit := h.admitLocal
	if leaving { // That ends leases.
		admit = h.admit
	}
	if err := admit(ctx, nil, access.Consume().Group(group)); err != nil {
		return of, err
	}
	id, err := requireClientID(ctx)
	if err != nil {
		return of, err
	}
	_, err = h.broker.Presence(ctx, &apipb.Presence{ClientId: id, Group: group, Leaving: leaving})
	return of, err
}

// hangUp forgets a stream that has ended. If it was a consumer's last, the broker
// learns that the consumer may have gone, long before its silence would tell.
func (h *handler) hangUp(ended *outlet, language rmqpb.Language) {
	id, group := ended.clientID, h.streams.close(ended).group
	if group == "" || h.closing.Err() != nil || h.streams.consumes(id, group) {
		return
	}
	// A Rust client that restarts may have the same id. Any grace would let it
	// keep alive the leases of messages that it no longer has.
	if language == rmqpb.Language_RUST {
		h.report(h.closing, &apipb.Presence{ClientId: id, Group: group, Leaving: true})
		return
	}
	h.report(h.closing, &apipb.Presence{ClientId: id, Group: group, GraceMs: graceOf(language).Milliseconds()})
	// The Settings of its next stream may have overtaken that.
	if h.streams.consumes(id, group) {
		h.report(h.closing, &apipb.Presence{ClientId: id, Group: group})
	}
}

// graceOf is how long a live client may take to call after its stream broke.
func graceOf(language rmqpb.Language) time.Duration {
	switch language {
	case rmqpb.Language_JAVA, rmqpb.Language_NODE_JS: // They reopen it in 1 s.
		return 3 * time.Second
	case rmqpb.Language_PYTHON, rmqpb.Language_GOLANG: // Their heartbeat is every 10 s.
		return 12 * time.Second
	default: // No known client's is rarer than every 30 s.
		return 35 * time.Second
	}
}

// report is Presence where no client waits for the outcome.
func (h *handler) report(ctx context.Context, presence *apipb.Presence) {
	if presence.ClientId == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, reportPatience)
	defer cancel()
	if _, err := h.broker.Presence(ctx, presence); err != nil {
		h.lostReports.Do(func() { h.logger.Debug("a consumer's presence went unreported", "error", hclog.Quote(err.Error())) })
	}
}
