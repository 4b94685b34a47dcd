package replicas

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/cluster/discovery"
	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// askTime bounds the question whether the node's peers have a catalog.
const askTime = 2 * time.Second

// splitter takes a node whose root is shard 0 to where its root is the catalog. The node learns that there
// is one from its shard 0, from the catalog's leader, or as it is admitted by its join list.
type splitter struct {
	set *Set
	// first is shard 0, if that was the root at the start.
	first       *datadir.Dir
	invitations chan datadir.Entry
	cancel      context.CancelFunc
	running     sync.WaitGroup
}

func (s *splitter) init(set *Set) {
	s.set, s.first, s.invitations, s.cancel = set, set.config.Replica.Dir, make(chan datadir.Entry, 1), func() {}
}

func (s *splitter) start() {
	if s.first.Shard() != 0 {
		return
	}
	s.set.config.Transport(shardid.Catalog).Attach(absentCatalog{rpc.Refuser{Err: errNoCatalog}, s}, rpc.Route(s.first))
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	s.running.Go(func() { s.run(ctx) })
}

func (s *splitter) stop() {
	s.cancel()
	s.running.Wait()
}

// invite never waits. Whoever invites does so again.
func (s *splitter) invite(entry datadir.Entry) {
	select {
	case s.invitations <- entry:
	default:
	}
}

func (s *splitter) run(ctx context.Context) {
	logger := s.set.config.Replica.Logger
	for !s.first.Split() || s.set.find(shardid.Catalog).Dir == nil {
		entry, founders, due := s.awaitCatalog(ctx)
		if !due {
			return
		}
		if err := s.makeCatalog(entry, founders); err != nil && ctx.Err() == nil {
			logger.Error("cannot make this node's replica of the catalog", "error", err)
			select {
			case <-ctx.Done():
			case <-time.After(firstPause):
			}
		}
	}
	if !s.awaitRoot(ctx) {
		return
	}
	logger.Info("the cluster has been split into shards, and this node now goes by its catalog")
	if empty := RemovalOf(s.first); empty.Epoch == 0 {
		if err := s.set.Delete(empty); err != nil && ctx.Err() == nil {
			logger.Error("cannot delete the empty shard 0", "error", err)
		}
	}
}

// awaitCatalog returns how the node enters the catalog, once there is one.
func (s *splitter) awaitCatalog(ctx context.Context) (_ datadir.Entry, founders []*apipb.Member, due bool) {
	for {
		changed := s.set.Changed()
		var applied <-chan struct{}
		var again <-chan time.Time
		if node := s.set.Get(0); node != nil {
			applied = node.FSM().ShardingChanged()
			if sharding := node.FSM().Sharding(); sharding != nil {
				if entry, known := s.entryAfter(ctx, sharding.Founders); known {
					return entry, sharding.Founders, true
				}
				again = time.After(firstPause)
			}
		}
		select {
		case entry := <-s.invitations:
			return entry, nil, true
		case <-changed:
		case <-applied:
		case <-again:
		case <-ctx.Done():
			return datadir.Entry{}, nil, false
		}
	}
}

// entryAfter is how a node enters the catalog once its shard 0 has applied the split. The catalog began in
// the epoch that shard 0 had then. If that has been recovered since, only the peers know which it was, and a
// replica of a later one would pass for a recovered catalog. So a node that has lost its own waits for them.
func (s *splitter) entryAfter(ctx context.Context, founders []*apipb.Member) (entry datadir.Entry, known bool) {
	// The founders are the catalog's first members, wherever shard 0 has moved since.
	entry.Peers, entry.Joining = withPeers(discovery.PeersOf(founders, s.first.NodeID()), s.first.Peers()), true
	if entry.ClusterID, entry.Epoch = s.first.Cluster(); entry.Epoch == member.FirstEpoch {
		return entry, true
	}
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	epoch, found := s.findCatalog(ctx, entry.Peers)
	if found {
		entry.Epoch = min(entry.Epoch, epoch)
	}
	return entry, found || !s.first.HadCatalog()
}

// findCatalog returns the epoch of the first replica of the catalog that answers.
func (s *splitter) findCatalog(ctx context.Context, peers []datadir.Peer) (epoch uint64, found bool) {
	answers := make(chan *peerpb.ProbeResponse, len(peers))
	for _, peer := range peers {
		go func() {
			answer, _ := s.set.config.Transport(shardid.Catalog).Peer("", peer.Address).Probe(ctx, &peerpb.ProbeRequest{}) // No answer is no catalog.
			answers <- answer
		}()
	}
	for range peers {
		if answer := <-answers; answer != nil {
			return answer.Epoch, true
		}
	}
	return 0, false
}

