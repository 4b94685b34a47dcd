package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/certs"
	"github.com/ferrymq/ferry/transport/peer"
)

// Recovered is what a recovery did, or would do, to one node.
type Recovered struct {
	Name, ClusterID string
	// Separate is true if the result is a new cluster, which no old node joins.
	Separate bool
	cluster.Recovery
}

// RecoverConfig is what Recover needs.
type RecoverConfig struct {
	Dir, Version string
	// DryRun only makes the checks, and says what would be kept.
	DryRun bool
	// Separate makes a new cluster, and leaves the folder's original cluster alone. It is
	// implied for a folder that was set aside.
	Separate bool
	// HoldTimers pauses firing in each topic that has a pending timer.
	HoldTimers bool
	// Certs are needed to ask a secured peer.
	Certs certs.Files
}

// Recover runs cluster.Recover on a stopped node's folder, with no port open. Unless the
// result is separate, it refuses while any peer names a leader.
func Recover(ctx context.Context, asked RecoverConfig) (result Recovered, err error) {
	if err := checkUsed(asked.Dir); err != nil {
		return Recovered{}, err
	}
	dir, err := datadir.Open(asked.Dir, datadir.Options{})
	if err != nil {
		return Recovered{}, err
	}
	peers := peer.New(peer.Config{Dial: func(context.Context, string) (net.Conn, error) { return nil, errors.New("the node is offline") }})
	defer func() { err = errors.Join(err, peers.Close(), dir.Close()) }()
	// A placeholder: the node announces its real addresses at its next start.
	config := cluster.Config{Dir: dir, Transport: peers, Self: &apipb.Member{PeerAddress: "offline.invalid:1", Version: asked.Version}}
	result.Name, result.Separate = dir.Name(), asked.Separate || dir.IsSetAside()
	if !result.Separate {
		if err := checkNoLeader(ctx, dir, asked.Certs); err != nil {
			return Recovered{}, err
		}
	}
	if asked.DryRun {
		result.Recovery, err = cluster.PlanRecovery(config)
	} else {
		result.Recovery, err = cluster.Recover(ctx, config, cluster.RecoverOptions{Separate: result.Separate, HoldTimers: asked.HoldTimers})
	}
	result.ClusterID, _ = dir.Cluster()
	return result, err
}

// checkUsed keeps an offline command from creating a data folder at a mistyped path.
func checkUsed(path string) error {
	if datadir.IsUsed(path) {
		return nil
	}
	entries, err := os.ReadDir(path)
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w; run this as the user that the node runs as", err)
	}
	for _, entry := range entries {
		// The folder of `ferry dev` has one inside it for each node.
		if inner := filepath.Join(path, entry.Name()); datadir.IsUsed(inner) {
			return fmt.Errorf("%s is no node's data folder, but %s is", path, inner)
		}
	}
	return fmt.Errorf("%s is no node's data folder; give the --data that the node was served from", path)
}
