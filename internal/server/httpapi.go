package server

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/httpapi"
)

func (n *Node) site() httpapi.Site { return httpapi.Site{Secured: n.secured(), Hosts: n.ownNames()} }

func (n *Node) api() http.Handler {
	now := n.config.Tuning.Clock
	if now == nil {
		now = time.Now
	}
	return httpapi.New(httpapi.Config{
		Site: n.site(), Admin: n.adminAs, Admit: n.admit, ClientsUseTLS: n.config.TLSCert != "", Logger: n.logger.Named("http"), Now: now, Memory: n.memory,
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
