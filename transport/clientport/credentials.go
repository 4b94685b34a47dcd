package clientport

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ferrymq/ferry/internal/listener"
	"github.com/ferrymq/ferry/internal/memory"
)

// remotingFirstByte starts the length of any remoting frame below 16 MiB. HTTP/2 starts with a letter.
const remotingFirstByte = 0

// helloBytes bounds what is kept of a stranger's first records. A hello takes a few KiB.
const helloBytes = 32 << 10

// eitherCredentials picks the protocol, and TLS or plaintext, by a connection's first bytes.
// gRPC runs each handshake on a goroutine of its own and under a deadline, so waiting
// for those never holds up Accept.
type eitherCredentials struct {
	credentials.TransportCredentials // TLS
	tls                              *tls.Config
	// remoting may be nil.
	remoting func(listener.Accepted)
}

func (c eitherCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, first, err := listener.Peek(listener.Watch(raw))
	switch {
	case err != nil:
		return nil, nil, err
	case first == remotingFirstByte && c.remoting != nil:
		return c.dispatch(listener.Accepted{Conn: conn}, raw)
	case first != listener.TLSFirstByte:
		return insecure.NewCredentials().ServerHandshake(conn)
	}
	// gRPC requires ALPN, and classic clients do not use it.
	conn, plainHello := peekHello(conn)
	if !plainHello || c.remoting == nil {
		return c.TransportCredentials.ServerHandshake(conn)
	}
	secured := tls.Server(conn, c.tls)
	if conn, first, err = listener.Peek(secured); err != nil {
		return nil, nil, err
	}
	if first != remotingFirstByte {
		return nil, nil, errors.New("a gRPC client must offer h2 by ALPN")
	}
	return c.dispatch(listener.Accepted{Conn: conn, TLS: new(secured.ConnectionState())}, raw)
}

// dispatch hands a connection over. gRPC then clears its deadline, and leaves it open.
func (c eitherCredentials) dispatch(accepted listener.Accepted, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	accepted.Memory = raw.(*memory.Connection) // The gate has wrapped it.
	c.remoting(accepted)
	return nil, nil, credentials.ErrConnDispatched
}

func (c eitherCredentials) Clone() credentials.TransportCredentials {
	c.TransportCredentials = c.TransportCredentials.Clone()
	return c
}

// peekHello reports whether a connection starts with a sound TLS hello that offers no application
// protocol. The connection that it returns still has the hello.
func peekHello(conn net.Conn) (_ net.Conn, plain bool) {
	var read bytes.Buffer
	_ = tls.Server(helloReader{conn, io.TeeReader(io.LimitReader(conn, helloBytes), &read)}, &tls.Config{ // It always fails, after the hello at the latest.
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			plain = len(hello.SupportedProtos) == 0
			return nil, io.EOF
		},
	}).Handshake()
	return listener.Unread(conn, read.Bytes()), plain
}

// helloReader keeps a trial handshake's alert from the client.
type helloReader struct {
	net.Conn
	from io.Reader
}

func (h helloReader) Read(buffer []byte) (int, error) { return h.from.Read(buffer) }
func (helloReader) Write([]byte) (int, error)         { return 0, io.ErrClosedPipe }
