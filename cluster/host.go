package cluster

import (
	"context"
	"fmt"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster/clock"
	"github.com/ferrymq/ferry/cluster/discovery"
	"github.com/ferrymq/ferry/cluster/diskguard"
	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/internal/throttle"
	"github.com/ferrymq/ferry/cluster/internal/timeouts"
	"github.com/ferrymq/ferry/cluster/repair"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// host is what a Node has apart from its Shard. The node's parts share it.
type host struct {
	dir     *datadir.Dir
	shardID uint32
	self    *apipb.Member
	console string
	// peerAddressOf may be nil.
	peerAddressOf func(name string) string
	life          *lifecycle.State
	timeouts      timeouts.Set
	metrics       *metrics.Set
	// throttled is for what may go wrong several times a second.
	logger, throttled hclog.Logger

	clock     *clock.Clock
	disk      *diskguard.Guard
	directory *discovery.Directory
	peers     *rpc.Client
	copies    discovery.CopyDetector
	suspects  *repair.Suspects
}

// openHost takes the state machine's records of the members, and the node as a peer of
// itself. It uses neither yet.
func openHost(config Config, records func() []*apipb.Member, local rpc.Peer) (h *host, err error) {
	h = &host{
		dir: config.Dir, shardID: config.ShardID, self: config.record(), console: config.Console, life: config.lifecycle(), timeouts: config.timeouts(), metrics: config.Metrics,
		logger: config.Logger, throttled: throttle.Logger(config.Logger), suspects: repair.NewSuspects(), peerAddressOf: config.PeerAddressOf,
	}
	h.clock = clock.New(h.self.Id, config.Tuning.Clock)
	h.directory = discovery.New(discovery.Config{Dir: h.dir, Records: records, Timeouts: h.timeouts, Throttled: h.throttled})
	h.peers = &rpc.Client{
		Transport: config.Transport, Directory: h.directory, SelfID: h.self.Id, Local: local,
		Timeout: h.timeouts.RPC(), Epoch: h.epoch, OtherEpoch: h.noticeEpoch,
	}
	h.copies = discovery.CopyDetector{Self: h.self, Directory: h.directory, Identify: func(ctx context.Context, id, address string) *apipb.Member {
		return h.peers.ProbeAt(ctx, id, address).GetMember()
	}}
	h.disk, err = diskguard.Open(diskguard.Config{
		Name: h.self.Name, Path: h.dir.Path(), Reserve: h.dir.Reserve(), SegmentBytes: config.Tuning.SegmentBytes, Usage: config.Tuning.DiskUsage,
		Account: &config.Budgets.disk, Catalog: h.shardID == shardid.Catalog,
		Life: h.life, Logger: h.logger, Throttled: h.throttled, Metrics: h.metrics,
	})
	return h, err
}

func (h *host) clusterID() string {
	id, _ := h.dir.Cluster()
	return id
}

// epoch changes when Recover starts a new history. Raft's calls do not cross from one epoch
// to another, because indexes and terms are used again for other entries.
func (h *host) epoch() uint64 {
	_, epoch := h.dir.Cluster()
	return epoch
}

// noticeEpoch stops a node whose history has been superseded. Even a quorum of the old epoch
// stops, or there would be two clusters that clients cannot tell apart.
func (h *host) noticeEpoch(epoch uint64) {
	if epoch > h.epoch() {
		h.life.Fail(&repair.SupersededError{
			Epoch: epoch, Reason: fmt.Sprintf("the cluster has been recovered from another node's history, and is in epoch %d", epoch),
		})
	}
}
