package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// failing describes any topic, unless it has an error to return.
type failing struct {
	apipb.UnimplementedAdminServer
	err error
}

func (f failing) DescribeTopic(_ context.Context, name *apipb.Name) (*apipb.Topic, error) {
	return &apipb.Topic{Name: name.Name}, f.err
}

func serve(t *testing.T, backend apipb.AdminServer, options ...grpc.ServerOption) apipb.AdminClient {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(options...)
	Register(server, Config{Backend: backend})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return apipb.NewAdminClient(conn)
}

func TestReplyPassesThrough(t *testing.T) {
	topic, err := serve(t, failing{}).DescribeTopic(t.Context(), &apipb.Name{Name: "orders"})
	if err != nil || topic.Name != "orders" {
		t.Fatalf("got %v, %v", topic, err)
	}
}

func TestErrorsBecomeStatuses(t *testing.T) {
	missing := fault.New(apipb.Code_TOPIC_NOT_FOUND, "no topic")
	for _, test := range []struct {
		err     error
		code    codes.Code
		detail  apipb.Code
		message string
	}{
		{missing, codes.NotFound, apipb.Code_TOPIC_NOT_FOUND, "no topic"},
		{fmt.Errorf("describe: %w", missing), codes.NotFound, apipb.Code_TOPIC_NOT_FOUND, "describe: no topic"},
		{fault.New(apipb.Code_ILLEGAL_TOPIC, "bad \xff"), codes.InvalidArgument, apipb.Code_ILLEGAL_TOPIC, "bad \uFFFD"},
		{errors.New("disk fell off"), codes.Internal, apipb.Code_INTERNAL, "disk fell off"},
		{context.DeadlineExceeded, codes.DeadlineExceeded, apipb.Code_CODE_UNSPECIFIED, "context deadline exceeded"},
	} {
		_, err := serve(t, failing{err: test.err}).DescribeTopic(t.Context(), &apipb.Name{})
		got := status.Convert(err)
		var detail *apipb.Fault
		if details := got.Details(); len(details) > 0 {
			detail, _ = details[0].(*apipb.Fault)
		}
		if got.Code() != test.code || got.Message() != test.message || detail.GetCode() != test.detail {
			t.Errorf("%q became %v with the detail %v", test.err, got, detail)
		}
	}
}

func TestInterceptorsSeeTheStatus(t *testing.T) {
	seen := make(chan codes.Code, 1)
	watch := func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, call grpc.UnaryHandler) (any, error) {
		reply, err := call(ctx, request)
		seen <- status.Code(err)
		return reply, err
	}
	client := serve(t, failing{err: fault.New(apipb.Code_OVERLOADED, "busy")}, grpc.UnaryInterceptor(watch))
	_, err := client.DescribeTopic(t.Context(), &apipb.Name{})
	if inside := <-seen; inside != codes.ResourceExhausted || status.Code(err) != inside {
		t.Fatalf("the interceptor saw %v and the caller %v", inside, err)
	}
}

func TestEveryRefusalHasItsOwnStatus(t *testing.T) {
	for number, name := range apipb.Code_name {
		code := apipb.Code(number)
		if code != apipb.Code_CODE_UNSPECIFIED && code != apipb.Code_INTERNAL && grpcx.Status(fault.New(code, "no")).Code() == codes.Internal {
			t.Errorf("%s has no gRPC code; add it to grpcCode", name)
		}
	}
}
