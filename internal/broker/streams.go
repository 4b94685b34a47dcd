package broker

import (
	"context"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// noticePatience bounds the wait for another node, which may be down.
const noticePatience = time.Second

// Streams reaches the clients that keep a stream open to this node.
type Streams interface {
	// Notify says whether the notice was written to its client.
	Notify(context.Context, *apipb.Notice) *apipb.NoticeOutcome
	Producers(*apipb.ProducerQuery) *apipb.ProducerList
}

// SetStreams lets any leader reach this node's clients.
func (b *Broker) SetStreams(streams Streams) { b.streams.Store(&streams) }

var (
	notifyMethod = defineAnywhere("notify", func(ctx context.Context, streams Streams, notice *apipb.Notice) *apipb.NoticeOutcome {
		return streams.Notify(ctx, notice)
	})
	producersMethod = defineAnywhere("producers", func(_ context.Context, streams Streams, query *apipb.ProducerQuery) *apipb.ProducerList {
		return streams.Producers(query)
	})
)

// servedAnywhere holds the receiving end of each call that the leader makes of a node.
var servedAnywhere = map[string]func(ctx context.Context, b *Broker, request []byte) ([]byte, error){}

// defineAnywhere returns a call of one node's streams. It gives nil if the node
// does not answer.
func defineAnywhere[In, Out any, Request pointerTo[In], Response pointerTo[Out]](
	name string, run func(context.Context, Streams, Request) Response,
) func(context.Context, *Broker, *apipb.Member, Request) Response {
	return defineOnNode[In, Out](name, func(ctx context.Context, b *Broker, request Request) Response {
		if streams := b.streams.Load(); streams != nil {
			return run(ctx, *streams, request)
		}
		return new(Out)
	})
}

// defineOnNode is defineAnywhere for a call of the node's broker.
func defineOnNode[In, Out any, Request pointerTo[In], Response pointerTo[Out]](
	name string, local func(context.Context, *Broker, Request) Response,
) func(context.Context, *Broker, *apipb.Member, Request) Response {
	servedAnywhere[name] = func(ctx context.Context, b *Broker, encoded []byte) ([]byte, error) {
		request := Request(new(In))
		if err := request.UnmarshalVTUnsafe(encoded); err != nil {
			return nil, fault.New(apipb.Code_BAD_REQUEST, "a forwarded %s does not parse: %v", name, err)
		}
		return local(ctx, b, request).MarshalVT()
	}
	return func(ctx context.Context, b *Broker, node *apipb.Member, request Request) Response {
		ctx, cancel := context.WithTimeout(ctx, noticePatience)
		defer cancel()
		if node.Id == b.selfID {
			return local(ctx, b, request)
		}
		encoded, err := request.MarshalVT()
		if err == nil {
			encoded, err = b.forwarder.Forward(ctx, node.Id, node.PeerAddress, name, encoded)
		}
		if response := Response(new(Out)); err == nil && response.UnmarshalVTUnsafe(encoded) == nil {
			return response
		}
		return nil
	}
}

// onEveryNode calls each node at once, and waits for them all.
func (b *Broker) onEveryNode(call func(node *apipb.Member)) {
	var calls sync.WaitGroup
	for _, node := range b.Members() {
		calls.Go(func() { call(node) })
	}
	calls.Wait()
}
