package broker

import (
	"context"
	"encoding/binary"
	"math"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/refusal"
)

const (
	// shortTimeout bounds a call that can do without the leader.
	shortTimeout = 500 * time.Millisecond
	retryPause   = 20 * time.Millisecond
	// overloadPause spaces the retries of a call that outlasts an overloaded leader.
	overloadPause = 250 * time.Millisecond
	// shardPrefix starts the name of a forwarded call that says which group it is for.
	shardPrefix = "shard/"
)

var (
	errStaleRoute = fault.New(apipb.Code_STALE_ROUTE, "the cluster has been split into shards, and the call was routed without its catalog; try again")
	errStopping   = fault.New(apipb.Code_UNAVAILABLE, "this node is stopping; try another")
	errNoCluster  = fault.New(apipb.Code_UNAVAILABLE,
		"this node is in no cluster yet; unless it has --join, run `ferry cluster init` on it, or `ferry cluster join` on a member")
)

// leaderCall is an RPC of the Leader service.
type leaderCall[Request, Response message] stub[forwardpb.LeaderServer, Request, Response]

// onLeader takes a method expression, such as forwardpb.LeaderServer.Send.
func onLeader[Out any, Request message, Response pointerTo[Out]](
	run func(forwardpb.LeaderServer, context.Context, Request) (Response, error),
) leaderCall[Request, Response] {
	return leaderCall[Request, Response](newStub(leaderMethods, run))
}

// call runs the RPC on a shard's leader, and retries it under the same request id while its
// failure is transient.
func (c leaderCall[Request, Response]) call(ctx context.Context, d *dispatcher, request Request) (Response, error) {
	return c.callWith(ctx, d, request, func(*route) {})
}

// callWith is call with a hook that may update the request before each try.
func (c leaderCall[Request, Response]) callWith(ctx context.Context, d *dispatcher, request Request, beforeTry func(*route)) (Response, error) {
	response, err := c.retry(ctx, d, request, beforeTry)
	return response, d.blame(err)
}

func (c leaderCall[Request, Response]) retry(ctx context.Context, d *dispatcher, request Request, beforeTry func(*route)) (none Response, _ error) {
	ctx, release, err := d.reserveMemory(ctx, c.options.Memory, request.SizeVT())
	if err != nil {
		return none, err
	}
	defer release()
	if d.split() && deadline.IsImpatient(ctx) {
		var stop func()
		ctx, stop = d.untilOutage(ctx)
		defer stop()
	}
	end, id := deadline.Before(ctx, deadline.ReplyMargin), leader.NewRequestID()

	// unknown is the error of a try that may still be applied.
	var unknown error
	for {
		route := d.route.Load()
		if route.known {
			beforeTry(route)
			response, tryErr := c.try(ctx, end, d, route, id, request)
			if fault.CodeOf(tryErr) == apipb.Code_OUTCOME_UNKNOWN {
				unknown = tryErr
			}
			// DISK_FULL promises that nothing was done, which such a try makes untrue.
			if unknown != nil && fault.CodeOf(tryErr) == apipb.Code_DISK_FULL {
				full := fault.Encode(tryErr) // This keeps the holder that the message names.
				full.Code, full.Message = apipb.Code_OUTCOME_UNKNOWN, "an earlier try may have been stored, and now "+full.Message
				return none, fault.Decode(full)
			}
			// So does STALE_ROUTE, and the caller would repeat the call under another request id.
			if unknown != nil && fault.CodeOf(tryErr) == apipb.Code_STALE_ROUTE {
				return none, unknown
			}
			if err = tryErr; !fault.Transient(err) && (unknown == nil || fault.CodeOf(err) != apipb.Code_OVERLOADED) || unknown == nil && refusal.IsBeingDeleted(err) {
				return response, err
			}
		} else if !d.inCluster() {
			return none, errNoCluster
		}
		select {
		case <-route.changed:
		case <-time.After(min(retryPause, time.Until(end))):
		case <-ctx.Done():
		case <-d.ctx.Done():
		}
		if time.Until(end) <= 0 || ctx.Err() != nil || d.ctx.Err() != nil {
			return none, d.timeoutError(unknown, err)
		}
	}
}

