package cluster

import (
	"context"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

const firstEpoch = 1

// Init makes a waiting node a one-node cluster, and returns once it serves. On a
// node that has a cluster it changes nothing, and returns once that has a leader.
func (n *Node) Init(ctx context.Context) error {
	if err := checkMember(n.self); err != nil {
		return err
	}
	err := n.bind(ctx, datadir.NewID(), firstEpoch, func() error {
		only := serverFor(n.self, raft.Voter)
		return raft.BootstrapCluster(n.raftConfig(), n.store.Log, n.store.Votes, n.shelf, nil, raft.Configuration{Servers: servers{only}})
	})
	if err != nil {
		return err
	}
	_, led := n.awaitLeadership(ctx, func(l Leadership) bool { return l.Local || l.LeaderID != "" && l.LeaderID != n.self.Id })
	if !led {
		return n.Ready()
	}
	return nil
}

// bind gives a waiting node its cluster, and leaves any other as it is. Writing
// the identity is the commit point: Raft never runs before it, and a node that
// starts without it discards whatever prepare had written.
func (n *Node) bind(ctx context.Context, clusterID string, epoch uint64, prepare func() error) error {
	if err := n.acquire(ctx, n.lifecycle, busyLifecycle); err != nil {
		return err
	}
	defer n.lifecycle.release()
	if n.clusterID() != "" {
		return nil
	}
	err := prepare()
	if err == nil {
		err = n.dir.Bind(clusterID, epoch)
	}
	if err == nil {
		n.logger.Info("this node now belongs to a cluster", "cluster_id", clusterID)
		err = n.startRaft()
	}
	if err != nil {
		n.fail(fmt.Errorf("enter cluster %s: %w", clusterID, err))
	}
	return n.failed()
}

func (s service) Adopt(ctx context.Context, request *peerpb.AdoptRequest) (*peerpb.AdoptResponse, error) {
	wanted := request.GetRoute()
	if err := checkSender(request.Leader, s.self.Id); err != nil {
		return nil, err
	}
	if !datadir.IsID(wanted.GetClusterId()) {
		return nil, malformed("%s is not a cluster id", fault.Quote(wanted.GetClusterId()))
	}
	if err := s.bind(ctx, wanted.ClusterId, wanted.Epoch, func() error { return nil }); err != nil {
		return nil, err
	}
	id, epoch := s.dir.Cluster()
	if id == wanted.ClusterId && epoch < wanted.Epoch {
		s.noteAdopter(request.Leader, wanted.Epoch)
		return nil, fault.New(apipb.Code_UNAVAILABLE, "node %q has a history from before the cluster was recovered; it is setting that aside, and then joins by itself", s.self.Name)
	}
	if id != wanted.ClusterId || epoch != wanted.Epoch {
		return nil, fault.New(apipb.Code_FAILED_PRECONDITION, "node %q belongs to cluster %s (epoch %d), not %s (epoch %d); start it on an empty data folder to move it",
			s.self.Name, id, epoch, wanted.ClusterId, wanted.Epoch)
	}
	// Replication needs only the leader's calls, but a voter that cannot call back
	// could never forward a request or win an election.
	leader := request.Leader
	if answer := s.probePeer(ctx, s.transport.Peer(leader.Id, leader.PeerAddress)); answer.err != nil {
		return nil, fault.New(apipb.Code_FAILED_PRECONDITION, "node %q cannot reach the leader at %s (%v); check the leader's --peer-listen and --peer-advertise",
			s.self.Name, leader.PeerAddress, answer.err)
	}
	s.noteAdopter(request.Leader, wanted.Epoch)
	return &peerpb.AdoptResponse{Member: s.self.CloneVT()}, nil
}
