package broker

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// archivePause spaces the rounds in which a shard's nodes are asked for its backup.
const archivePause = 200 * time.Millisecond

// Archives reaches Broker.ArchiveShard on another node.
type Archives interface {
	Archive(ctx context.Context, nodeID, address string, shard uint32, patience time.Duration) (io.ReadCloser, int64, error)
}

// backups is the calls that take a backup.
type backups struct {
	router *router
	remote Archives
}

// Backup returns an archive that holds all that the cluster acknowledged before the call. See
// cluster.Node.Backup.
func (b backups) Backup(ctx context.Context, request *apipb.BackupRequest) (io.ReadCloser, error) {
	timeout := deadline.DefaultTimeout
	if request.PatienceMs > 0 {
		timeout = time.Duration(min(request.PatienceMs, time.Hour.Milliseconds())) * time.Millisecond
	}
	stream, err := rerouted(ctx, b.router, func() (*archive.Stream, error) {
		root := b.router.root()
		if root.ShardID() == shardid.Catalog {
			return b.ofAllGroups(ctx, timeout)
		}
		stream, err := b.ofReplica(ctx, root, timeout)
		if err == nil && root.FSM().Sharding() != nil {
			// The checkpoint may follow the split, and would then be no cluster without the catalog.
			_ = stream.Close() // It was not read.
			return nil, fault.New(apipb.Code_STALE_ROUTE, "the cluster has been split")
		}
		return stream, err
	})
	if err != nil {
		return nil, err
	}
	return stream, nil
}

// ArchiveShard takes a backup of this node's replica of a shard. It refuses at once unless that has
// caught up, so that the caller can ask another node.
func (b backups) ArchiveShard(ctx context.Context, shard uint32, patience time.Duration) (io.ReadCloser, int64, error) {
	var replica *hostedReplica
	if d := b.router.existing(shard); d != nil {
		replica = d.hosted.Load()
	}
	if replica == nil {
		return nil, 0, fault.New(apipb.Code_UNAVAILABLE, "node %q has no open replica of it", b.router.root().Identity().Member.Name)
	}
	if err := replica.Ready(); err != nil {
		return nil, 0, fault.New(apipb.Code_UNAVAILABLE, "%v", err)
	}
	stream, err := b.ofReplica(ctx, replica, patience)
	if err != nil {
		return nil, 0, err
	}
	return stream, stream.Size, nil
}

func (b backups) ofReplica(ctx context.Context, replica Replica, timeout time.Duration) (*archive.Stream, error) {
	return replica.Backup(ctx, timeout, func(ctx context.Context) (uint64, error) {
		applied, err := readIndexCall.call(ctx, b.router.shard(replica.ShardID()), &apipb.Empty{})
		return applied.GetIndex(), err
	})
}

// ofAllGroups takes every checkpoint before it sends a byte, so that a shard which is down fails the
// backup at once. The catalog's is the last, so it knows every name that a shard has.
func (b backups) ofAllGroups(ctx context.Context, timeout time.Duration) (_ *archive.Stream, err error) {
	root := b.router.root()
	began, end := root.Now(), time.Now().Add(timeout)
	var parts archive.Parts
	defer func() {
		if err != nil {
			_ = parts.Close() // None was read.
		}
	}()
	for {
		opened, errs := onEach(b.lacking(parts), func(_ int, shard *dispatcher) (archive.Part, error) { return b.ofShard(ctx, shard, end) })
		parts = append(parts, slices.DeleteFunc(opened, func(part archive.Part) bool { return part.Stream == nil })...)
		if err := cmp.Or(errs...); err != nil {
			return nil, err
		}
		catalog, err := b.ofReplica(ctx, root, timeout)
		if err != nil {
			return nil, err
		}
		// This node may only now have heard of a new shard.
		if len(b.lacking(parts)) > 0 {
			_ = catalog.Close() // It was not read.
			continue
		}
		joined, err := archive.Join(parts, catalog, began)
		if err != nil {
			return nil, errors.Join(err, catalog.Close())
		}
		return joined, nil
	}
}

// lacking lists the shards that may hold topics, and have no part yet.
func (b backups) lacking(parts archive.Parts) (shards []*dispatcher) {
	for _, placement := range b.router.catalog().Sharding().GetPlacements() {
		if placement.Serving && !slices.ContainsFunc(parts, func(part archive.Part) bool { return part.Shard == placement.Shard }) {
			shards = append(shards, b.router.shard(placement.Shard))
		}
	}
	return shards
}

// ofShard asks the shard's nodes in turn, and again until end while any may yet be able.
func (b backups) ofShard(ctx context.Context, shard *dispatcher, end time.Time) (archive.Part, error) {
	refusal := fault.New(apipb.Code_UNAVAILABLE, "none of its replicas is on a member of the cluster")
	for again := true; again && time.Now().Before(end) && ctx.Err() == nil && b.router.ctx.Err() == nil; pause(ctx, archivePause) {
		nodes := b.sources(shard)
		again = len(nodes) == 0
		for _, node := range nodes {
			stream, size, err := b.ask(ctx, node, shard.id, max(time.Until(end), archivePause))
			if err == nil {
				return archive.Part{Shard: shard.id, Stream: &archive.Stream{Reader: stream, Closer: stream, Size: size}}, nil
			}
			refusal, again = unsent(err), again || fault.Transient(err)
		}
	}
	return archive.Part{}, fault.New(fault.CodeOf(refusal), "%s cannot be backed up, so no backup was made: %v; see `ferry shard list`", shardid.Name(shard.id), refusal)
}

func (b backups) ask(ctx context.Context, node *apipb.Member, shard uint32, patience time.Duration) (io.ReadCloser, int64, error) {
	if node.Id == b.router.nodes.selfID() {
		return b.ArchiveShard(ctx, shard, patience)
	}
	return b.remote.Archive(ctx, node.Id, node.PeerAddress, shard, patience)
}

// sources lists a shard's nodes: this one, which costs no network, and last its leader, which is the busiest.
func (b backups) sources(shard *dispatcher) []*apipb.Member {
	catalog, self, leaderAddress := b.router.catalog(), b.router.nodes.selfID(), shard.route.Load().leaderAddress
	placements := catalog.Sharding().GetPlacements()
	nodes := slices.DeleteFunc(slices.Clone(catalog.Members()), func(node *apipb.Member) bool {
		return !slices.ContainsFunc(placements, func(placement *statepb.ShardPlacement) bool {
			return placement.Shard == shard.id && slices.Contains(placement.Replicas, node.Name)
		})
	})
	rank := func(node *apipb.Member) int {
		switch {
		case node.Id == self:
			return 0
		case node.PeerAddress == leaderAddress:
			return 2
		}
		return 1
	}
	slices.SortStableFunc(nodes, func(a, b *apipb.Member) int { return cmp.Compare(rank(a), rank(b)) })
	return nodes
}
