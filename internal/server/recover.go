package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/cluster/backup"
	"github.com/ferrymq/ferry/cluster/repair"
	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/security/certs"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/transport/peer"
)

// Recovered is what a recovery did, or would do, to one node.
type Recovered struct {
	Name, ClusterID string
	// Separate is true if the result is a new cluster, which no old node joins.
	Separate bool
	// Shard is the group, in a split cluster.
	Shard *uint32
	cluster.Recovery
}

// RecoverConfig is what Recover needs.
type RecoverConfig struct {
	Dir, Version string
	// Shard is the group to recover, which a split cluster needs. It may be shardid.Catalog.
	Shard *uint32
	// Backup or Empty says what a shard starts from if it has no replica left.
	Backup *archive.Reader
	Empty  bool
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

// Recover runs cluster.Recover on one group in a stopped node's folder, with no port open. Unless
// the result is separate, it refuses while any peer names a leader of that group.
func Recover(ctx context.Context, asked RecoverConfig) (result Recovered, err error) {
	if err := checkUsed(asked.Dir); err != nil {
		return Recovered{}, err
	}
	root, err := datadir.Open(asked.Dir, datadir.Options{})
	if err != nil {
		return Recovered{}, err
	}
	r := &recovery{RecoverConfig: asked, root: root}
	r.Separate = r.Separate || root.IsSetAside()
	r.peers = peer.New(peer.Config{Dial: func(context.Context, string) (net.Conn, error) { return nil, errors.New("the node is offline") }})
	defer func() { err = errors.Join(err, r.peers.Close(), root.Close()) }()
	if err := r.checkChoice(); err != nil {
		return Recovered{}, err
	}
	result = Recovered{Name: root.Name(), Separate: r.Separate}
	switch {
	case r.Backup != nil || r.Empty:
		result.Shard = r.Shard
		result.Recovery, err = r.replace(ctx, *r.Shard)
	case root.Split():
		result.Shard = r.Shard
		result.Recovery, err = r.recover(ctx, root.Group(*r.Shard))
	case root.Shard() != 0 && !r.DryRun:
		if err = root.BecomeShardZero(); err == nil {
			result.Recovery, err = r.recover(ctx, root)
		}
	default:
		result.Recovery, err = r.recover(ctx, root)
	}
	result.ClusterID, _ = root.Cluster()
	return result, err
}

// recovery is one run of Recover.
type recovery struct {
	RecoverConfig
	root  *datadir.Dir
	peers *peer.Transport
}

func refuse(format string, args ...any) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION, format+". Nothing was changed", args...)
}

// checkChoice refuses options that do not fit the folder.
func (r *recovery) checkChoice() error {
	root, replacing := r.root, r.Backup != nil || r.Empty
	var labels []string
	for _, group := range root.Groups() {
		labels = append(labels, shardid.Label(group.Shard()))
	}
	switch held := strings.Join(labels, ", "); {
	case r.Separate && len(labels) > 1:
		return refuse("--separate makes a cluster of one shard, and %s has the replicas %s; copy one shard's folder and identity file to an empty folder, and recover that", root.Path(), held)
	case r.Separate && root.Shard() == shardid.Catalog:
		return refuse("%s has only the catalog, which holds no message, so there is nothing to read in it", root.Path())
	case !root.Split() && root.HadCatalog() && !r.Separate:
		return refuse("%s has the replicas %s and no catalog; to read a shard apart from the cluster, give --separate", root.Path(), held)
	case !root.Split() && (replacing || r.Shard != nil && *r.Shard != root.Shard()):
		return refuse("%s holds one history and no catalog, so it takes no --shard, --from or --empty", root.Path())
	case !root.Split():
	case r.Shard == nil:
		return refuse("the cluster is split, and each Raft group is recovered by itself; give --shard for one that has lost its majority. Node %q has the replicas %s", root.Name(), held)
	case !replacing && root.Group(*r.Shard) == nil:
		return refuse("node %q has the replicas %s, and none of %s; recover it on a node that has one, or if none is left, give --from BACKUP or --empty",
			root.Name(), held, shardid.Name(*r.Shard))
	}
	return nil
}

