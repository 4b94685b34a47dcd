package clientport

import (
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/ferrymq/ferry/internal/listener"
)

func TestClassicClientsShareThePort(t *testing.T) {
	t.Parallel()
	handed := make(chan listener.Accepted, 1)
	server, address := start(t, Config{Remoting: func(accepted listener.Accepted) { handed <- accepted }})
	anyone := &tls.Config{InsecureSkipVerify: true}
	for service, with := range map[string]credentials.TransportCredentials{"insecure": insecure.NewCredentials(), "tls": credentials.NewTLS(anyone)} {
		_, err := dial(t, address, with).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: service})
		check(t, err)
	}

	// HTTP/2 without ALPN is refused, as gRPC refuses it.
	bare := tls.Client(connect(t, address), anyone)
	check(t, bare.SetDeadline(time.Now().Add(testTimeout)))
	_, err := bare.Write([]byte("P"))
	check(t, err)
	if got, err := io.ReadAll(bare); len(got) > 0 || err != nil || len(handed) > 0 {
		t.Errorf("got %q, %v", got, err)
	}

	var clients []net.Conn
	var accepted []listener.Accepted
	for _, secured := range []bool{false, true} {
		client := connect(t, address)
		if secured {
			client = tls.Client(client, anyone)
		}
		_, err := client.Write([]byte("\x00a"))
		check(t, err)
		clients, accepted = append(clients, client), append(accepted, <-handed)
		if last := accepted[len(accepted)-1]; (last.TLS != nil) != secured {
			t.Errorf("secured is %v, and the TLS state is %v", secured, last.TLS)
		}
	}
	// They have left gRPC: its stop neither waits for them nor closes them.
	server.GracefulStop()
	for i, conn := range accepted {
		_, err := clients[i].Write([]byte("b"))
		check(t, err)
		got := make([]byte, 3)
		if _, err := io.ReadFull(conn, got); err != nil || string(got) != "\x00ab" {
			t.Errorf("got %q, %v", got, err)
		}
		check(t, conn.Memory.Close())
	}
}

// TLS allows records that bring nothing between those of a hello, so its size does not bound theirs.
func TestLittleIsKeptOfAPaddedHello(t *testing.T) {
	t.Parallel()
	const warning, oneByte = "\x15\x03\x01\x00\x02\x01\x5a", "\x16\x03\x01\x00\x01\x00"
	padded := "\x16\x03\x01\x00\x04\x01\x00\xff\xff" + strings.Repeat(strings.Repeat(warning, 15)+oneByte, 10_000)
	source := strings.NewReader(padded)
	conn, plain := peekHello(helloReader{from: source})
	if kept := len(padded) - source.Len(); plain || kept > 64<<10 {
		t.Errorf("%d bytes are kept, and plain is %v", kept, plain)
	}
	if again, err := io.ReadAll(conn); err != nil || string(again) != padded {
		t.Errorf("%d of %d bytes can be read again: %v", len(again), len(padded), err)
	}
}
