package rocketmq

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// reportTimeout bounds a presence report that no client is waiting for.
const reportTimeout = 2 * time.Second

func (h *handler) Heartbeat(ctx context.Context, request *rmqpb.HeartbeatRequest) (*rmqpb.HeartbeatResponse, error) {
	of, err := h.presence(ctx, request.Group, false)
	if err == nil {
		from := h.auth.senderOf(ctx)
		h.streams.infer(from, role{request.ClientType, of.namespace, of.group}, "")
		h.seen.Heartbeat(from.tableKey())
		if request.ClientType == rmqpb.ClientType_PRODUCER {
			err = h.promptByHeartbeat(ctx)
		}
	}
	return &rmqpb.HeartbeatResponse{Status: h.status(err)}, nil
}

func (h *handler) NotifyClientTermination(ctx context.Context, request *rmqpb.NotifyClientTerminationRequest) (*rmqpb.NotifyClientTerminationResponse, error) {
	_, err := h.presence(ctx, request.Group, true)
	if err == nil {
		from := h.auth.senderOf(ctx)
		h.streams.unregister(from)
		h.seen.Leave(from.tableKey())
	}
	return &rmqpb.NotifyClientTerminationResponse{Status: h.status(err)}, nil
}

func (h *handler) presence(ctx context.Context, named *rmqpb.Resource, leaving bool) (target, error) {
	of, err := targetOf(ctx, nil, named)
	if err != nil {
		return of, err
	}
	// The official consumers name their group, except in the heartbeat that the Go client
	// sends after a stream fails.
	group := cmp.Or(of.group, h.streams.groupOf(h.auth.senderOf(ctx)))
	if group == "" {
		return of, h.auth.admitLocal(ctx, nil, access.AnyUser) // A producer: the broker keeps nothing about it.
	}
	admit := h.auth.admitLocal
	if leaving { // Leaving ends leases, so check with the leader.
		admit = h.auth.admit
	}
	if err := admit(ctx, nil, access.Consume().Group(group)); err != nil {
		return of, err
	}
	id, err := requireClientID(ctx)
	if err != nil {
		return of, err
	}
	_, err = h.broker.Presence(ctx, &apipb.Presence{ClientId: id, Group: group, User: h.auth.guard.KeyOf(ctx), Leaving: leaving})
	return of, err
}

// noteArrival records, on a route query, where the client would start in a broadcast
// group. Python's simple consumer finishes start-up as soon as it has a route.
func (h *handler) noteArrival(ctx context.Context) {
	if !libraryOf(ctx).ReusesID { // The arrival might be that of an earlier process with this id.
		h.broker.Arrive(ctx, h.auth.senderOf(ctx).clientID)
	}
}

// streamEnded unregisters a closed stream. If that was a consumer's last stream, the
// broker starts a grace period, which is far shorter than the session timeout.
func (h *handler) streamEnded(ended *clientStream, library *clients.Traits) {
	listed := slices.Contains(h.streams.openedBy(ended.sender), ended)
	id, group := ended.clientID, h.streams.close(ended).group
	if listed && len(h.streams.openedBy(ended.sender)) == 0 {
		h.seen.Lose(ended.tableKey(), library.Grace())
	}
	if group == "" || h.closing.Err() != nil || h.streams.consumes(id, group) {
		return
	}
	// No grace period: a restarted process with the same id would renew the leases of
	// messages that it never received.
	if library.ReusesID {
		h.report(h.closing, &apipb.Presence{ClientId: id, Group: group, User: ended.key, Leaving: true, Presumed: true})
		return
	}
	h.report(h.closing, &apipb.Presence{ClientId: id, Group: group, User: ended.key, GraceMs: library.Grace().Milliseconds()})
	// The client may have opened a new stream meanwhile. If so, cancel the grace period.
	if h.streams.consumes(id, group) {
		h.report(h.closing, &apipb.Presence{ClientId: id, Group: group, User: ended.key})
	}
}

// report calls Broker.Presence and only logs a failure.
func (h *handler) report(ctx context.Context, presence *apipb.Presence) {
	if presence.ClientId == "" {
		return
	}
	presence.User = cmp.Or(presence.User, h.auth.guard.KeyOf(ctx))
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	if _, err := h.broker.Presence(ctx, presence); err != nil {
		h.lostReports.Do(func() { h.logger.Debug("a consumer's presence went unreported", "error", hclog.Quote(err.Error())) })
	}
}
