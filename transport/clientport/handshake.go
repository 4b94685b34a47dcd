package clientport

import (
	"context"
	"net"
	"time"
)

// handshakeTimeout covers the first byte, TLS and HTTP/2's preface. It is what gRPC's
// clients allow themselves, and one that starts on a busy machine needs much of it.
const handshakeTimeout = 20 * time.Second

// Serve is grpc.Server's.
func (s *Server) Serve(listener net.Listener) error {
	return s.Server.Serve(handshakeListener{listener, s.stopping})
}

// Stop is grpc.Server's, but waits for no handshake.
func (s *Server) Stop() {
	s.beginStop()
	s.Server.Stop()
}

// GracefulStop is grpc.Server's, but waits for no handshake.
func (s *Server) GracefulStop() {
	s.beginStop()
	s.Server.GracefulStop()
}

// handshakeListener closes the connections that are still in their handshake when the server stops.
type handshakeListener struct {
	net.Listener
	stopping context.Context
}

func (g handshakeListener) Accept() (net.Conn, error) {
	conn, err := g.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &handshakeConn{conn, context.AfterFunc(g.stopping, func() { _ = conn.Close() })}, nil
}

type handshakeConn struct {
	net.Conn
	end func() bool
}

// SetDeadline hears of the handshake's end, good or bad, when gRPC lifts its deadline.
func (g *handshakeConn) SetDeadline(deadline time.Time) error {
	if deadline.IsZero() {
		g.end()
	}
	return g.Conn.SetDeadline(deadline)
}
