package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/internal/stopcheck"
)

func (n *Node) mountStopCheck(mux *http.ServeMux) {
	mux.Handle("GET /stopz", n.guarded(access.AnyUser, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		probe(func() error { return n.canStop(request.Context()) })(w, request)
	})))
}

// canStop returns nil, or why the cluster needs this node.
func (n *Node) canStop(ctx context.Context) error {
	admin, replica := n.Admin(), n.Cluster()
	if admin == nil || replica == nil {
		return fmt.Errorf("%w; ask another node, with `ferry cluster can-stop NAME`", n.Ready())
	}
	status, err := admin.ClusterStatus(ctx, &apipb.Empty{})
	if err != nil {
		return err
	} else if verdict := stopcheck.Own(status, replica.Identity().Member); !verdict.Safe {
		return errors.New(verdict.String())
	}
	return nil
}
