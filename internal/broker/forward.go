package broker

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

const (
	// shortTimeout bounds a call that can do without the leader.
	shortTimeout = 500 * time.Millisecond
	retryPause   = 20 * time.Millisecond
	// overloadPause spaces the retries of a call that outlasts an overloaded leader.
	overloadPause = 250 * time.Millisecond
)

var (
	errStopping  = fault.New(apipb.Code_UNAVAILABLE, "this node is stopping; try another")
	errNoCluster = fault.New(apipb.Code_UNAVAILABLE,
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
func (c leaderCall[Request, Response]) callWith(ctx context.Context, d *dispatcher, request Request, beforeTry func(*route)) (none Response, _ error) {
	ctx, release, err := d.reserveMemory(ctx, c.options.Memory, request.SizeVT())
	if err != nil {
		return none, err
	}
	defer release()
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
			if err = tryErr; !fault.Transient(err) && (unknown == nil || fault.CodeOf(err) != apipb.Code_OVERLOADED) {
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
	size := request.SizeVT()
	if route.local != nil {
		done, err := route.local.Admit(ctx, c.options, size)
		if err != nil {
			return none, err
		}
		defer done()
		return c.run(route.local, leader.WithRequestID(ctx, id), request)
	}
	if route.leaderID == d.selfID {
		return none, leader.ErrNotLeader
	}
	payload := make([]byte, len(id)+size)
	copy(payload, id[:])
	if _, err := request.MarshalToSizedBufferVT(payload[len(id):]); err != nil {
		return none, err
	}
	// A frozen leader never answers, so cancel the call when it is replaced.
	defer context.AfterFunc(route.replaced, cancel)()
	reply, err := d.forwarder.Forward(ctx, route.leaderID, route.leaderAddress, c.options.Name, payload)
	if err != nil {
		return none, err
	}
	response := c.newResponse()
	return response, response.UnmarshalVTUnsafe(reply)
}

// serve is the receiving end of try.
func (d *dispatcher) serve(ctx context.Context, name string, payload []byte) ([]byte, error) {
	const idBytes = len(leader.RequestID{})
	method, local := leaderMethods.byWireName[name], d.route.Load().local
	switch {
	case method == nil:
		return nil, fault.New(apipb.Code_UNSUPPORTED, "the leader does not know the call %s; upgrade it", fault.Quote(name))
	case len(payload) < idBytes:
		return nil, fault.New(apipb.Code_BAD_REQUEST, "a forwarded %s has no request id", name)
	case local == nil:
		return nil, leader.ErrNotLeader
	}
	ctx, release, err := d.reserveMemory(ctx, method.options.Memory, len(payload))
	if err != nil {
		return nil, err
	}
	defer release()
	done, err := local.Admit(ctx, method.options, len(payload))
	if err != nil {
		return nil, err
	}
	defer done()
	return method.serve(leader.WithRequestID(ctx, leader.RequestID(payload)), local, payload[idBytes:])
}
