package clientport

import (
	"context"
	"crypto/tls"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
)

func connect(t *testing.T, address string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func greet(conn net.Conn) error {
	return tls.Client(conn, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}}).Handshake()
}

func TestLongAClientThatIsShortOfProcessorTimeStillConnects(t *testing.T) {
	t.Parallel()
	_, address := start(t, Config{})
	conn := connect(t, address)
	time.Sleep(6 * time.Second)
	check(t, greet(conn))
}

func TestStoppingWaitsForNoHandshake(t *testing.T) {
	t.Parallel()
	server, address := start(t, Config{})
	connect(t, address)
	check(t, greet(connect(t, address))) // It still owes HTTP/2's preface.
	stopped := make(chan struct{})
	go func() {
		server.GracefulStop()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(handshakeTimeout * 3 / 4):
		t.Fatal("the server waits for the handshakes to time out")
	}
}

func TestStoppingLetsACallUnderWayEnd(t *testing.T) {
	t.Parallel()
	arrived, proceed := make(chan struct{}), make(chan struct{})
	hold := func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		close(arrived)
		<-proceed
		return handle(ctx, request)
	}
	server, address := start(t, Config{Options: []grpc.ServerOption{grpc.ChainUnaryInterceptor(hold)}})
	silent, client := connect(t, address), dial(t, address, insecure.NewCredentials())
	go func() {
		<-arrived
		go server.GracefulStop()
		_, _ = silent.Read(make([]byte, 1)) // It ends when the handshakes are cut.
		close(proceed)
	}()
	_, err := client.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "insecure"})
	check(t, err)
}
