package server

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/listener"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/httpapi"
)

func (n *Node) site() httpapi.Site { return httpapi.Site{Secured: n.secured(), Hosts: n.ownNames()} }

func (n *Node) api(connections *listener.Limit) http.Handler {
	now := n.config.Tuning.Clock
	if now == nil {
		now = time.Now
	}
	return httpapi.New(httpapi.Config{
		Site: n.site(), Admin: n.adminAs, Admit: n.admit, ClientsUseTLS: n.config.TLSCert != "", Logger: n.logger.Named("http"), Now: now, Memory: n.memory,
		Metrics: n.metrics, Crowded: func() bool { return connections.Open() > LastingHTTPConnections },
		Backup: func(ctx context.Context, request *apipb.BackupRequest) (io.ReadCloser, error) {
			if current := n.current.Load(); current != nil {
				return current.broker.Backup(ctx, request)
			}
			return nil, errRepairing
		},
		Level: func() uint32 {
			if replica := n.Cluster(); replica != nil {
				return replica.FSM().ClusterLevel()
			}
			return 0
		},
	})
}

// admit checks an access key and its secret. Being any user needs no leader.
func (n *Node) admit(ctx context.Context, key, secret string, need access.Need) error {
	current := n.current.Load()
	if current == nil {
		return errRepairing
	}
	admit := current.guard.Admit
	if need == access.AnyUser {
		admit = current.guard.AdmitLocal
	}
	_, err := admit(access.WithPassword(ctx, key, secret), nil, need)
	return err
}

// ownNames returns the host names that the operator has given this node.
func (n *Node) ownNames() []string {
	names := strings.FieldsFunc(n.config.ConsoleHosts, func(r rune) bool { return r == ',' || r == ' ' })
	names = append(names, n.config.HTTPListen, n.config.Advertise, n.config.PeerAdvertise, n.config.HTTPAdvertise)
	for i, name := range names {
		if host, _, err := net.SplitHostPort(name); err == nil {
			names[i] = host
		}
	}
	// Any machine on the local network can answer for a bare host name, so a loopback-only
	// node does not accept that name.
	if host, _, _ := net.SplitHostPort(n.HTTPAddress()); !net.ParseIP(host).IsLoopback() {
		names = append(names, hostName())
	}
	return names
}
