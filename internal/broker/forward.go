package broker

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	requestIDBytes = 16
	// defaultPatience bounds a call that has no deadline. It outlasts any poll.
	defaultPatience = 90 * time.Second
	// briefPatience bounds a call that can do without the leader.
	briefPatience = 500 * time.Millisecond
	// answerMargin is kept back from a deadline, so that the caller gets the
	// reason and not a bare time-out.
	answerMargin = 100 * time.Millisecond
	retryPause   = 20 * time.Millisecond
)

var (
	errStopping  = fault.New(apipb.Code_UNAVAILABLE, "this node is stopping; try another")
	errNoCluster = fault.New(apipb.Code_UNAVAILABLE,
		"this node is in no cluster yet; run `ferry cluster init` on it, or `ferry cluster join` on a member")
)

type message interface {
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
	MarshalVT() ([]byte, error)
	UnmarshalVTUnsafe([]byte) error
}

type pointerTo[T any] interface {
	*T
	message
}

// method is a call that runs on the leader. Its id stays the same when the call
// is repeated, for commands that are not idempotent.
type method[Request, Response message] struct {
	// name goes between nodes of different versions, so it never changes.
	name        string
	run         func(t *tenure, ctx context.Context, id []byte, request Request) (Response, error)
	newResponse func() Response
}

// served holds each method's receiving end, by name.
var served = map[string]func(t *tenure, ctx context.Context, id, request []byte) ([]byte, error){}

func define[In, Out any, Request pointerTo[In], Response pointerTo[Out]](
	name string, run func(*tenure, context.Context, []byte, Request) (Response, error),
) method[Request, Response] {
	served[name] = func(t *tenure, ctx context.Context, id, encoded []byte) ([]byte, error) {
		request := Request(new(In))
		if err := request.UnmarshalVTUnsafe(encoded); err != nil {
			return nil, fault.New(apipb.Code_BAD_REQUEST, "a forwarded %s does not parse: %v", name, err)
		}
		response, err := run(t, ctx, id, request)
		if err != nil {
			return nil, err
		}
		return response.MarshalVT()
	}
	return method[Request, Response]{name: name, run: run, newResponse: func() Response { return new(Out) }}
}

// Serve answers another node's call, and never forwards it again. For the leader, the
// payload is a request id and then the request; for any node, the request alone.
func (b *Broker) Serve(ctx context.Context, name string, payload []byte) ([]byte, error) {
	if serve := servedAnywhere[name]; serve != nil {
		return serve(ctx, b, payload)
	}
	serve, t := served[name], b.route.Load().tenure
	switch {
	case serve == nil:
		return nil, fault.New(apipb.Code_UNSUPPORTED, "the leader does not know the call %s; upgrade it", fault.Quote(name))
	case len(payload) < requestIDBytes:
		return nil, fault.New(apipb.Code_BAD_REQUEST, "a forwarded %s has no request id", name)
	case t == nil:
		return nil, errNotLeader
	}
	ctx, release, err := b.hold(ctx, name, len(payload))
	if err != nil {
		return nil, err
	}
	defer release()
	if err := t.await(ctx); err != nil {
		return nil, err
	}
	done, err := b.makeRoom(ctx, name, len(payload))
	if err != nil {
		return nil, err
	}
	defer done()
	return serve(t, ctx, payload[:requestIDBytes], payload[requestIDBytes:])
}

// call runs the method on the leader.
func (m method[Request, Response]) call(ctx context.Context, b *Broker, request Request) (Response, error) {
	return m.callAdjusting(ctx, b, request, func(*route) {})
}

// callAdjusting lets adjust bring the request up to date before each try.
func (m method[Request, Response]) callAdjusting(ctx context.Context, b *Broker, request Request, adjust func(*route)) (none Response, _ error) {
	size := request.SizeVT()
	ctx, release, err := b.hold(ctx, m.name, size)
	if err != nil {
		return none, err
	}
	defer release()
	ctx, cancel := context.WithDeadline(ctx, lastMoment(ctx, answerMargin))
	defer cancel()
	id := make([]byte, requestIDBytes)
	rand.Read(id)

	var unknown error
	for {
		route := b.route.Load()
		if route.known {
			adjust(route)
			response, tryErr := m.try(ctx, b, route, id, request, size)
			if fault.CodeOf(tryErr) == apipb.Code_OUTCOME_UNKNOWN {
				unknown = tryErr
			}
			// "Nothing was done" would be a lie after a try that may yet land.
			if unknown != nil && fault.CodeOf(tryErr) == apipb.Code_DISK_FULL {
				full := fault.Encode(tryErr) // Its holder must stay with the words that name it.
				full.Code, full.Message = apipb.Code_OUTCOME_UNKNOWN, "an earlier try may have been stored, and now "+full.Message
				return none, fault.Decode(full)
			}
			if err = tryErr; !fault.Transient(err) && (unknown == nil || fault.CodeOf(err) != apipb.Code_OVERLOADED) {
				return response, err
			}
		} else if b.cluster.Identity().ClusterId == "" {
			return none, errNoCluster
		}
		select {
		case <-route.changed:
		case <-time.After(retryPause):
		case <-ctx.Done():
		case <-b.ctx.Done():
		}
		if ctx.Err() != nil || b.ctx.Err() != nil {
			return none, b.givingUp(unknown, err)
		}
	}
}

func (b *Broker) givingUp(unknown, last error) error {
	switch {
	case unknown != nil:
		return unknown
	case b.ctx.Err() != nil:
		return errStopping
	case last == nil:
		last = errors.New("none is elected")
	}
	return fault.New(apipb.Code_UNAVAILABLE,
		"no leader took the call in time (%v); a majority of the nodes must be up, see `ferry cluster status`", last)
}

func (m method[Request, Response]) try(ctx context.Context, b *Broker, route *route, id []byte, request Request, size int) (none Response, _ error) {
	if t := route.tenure; t != nil {
		if err := t.await(ctx); err != nil {
			return none, err
		}
		done, err := b.makeRoom(ctx, m.name, size)
		if err != nil {
			return none, err
		}
		defer done()
		return m.run(t, ctx, id, request)
	}
	if route.leaderID == b.selfID {
		return none, errNotLeader
	}
	payload := make([]byte, requestIDBytes+request.SizeVT())
	copy(payload, id)
	if _, err := request.MarshalToSizedBufferVT(payload[requestIDBytes:]); err != nil {
		return none, err
	}
	// A frozen leader never answers, so leave it when it is replaced.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(route.replaced, cancel)()
	reply, err := b.forwarder.Forward(ctx, route.leaderID, route.leaderAddress, m.name, payload)
	if err != nil {
		return none, err
	}
	response := m.newResponse()
	return response, response.UnmarshalVTUnsafe(reply)
}

// lastMoment is a margin before the context's deadline, or half-way there if
// that is later.
func lastMoment(ctx context.Context, margin time.Duration) time.Time {
	deadline, has := ctx.Deadline()
	if !has {
		return time.Now().Add(defaultPatience)
	}
	return deadline.Add(-min(margin, time.Until(deadline)/2))
}
