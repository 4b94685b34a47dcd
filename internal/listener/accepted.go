package listener

import (
	"crypto/tls"
	"net"

	"github.com/ferrymq/ferry/internal/memory"
)

// Accepted is a connection whose handshake is over, for a protocol other than gRPC.
type Accepted struct {
	// Conn carries the plaintext.
	net.Conn
	// TLS is nil for a connection without it.
	TLS *tls.ConnectionState
	// Memory is the connection below TLS.
	Memory *memory.Connection
}
