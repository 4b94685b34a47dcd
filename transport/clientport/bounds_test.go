package clientport

import (
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/limits"
)

// dialHealthy reaches a server whose watches stay open.
func dialHealthy(t *testing.T) grpc_health_v1.HealthClient {
	t.Helper()
	server := NewServer(Config{})
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return dial(t, listener.Addr().String(), insecure.NewCredentials())
}

func TestThePortBoundsItsRequests(t *testing.T) {
	stream, err := dialHealthy(t).Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: strings.Repeat("x", limits.StreamedBytes)})
	check(t, err)
	if _, err := stream.Recv(); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("got %v", err)
	}
}

func TestHeadersMayBeOnlySoLong(t *testing.T) {
	const usualHeaders = 1 << 10
	client := dialHealthy(t)
	for length, passes := range map[int]bool{headerBytes - usualHeaders: true, headerBytes: false} {
		ctx := metadata.AppendToOutgoingContext(t.Context(), "padding", strings.Repeat("x", length))
		if _, err := client.Check(ctx, &grpc_health_v1.HealthCheckRequest{}); (err == nil) != passes {
			t.Errorf("%d bytes gave %v", length, err)
		}
	}
}

// A client holds back a call past what the server's first frame allows, and gRPC
// refuses it from one that does not.
func TestAConnectionIsToldHowManyCallsItMayOpen(t *testing.T) {
	const (
		frameHeader, settingBytes = 9, 6
		maxConcurrentStreams      = 3
	)
	_, address := start(t, Config{})
	conn := dialRaw(t, address)
	_, err := io.WriteString(conn, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
	check(t, err)
	header := make([]byte, frameHeader)
	_, err = io.ReadFull(conn, header)
	check(t, err)
	settings := make([]byte, binary.BigEndian.Uint32(header)>>8)
	_, err = io.ReadFull(conn, settings)
	check(t, err)
	told := map[uint16]uint32{}
	for setting := range slices.Chunk(settings, settingBytes) {
		told[binary.BigEndian.Uint16(setting)] = binary.BigEndian.Uint32(setting[2:])
	}
	if told[maxConcurrentStreams] != connectionStreams {
		t.Errorf("the settings are %v", told)
	}
}