// callRemoval is call for an RPC that removes something, and has no request id. If that thing
// existed and a retry does not find it, an earlier try removed it and its answer was lost.
func callRemoval[Request message](ctx context.Context, d *dispatcher, c leaderCall[Request, *apipb.Empty], request Request, existed bool) (*apipb.Empty, error) {
	tries := 0
	response, err := c.callWith(ctx, d, request, func(*route) { tries++ })
	if fault.CodeOf(err) == apipb.Code_NOT_FOUND && existed && tries > 1 {
		return &apipb.Empty{}, nil
	}
	return response, err
}

// try makes the call once, until end: directly if this node leads, and else through the forwarder.
func (c leaderCall[Request, Response]) try(ctx context.Context, end time.Time, d *dispatcher, route *route, id leader.RequestID, request Request) (none Response, _ error) {
	ctx, cancel := context.WithDeadline(ctx, end)
	defer cancel()
	size, split := request.SizeVT(), d.split()
	if route.local != nil {
		if !split && route.local.IsSplit() {
			return none, errStaleRoute
		}
		done, err := route.local.Admit(ctx, c.options, size)
		if err != nil {
			return none, err
		}
		defer done()
		return c.run(route.local, leader.WithRequestID(ctx, id), request)
	}
	if route.self {
		return none, leader.ErrNotLeader
	}
	payload, name, nodeID := append(make([]byte, 0, len(id)+2*binary.MaxVarintLen64+size), id[:]...), c.options.Name, route.leaderID
	if split {
		payload = binary.AppendUvarint(binary.AppendUvarint(payload, uint64(d.id)), leader.RevisionOf(ctx))
		name, nodeID = shardPrefix+name, ""
	}
	header := len(payload)
	payload = payload[:header+size]
	if _, err := request.MarshalToSizedBufferVT(payload[header:]); err != nil {
		return none, err
	}
	// A frozen leader never answers, so cancel the call when it is replaced.
	defer context.AfterFunc(route.replaced, cancel)()
	reply, err := d.forwarder.Forward(ctx, nodeID, route.leaderAddress, name, payload)
	if err != nil {
		return none, err
	}
	response := c.newResponse()
	return response, response.UnmarshalVTUnsafe(reply)
}

// serve is the receiving end of try.
func (r *router) serve(ctx context.Context, name string, payload []byte) ([]byte, error) {
	name, split := strings.CutPrefix(name, shardPrefix)
	method := leaderMethods.byWireName[name]
	if method == nil {
		return nil, fault.New(apipb.Code_UNSUPPORTED, "the leader does not know the call %s; upgrade it", fault.Quote(name))
	}
	header, request, sound := parseForwarded(payload, split)
	if !sound {
		return nil, fault.New(apipb.Code_BAD_REQUEST, "a forwarded %s has no request id, or no shard", name)
	}
	var local *leader.Leader
	if d := r.existing(header.shard); d != nil {
		local = d.route.Load().local
	}
	switch {
	case !split && (r.split() || local != nil && local.IsSplit()):
		return nil, errStaleRoute
	case local == nil:
		return nil, leader.ErrNotLeader
	}
	ctx, release, err := r.reserveMemory(ctx, method.options.Memory, len(payload))
	if err != nil {
		return nil, err
	}
	defer release()
	if header.revision != 0 {
		ctx = leader.WithRevision(ctx, header.revision)
	}
	done, err := local.Admit(ctx, method.options, len(payload))
	if err != nil {
		return nil, err
	}
	defer done()
	return method.serve(leader.WithRequestID(ctx, header.id), local, request)
}

// forwardedHeader is what try puts before a request.
type forwardedHeader struct {
	id       leader.RequestID
	shard    uint32
	revision uint64
}

func parseForwarded(payload []byte, split bool) (header forwardedHeader, request []byte, sound bool) {
	if copy(header.id[:], payload) < len(header.id) {
		return header, nil, false
	}
	if request = payload[len(header.id):]; !split {
		return header, request, true
	}
	shard, first := binary.Uvarint(request)
	revision, second := binary.Uvarint(request[max(first, 0):])
	if first <= 0 || second <= 0 || shard > math.MaxUint32 {
		return header, nil, false
	}
	header.shard, header.revision = uint32(shard), revision
	return header, request[first+second:], true
}
