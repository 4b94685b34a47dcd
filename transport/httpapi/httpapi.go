// Package httpapi serves the HTTP and JSON API under /v1, and its OpenAPI document. It has no
// rights of its own: each route calls the admin API as the user who asked. It answers no other
// site's pages. Its handlers are safe for concurrent use.
//
// A request passes through these files in order:
//
//	site.go      refuses other sites, foreign host names and secrets in clear text
//	routes.go    finds the route
//	call.go      authenticates the caller, and enters the call in the memory budget
//	request.go   reads the body, and decodes it strictly
//	(a subject)  calls the admin API
//	reply.go     streams the reply
package httpapi

import (
	"context"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// Config connects the API to its node.
type Config struct {
	Site
	// Admin returns the admin API with a user's rights, which it checks on each call.
	Admin func(key, secret string) apipb.AdminClient
	// Admit checks a credential against a need, for what is not a call of the admin API.
	Admit func(ctx context.Context, key, secret string, need access.Need) error
	// Backup opens an archive of the node. It admits every caller.
	Backup func(context.Context, *apipb.BackupRequest) (io.ReadCloser, error)
	// Level is the cluster's feature level, or 0 if the node knows none.
	Level func() uint32
	// Crowded reports whether the port is nearly out of connections.
	Crowded func() bool
	// ClientsUseTLS is true if the client port has a certificate.
	ClientsUseTLS bool
	Logger        hclog.Logger
	// Now is the node's clock.
	Now     func() time.Time
	Memory  *memory.Budget
	Metrics *metrics.Set
}

type server struct {
	Config
	sessions sessions
}

type serverKey struct{}

// New returns the handler of /v1/. Serve it on a Listener.
func New(config Config) http.Handler { return &server{Config: config} }

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	setSafetyHeaders(w)
	// The console uses this time, since the browser's clock may be wrong.
	w.Header().Set("Ferry-Time", strconv.FormatInt(s.Now().UnixMilli(), 10))
	if s.Crowded() { // The last connections are for health checks and short calls, and not for idle pools.
		w.Header().Set("Connection", "close")
	}
	if err := s.admit(r, false); err != nil {
		refuse(w, r, err)
		return
	}
	routes().serve(w, r.WithContext(context.WithValue(r.Context(), serverKey{}, s)))
}

// Listener enters each connection in a memory budget, which can then cut off a slow one. It goes
// below TLS.
func Listener(inner net.Listener, budget *memory.Budget) net.Listener {
	return watchingListener{inner, budget}
}

type watchingListener struct {
	net.Listener
	budget *memory.Budget
}

func (l watchingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return watchedConn{l.budget.Watch(conn, false, func() {})}, nil
}

// A watchedConn travels in its local address, which is all that a handler sees of it through TLS.
type watchedConn struct{ *memory.Connection }

type watchedAddr struct {
	net.Addr
	connection *memory.Connection
}

func (c watchedConn) LocalAddr() net.Addr { return watchedAddr{c.Connection.LocalAddr(), c.Connection} }

func connectionOf(r *http.Request) *memory.Connection {
	return r.Context().Value(http.LocalAddrContextKey).(watchedAddr).connection
}
