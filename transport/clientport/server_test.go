package clientport

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/security/certs"
)

const testTimeout = 60 * time.Second

// probe serves a check of "tls" or "insecure" only over such a connection.
type probe struct {
	grpc_health_v1.UnimplementedHealthServer
}

func (probe) Check(ctx context.Context, request *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	if request.Service == "panic" {
		panic("unary\nbug")
	}
	if caller, _ := peer.FromContext(ctx); caller.AuthInfo.AuthType() != request.Service {
		return nil, status.Errorf(codes.NotFound, "the connection is %s", caller.AuthInfo.AuthType())
	}
	return &grpc_health_v1.HealthCheckResponse{}, nil
}

func (probe) Watch(*grpc_health_v1.HealthCheckRequest, grpc.ServerStreamingServer[grpc_health_v1.HealthCheckResponse]) error {
	panic("stream bug")
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, config Config) (*Server, string) {
	t.Helper()
	keyring, err := certs.Open(certs.Files{}, nil)
	check(t, err)
	config.TLS = keyring.ForClients()
	server := NewServer(config)
	grpc_health_v1.RegisterHealthServer(server, probe{})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return server, listener.Addr().String()
}

func dial(t *testing.T, address string, with credentials.TransportCredentials) grpc_health_v1.HealthClient {
	t.Helper()
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(with))
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return grpc_health_v1.NewHealthClient(conn)
}

func expect(t *testing.T, client grpc_health_v1.HealthClient, service string, want codes.Code) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	if _, err := client.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: service}); status.Code(err) != want {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func dialRaw(t *testing.T, address string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	return conn
}

func TestTLSAndPlaintextShareThePort(t *testing.T) {
	_, address := start(t, Config{})
	expect(t, dial(t, address, insecure.NewCredentials()), "insecure", codes.OK)
	expect(t, dial(t, address, credentials.NewTLS(&tls.Config{InsecureSkipVerify: true})), "tls", codes.OK)
}

func TestLongBadConnectionsAreDroppedAndHarmNoOther(t *testing.T) {
	t.Parallel()
	_, address := start(t, Config{})
	var conns []net.Conn
	for _, opening := range []string{"", "\x16", "P", "\x16 is not really TLS", "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"} {
		conn := dialRaw(t, address)
		_, err := io.WriteString(conn, opening)
		check(t, err)
		conns = append(conns, conn)
	}
	expect(t, dial(t, address, insecure.NewCredentials()), "insecure", codes.OK)
	for i, conn := range conns {
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("connection %d is still open", i)
		}
	}
}

func TestFrameLimit(t *testing.T) {
	_, address := start(t, Config{})
	client := dial(t, address, insecure.NewCredentials())
	expect(t, client, strings.Repeat("x", limits.FrameBytes-16), codes.NotFound)
	expect(t, client, strings.Repeat("x", limits.FrameBytes), codes.ResourceExhausted)
	expect(t, client, "insecure", codes.OK)
}

func TestAPanicFailsOnlyItsCall(t *testing.T) {
	var log bytes.Buffer
	server, address := start(t, Config{Logger: hclog.New(&hclog.LoggerOptions{Output: &log})})
	client := dial(t, address, insecure.NewCredentials())
	expect(t, client, "panic", codes.Internal)
	stream, err := client.Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	check(t, err)
	if _, err := stream.Recv(); status.Code(err) != codes.Internal {
		t.Errorf("got %v, want Internal", err)
	}
	expect(t, client, "insecure", codes.OK)
	server.Stop()
	for _, want := range []string{`"unary\nbug"`, "stream bug", "probe.Check"} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("the log lacks %s:\n%s", want, &log)
		}
	}
}
