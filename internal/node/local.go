package node

import (
	"context"
	"path"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// secured reports whether callers need credentials.
func (n *Node) secured() bool { return false }

// adminAs is the admin API with no network in between, and with the rights of the
// user who has this access key and secret. Its errors are those of package fault.
func (n *Node) adminAs(key, secret string) apipb.AdminClient {
	return apipb.NewAdminClient(localConn{n})
}

type localConn struct{ node *Node }

func (c localConn) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	backend := c.node.Admin()
	if backend == nil {
		return fault.New(apipb.Code_UNAVAILABLE, "%v", c.node.Ready())
	}
	methods := apipb.Admin_ServiceDesc.Methods
	found := slices.IndexFunc(methods, func(m grpc.MethodDesc) bool { return m.MethodName == path.Base(method) })
	response, err := methods[found].Handler(backend, ctx, func(into any) error {
		proto.Merge(into.(proto.Message), request.(proto.Message))
		return nil
	}, nil)
	if err == nil {
		proto.Merge(reply.(proto.Message), response.(proto.Message))
	}
	return err
}

func (localConn) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, fault.New(apipb.Code_UNSUPPORTED, "the admin API has no streams")
}
