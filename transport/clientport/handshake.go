package clientport

import (
	"context"
	"net"
	"time"
)

// handshakeTimeout covers the first byte, TLS and the HTTP/2 preface. It matches the
// connect timeout of gRPC's clients, much of which a client on a busy machine needs.
const handshakeTimeout = 20 * time.Second

// Serve is like grpc.Server.Serve.
func (s *Server) Serve(listener net.Listener) error {
	return s.Server.Serve(handshakeListener{listener, s.stopping})
}

// Stop is like grpc.Server.Stop, but does not wait for handshakes.
func (s *Server) Stop() {
	s.beginStop()
	s.Server.Stop()
}

// GracefulStop is like grpc.Server.GracefulStop, but does not wait for handshakes.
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

func (g *handshakeConn) NetConn() net.Conn { return g.Conn }

// SetDeadline detects the end of the handshake: gRPC clears the deadline then, on success or failure.
func (g *handshakeConn) SetDeadline(deadline time.Time) error {
	if deadline.IsZero() {
		g.end()
	}
	return g.Conn.SetDeadline(deadline)
}
