package server

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/pprof"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/listener"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/console"
	"github.com/ferrymq/ferry/transport/httpapi"
)

func (n *Node) serveHTTP() {
	connections := &listener.Limit{Max: MaxHTTPConnections}
	port := httpapi.Listener(connections.Apply(n.ports.http), n.memory)
	if n.config.TLSCert != "" {
		port = listener.Either(port, n.keyring.ForBrowsers())
	}
	web := &http.Server{
		Handler: n.httpHandler(n.api(connections)), ReadTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		// The server reports each failed handshake, which anyone can cause.
		ErrorLog: n.logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	closeUnusedAtShutdown(web)
	n.atStop(func() error { return n.drainHTTP(web) })
	n.serve("HTTP", func() error { return web.Serve(port) })
}

// drainHTTP lets the requests in flight finish while the broker still runs.
func (n *Node) drainHTTP(web *http.Server) error {
	if current := n.current.Load(); current != nil {
		current.drain() // Its own polls cannot end without those of the client port.
	}
	ctx, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	if web.Shutdown(ctx) == nil {
		return nil
	}
	return web.Close()
}

// closeUnusedAtShutdown closes the connections that have sent no request, such as browsers open
// ahead of need. Shutdown would wait 5 s for them.
func closeUnusedAtShutdown(web *http.Server) {
	var unused sync.Map
	web.ConnState = func(conn net.Conn, state http.ConnState) {
		if unused.Delete(conn); state == http.StateNew {
			unused.Store(conn, nil)
		}
	}
	web.RegisterOnShutdown(func() {
		for conn := range unused.Range {
			_ = conn.(net.Conn).Close() // Nothing was written.
		}
	})
}

func (n *Node) httpHandler(api http.Handler) http.Handler {
	n.metrics.Registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /livez", probe(func() error { return nil }))
	mux.Handle("GET /readyz", probe(n.Ready))
	n.mountMetrics(mux)
	n.mountStopCheck(mux)
	console.Mount(mux, n.site().Page)
	if n.config.Profiles {
		for path, handler := range map[string]http.HandlerFunc{"": pprof.Index, "profile": pprof.Profile, "trace": pprof.Trace} {
			mux.Handle("GET /debug/pprof/"+path, n.guarded(access.ClusterAdmin, handler))
		}
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The mux would redirect a path with an empty name in it to another route.
		if strings.HasPrefix(r.URL.Path, "/v1/") {
			api.ServeHTTP(w, r)
		} else {
			mux.ServeHTTP(w, r)
		}
	})
}

// guarded requires HTTP Basic authentication with an access key and secret, on a secured node.
func (n *Node) guarded(need access.Need, handler http.Handler) http.Handler {
	return n.guardedBy(need, func(access.Caller) http.Handler { return handler })
}

// guardedBy is guarded for a page whose content depends on the caller.
func (n *Node) guardedBy(need access.Need, handlerFor func(access.Caller) http.Handler) http.Handler {
	if !n.secured() {
		return handlerFor(access.Caller{})
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		latest := n.latest.Load()
		key, secret, given := r.BasicAuth()
		switch {
		case r.TLS == nil: // A challenge would ask for the secret in plaintext.
			http.Error(w, "this node is secured; use https", http.StatusForbidden)
		case latest == nil:
			http.Error(w, "this node cannot read its users until it has been repaired", http.StatusServiceUnavailable)
		case !given:
			challenge(w, "give an access key and its secret, as user and password")
		default:
			admit := latest.guard.Admit
			if need == access.AnyUser { // Monitoring matters most when there is no leader.
				admit = latest.guard.AdmitLocal
			}
			switch caller, err := admit(access.WithPassword(r.Context(), key, secret), nil, need); fault.CodeOf(err) {
			case apipb.Code_CODE_UNSPECIFIED:
				handlerFor(caller).ServeHTTP(w, r)
			case apipb.Code_UNAUTHENTICATED:
				challenge(w, err.Error())
			case apipb.Code_FORBIDDEN:
				http.Error(w, err.Error(), http.StatusForbidden)
			default:
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
			}
		}
	})
}

func challenge(w http.ResponseWriter, why string) {
	w.Header().Set("WWW-Authenticate", `Basic realm="Ferry"`)
	http.Error(w, why, http.StatusUnauthorized)
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	}
}