// withPeers adds peers, each in place of one with its name.
func withPeers(peers, newer []datadir.Peer) []datadir.Peer {
	return append(slices.DeleteFunc(slices.Clone(peers), func(peer datadir.Peer) bool {
		return slices.ContainsFunc(newer, func(other datadir.Peer) bool { return other.Name == peer.Name || other.ID == peer.ID })
	}), newer...)
}

// makeCatalog gives the catalog the node's id. But if the folder has lost a catalog, that id may have
// voted, so the new one takes another and asks for its place.
func (s *splitter) makeCatalog(entry datadir.Entry, founders []*apipb.Member) (err error) {
	s.set.changing.Lock()
	defer s.set.changing.Unlock()
	if dir := s.first.Group(shardid.Catalog); dir != nil && !inCluster(dir) {
		if err := dir.Delete(); err != nil {
			return err
		}
	}
	dir := s.first.Group(shardid.Catalog)
	if dir == nil {
		id := s.first.NodeID()
		if s.first.HadCatalog() {
			id, entry.Joining = "", true
		}
		if dir, err = s.first.CreateGroup(shardid.Catalog, id); err != nil {
			return err
		}
		if err := cluster.Enter(s.set.configFor(dir), entry, founders); err != nil {
			return err
		}
	}
	// Nothing runs under that id until the folder says so.
	if err := dir.MarkSplit(); err != nil {
		return err
	}
	s.set.add(dir)
	if first, catalog := s.set.Get(0), s.set.Get(shardid.Catalog); first != nil && catalog != nil && first.Leadership().Local {
		s.running.Go(catalog.CampaignFirst)
	}
	return nil
}

// awaitRoot makes the catalog the root once it is filled. A node that had no cluster has nothing to serve
// from meanwhile, and does not wait.
func (s *splitter) awaitRoot(ctx context.Context) (switched bool) {
	for {
		changed := s.set.Changed()
		var applied <-chan struct{}
		if catalog := s.set.Get(shardid.Catalog); catalog != nil {
			applied = catalog.FSM().ShardingChanged()
			if (catalog.FSM().Sharding().GetFilled() || !inCluster(s.first)) && s.set.switchRoot() {
				return true
			}
		}
		select {
		case <-changed:
		case <-applied:
		case <-ctx.Done():
			return false
		}
	}
}

// isUnderWay reports whether a root that cannot be repaired is about to give way to the catalog. So it is if
// shard 0 was moved off the node while that was down, and the catalog still has the node.
func (s *splitter) isUnderWay(ctx context.Context) bool {
	if s.set.view.Load().root.Shard != 0 {
		return false
	}
	if s.first.Split() {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	_, found := s.findCatalog(ctx, s.first.Peers())
	return found && s.awaitInvitation(ctx)
}

// awaitInvitation reports whether the catalog's leader calls this node in time.
func (s *splitter) awaitInvitation(ctx context.Context) bool {
	for changed := s.set.Changed(); !s.first.Split(); changed = s.set.Changed() {
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

var errNoCatalog = fault.New(apipb.Code_UNAVAILABLE, "the peer has yet to open its replica of the catalog")

// absentCatalog takes the catalog's calls until the node has a replica of it. The transport has checked
// that they are for this node.
type absentCatalog struct {
	rpc.Refuser
	split *splitter
}

// Heartbeat shows that the node is a member. Its shard 0 may never say so, if that was moved meanwhile.
func (a absentCatalog) Heartbeat(_ context.Context, request *peerpb.HeartbeatRequest) (*peerpb.HeartbeatResponse, error) {
	return nil, a.calledBy(request.Leader, request.Route)
}

// Adopt is the start of a join, whose leader calls again.
func (a absentCatalog) Adopt(_ context.Context, request *peerpb.AdoptRequest) (*peerpb.AdoptResponse, error) {
	return nil, a.calledBy(request.Leader, request.Route)
}

func (a absentCatalog) calledBy(leader *peerpb.Sender, route *peerpb.Route) error {
	if err := rpc.CheckSender(leader, a.split.first.NodeID()); err != nil {
		return err
	}
	if !datadir.IsID(route.GetClusterId()) {
		return rpc.Malformed("%s is not a cluster id", fault.Quote(route.GetClusterId()))
	}
	peers := withPeers(a.split.first.Peers(), []datadir.Peer{{ID: leader.Id, Name: leader.Id, Address: leader.PeerAddress}})
	a.split.invite(datadir.Entry{ClusterID: route.ClusterId, Epoch: route.Epoch, Peers: peers})
	return a.Err
}

// Survey shows a leader that it can reach a node which has asked to be admitted.
func (a absentCatalog) Survey(context.Context, *peerpb.SurveyRequest) (*peerpb.SurveyResponse, error) {
	first := a.split.set.Get(0)
	if first == nil {
		return nil, a.Err
	}
	identity := first.Identity()
	return &peerpb.SurveyResponse{Member: identity.Member, ClusterId: identity.ClusterId}, nil
}
