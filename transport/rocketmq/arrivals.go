package rocketmq

import (
	"container/list"
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// A connection is congested while it has congestedSends that are still arriving, and
// the oldest began congestedAfter ago. A burst of small sends is never that slow.
const (
	congestedSends = 256
	congestedAfter = 250 * time.Millisecond
)

// arrivals notes when each send that has yet to be read whole began, by connection.
//
// A client shares its connection evenly among its calls. Offer more than a node can
// read, and each send takes longer to arrive, until the node holds a part of thousands
// and the whole of none. No bound on requests would see them.
type arrivals struct {
	mu           sync.Mutex
	byConnection map[*peer.Peer]*list.List
}

// begin returns nil if the connection is congested.
func (a *arrivals) begin(connection *peer.Peer) (arrived func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	sends := a.byConnection[connection]
	if sends == nil {
		sends = list.New()
		a.byConnection[connection] = sends
	}
	if sends.Len() >= congestedSends && time.Since(sends.Front().Value.(time.Time)) > congestedAfter {
		return nil
	}
	send := sends.PushBack(time.Now())
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if sends.Remove(send); sends.Len() == 0 {
			delete(a.byConnection, connection)
		}
	}
}

// sheddingService is the protocol's service, but refuses a send on a congested
// connection without reading it.
func (h *handler) sheddingService() *grpc.ServiceDesc {
	service := rmqpb.MessagingService_ServiceDesc
	service.Methods = slices.Clone(service.Methods)
	method := &service.Methods[slices.IndexFunc(service.Methods, func(m grpc.MethodDesc) bool { return m.MethodName == "SendMessage" })]
	serve, sends := method.Handler, &arrivals{byConnection: make(map[*peer.Peer]*list.List)}
	method.Handler = func(server any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		connection, _ := peer.FromContext(ctx)
		arrived := sends.begin(connection)
		if arrived == nil {
			return serve(shedder{h}, ctx, func(any) error { return nil }, intercept)
		}
		return serve(server, ctx, func(request any) error {
			defer arrived()
			return decode(request)
		}, intercept)
	}
	return &service
}

type shedder struct{ *handler }

func (s shedder) SendMessage(context.Context, *rmqpb.SendMessageRequest) (*rmqpb.SendMessageResponse, error) {
	return &rmqpb.SendMessageResponse{Status: s.status(refuse(rmqpb.Code_TOO_MANY_REQUESTS,
		"%d earlier sends on this connection are still arriving, which is the limit; nothing was done, so try again shortly", congestedSends))}, nil
}
