package clientport

import (
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ferrymq/ferry/internal/listener"
)

// eitherCredentials picks TLS or plaintext by a connection's first byte. gRPC
// runs each handshake on a goroutine of its own and under a deadline, so waiting
// for that byte never holds up Accept.
type eitherCredentials struct {
	credentials.TransportCredentials // TLS
}

func (c eitherCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, isTLS, err := listener.Peek(listener.Watch(raw))
	switch {
	case err != nil:
		return nil, nil, err
	case isTLS:
		return c.TransportCredentials.ServerHandshake(conn)
	default:
		return insecure.NewCredentials().ServerHandshake(conn)
	}
}

func (c eitherCredentials) Clone() credentials.TransportCredentials {
	return eitherCredentials{c.TransportCredentials.Clone()}
}
