package admin

import (
	"context"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// noted makes an admitted call, and enters its caller in the table of clients if it sends or consumes.
func (c Config) noted(ctx context.Context, user string, request any, call grpc.UnaryHandler) (any, error) {
	switch request := request.(type) {
	case *apipb.SendRequest:
		c.Clients.Note(origin{ctx, user}.caller(request.ClientId), clienttable.Sending(request.Topic))
	case *apipb.ChecksRequest:
		defer c.Clients.Begin(origin{ctx, user}.caller(request.ClientId), clienttable.Sending(request.Topic)).End(0)
	case *apipb.HeartbeatRequest:
		from := origin{ctx, user}.caller(request.ClientId)
		c.Clients.Note(from, clienttable.Use{Group: request.Group, Topic: request.Topic, Kind: apipb.ClientKind_CLIENT_KIND_PUSH})
		if request.Leaving {
			c.Clients.Leave(from.Key)
		}
	case *apipb.ReceiveRequest:
		if request.ClientId == "" { // It has no session, and its leases name nobody.
			break
		}
		poll := c.Clients.Begin(origin{ctx, user}.caller(request.ClientId), clienttable.Polling(request))
		reply, err := call(ctx, request)
		found, _ := reply.(*apipb.ReceiveResponse)
		poll.End(clienttable.LeaseOf(request, found))
		return reply, err
	}
	return call(ctx, request)
}

// origin is where a call comes from.
type origin struct {
	ctx  context.Context
	user string
}

// caller names a client that gives no id after its host.
func (o origin) caller(id string) clienttable.Caller {
	protocol, prefix := apipb.ClientProtocol_CLIENT_PROTOCOL_FERRY, "ferry@"
	if _, overHTTP := clienttable.HTTPCallerOf(o.ctx); overHTTP {
		protocol, prefix = apipb.ClientProtocol_CLIENT_PROTOCOL_HTTP, "http@"
	}
	if id == "" {
		address, _ := o.peer()
		host, _, _ := net.SplitHostPort(address)
		id = prefix + host
	}
	return clienttable.Caller{Key: clienttable.Key{Protocol: protocol, User: o.user, ID: id}, Describe: func() clienttable.Details {
		address, agent := o.peer()
		product, _, _ := strings.Cut(agent, " ")
		name, version, _ := strings.Cut(product, "/")
		return clienttable.Details{ID: id, User: o.user, Address: address, Language: strings.TrimPrefix(name, "ferry-"), Version: version}
	}}
}

func (o origin) peer() (address, userAgent string) {
	if from, overHTTP := clienttable.HTTPCallerOf(o.ctx); overHTTP {
		return from.Address, from.UserAgent
	}
	if connection, ok := peer.FromContext(o.ctx); ok {
		address = connection.Addr.String()
	}
	return address, grpcx.Header(o.ctx, "user-agent")
}