func (r *recovery) configFor(dir *datadir.Dir) cluster.Config {
	// A placeholder: the node announces its real addresses at its next start.
	self := &apipb.Member{PeerAddress: "offline.invalid:1", Version: r.Version}
	return cluster.Config{Dir: dir, ShardID: dir.Shard(), Transport: r.peers.Group(dir.Shard()), Self: self}
}

var errSplitNotSaved = fault.New(apipb.Code_FAILED_PRECONDITION, "the catalog has yet to be filled from shard 0, whose last checkpoint here is from before the split; "+
	"recover --shard 0 if that has lost its majority too, or else start the node and stop it cleanly. Then run this again")

func (r *recovery) recover(ctx context.Context, dir *datadir.Dir) (_ cluster.Recovery, err error) {
	if !r.Separate {
		if err := checkNoLeader(ctx, r.root, dir, r.Certs); err != nil {
			return cluster.Recovery{}, err
		}
	}
	config := r.configFor(dir)
	if r.DryRun {
		return cluster.PlanRecovery(config)
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	if first := dir.Group(0); first != nil && dir.Shard() == shardid.Catalog {
		// Only a catalog whose majority was lost during the split asks for this.
		var opened *cluster.Node
		config.ShardZero = sync.OnceValue(func() *cluster.Node {
			var err error
			if opened, err = cluster.Open(r.configFor(first)); err != nil {
				giveUp(fmt.Errorf("the catalog has yet to be filled from shard 0, which cannot be opened: %w; recover it on another node", err))
			} else if opened.FSM().Sharding() == nil {
				giveUp(errSplitNotSaved)
			}
			return opened
		})
		defer func() {
			if opened != nil {
				err = errors.Join(err, opened.Close())
			}
		}()
	}
	return cluster.Recover(ctx, config, cluster.RecoverOptions{Separate: r.Separate, HoldTimers: r.HoldTimers})
}

// replace gives the node the only replica of a shard that has none left.
func (r *recovery) replace(ctx context.Context, shard uint32) (cluster.Recovery, error) {
	if err := r.checkReplacement(ctx, shard); err != nil {
		return cluster.Recovery{}, err
	}
	if r.DryRun && r.Backup != nil {
		return cluster.Recovery{}, backup.Check(r.Backup)
	} else if r.DryRun {
		return cluster.Recovery{}, nil
	}
	if waiting := r.root.Group(shard); waiting != nil {
		if err := waiting.Delete(); err != nil {
			return cluster.Recovery{}, err
		}
	}
	dir, err := r.root.CreateGroup(shard, "")
	if err != nil {
		return cluster.Recovery{}, err
	}
	done, err := cluster.Replace(r.configFor(dir), r.root, r.Backup, r.HoldTimers)
	if err != nil {
		return cluster.Recovery{}, errors.Join(err, dir.Delete())
	}
	return done, nil
}

func (r *recovery) checkReplacement(ctx context.Context, shard uint32) error {
	name := shardid.Name(shard)
	if shard == shardid.Catalog {
		return refuse("every node has a replica of the catalog, so recover it without --from or --empty")
	}
	if own := r.root.Group(shard); own != nil {
		if id, _ := own.Cluster(); id != "" {
			return refuse("node %q has a replica of %s; recover from that, without --from or --empty, or if it is of no use, run this on a node that has none", own.Name(), name)
		}
	}
	catalog, err := repair.Inspect(ctx, r.root, time.Now(), func(_, _ int64) {})
	if err != nil {
		return err
	} else if catalog.Summary == nil || !slices.Contains(catalog.Summary.Placed, shard) {
		return refuse("the last checkpoint of the catalog on node %q does not list %s; see `ferry shard list`, and stop the node cleanly", r.root.Name(), name)
	}
	if r.Backup != nil {
		header := r.Backup.Header
		if clusterID, _ := r.root.Cluster(); header.ClusterId != clusterID {
			return refuse("the backup is of cluster %s, and this is cluster %s; give one of this cluster, or --empty", fault.Quote(header.ClusterId), clusterID)
		}
		if !slices.ContainsFunc(header.Parts, func(part *statepb.ArchivePart) bool { return part.Shard == shard }) {
			return refuse("the backup has no part for %s; give a later one, or --empty", name)
		}
	}
	return checkNoReplica(ctx, r.root, shard, r.Certs)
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
