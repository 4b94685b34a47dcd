package admin

import (
	"context"
	"path"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// Local returns an in-process admin client with the rights of the given access key and
// secret. Its errors are those of package fault. Each call fetches the config again, since
// a repair replaces the node's backend.
func Local(config func() (Config, error), key, secret string) apipb.AdminClient {
	return apipb.NewAdminClient(localConn{config, key, secret})
}

type localConn struct {
	config      func() (Config, error)
	key, secret string
}

func (c localConn) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	config, err := c.config()
	if err != nil {
		return err
	}
	methods := apipb.Admin_ServiceDesc.Methods
	found := slices.IndexFunc(methods, func(m grpc.MethodDesc) bool { return m.MethodName == path.Base(method) })
	response, err := methods[found].Handler(config.Backend, access.WithPassword(ctx, c.key, c.secret), func(into any) error {
		proto.Merge(into.(proto.Message), request.(proto.Message))
		return nil
	}, config.guarded)
	if err == nil {
		proto.Merge(reply.(proto.Message), response.(proto.Message))
	}
	return err
}

func (localConn) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, fault.New(apipb.Code_UNSUPPORTED, "the admin API has no streams")
}
