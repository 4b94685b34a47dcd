package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Recovery describes the history that a recovery keeps.
type Recovery struct {
	// LastIndex and LastTerm are of its last entry. Of several survivors, the one
	// with the highest term, and then index, has the most.
	LastIndex, LastTerm uint64
	// LastEntry is when that was written, or zero if that is not known.
	LastEntry time.Time
	// Epoch is the history's. Dropped names the other members.
	Epoch   uint64
	Dropped []string
	// HeldTopics is those whose timers Recover has held.
	HeldTopics []string
}

// RecoverOptions is what an operator chooses of a recovery.
type RecoverOptions struct {
	// Separate gives the cluster a new id, so the old nodes neither join it nor give way to it.
	Separate bool
	// HoldTimers pauses firing in each topic that has a pending timer, whose cancel may be lost.
	HoldTimers bool
}

// NamesLeader reports whether a peer of a node that is not open leads, or follows a
// leader. One that is up and names none is asked until ctx ends, since an election may be
// under way. It needs a transport of its own.
func NamesLeader(ctx context.Context, dir *datadir.Dir, transport Transport, peer datadir.Peer) (named bool) {
	transport.Attach(nil, func() *peerpb.Route { return routeOf(dir, dir.NodeID()) })
	poll(ctx, 100*time.Millisecond, func() bool {
		answer, err := transport.Peer(peer.ID, peer.Address).Probe(ctx, &peerpb.ProbeRequest{})
		if err != nil {
			// The node at that address may have been replaced since, or have rejoined.
			answer, err = transport.Peer("", peer.Address).Probe(ctx, &peerpb.ProbeRequest{})
		}
		// Below feature level 3, readiness is the only sign that a follower gives.
		named = answer.GetLeading() || answer.GetNamesLeader() || answer.GetReady() && !answer.GetLeaderless()
		return named || err != nil
	})
	return named
}

// PlanRecovery checks every file of a node that is not open, and says what Recover
// would keep. It changes nothing. Only Config.Dir is needed.
func PlanRecovery(config Config) (Recovery, error) {
	dir := config.Dir
	clusterID, epoch := dir.Cluster()
	if clusterID == "" {
		return Recovery{}, fault.New(apipb.Code_FAILED_PRECONDITION, "node %q has never been in a cluster, so it has nothing to recover", dir.Name())
	}
	if dir.Restored() {
		return Recovery{}, fault.New(apipb.Code_FAILED_PRECONDITION, "%s was just restored, so it is a one-node cluster already; start it with `ferry serve`", dir.Path())
	}
	end, err := raftstore.Inspect(raftLayout(dir, config.Tuning))
	if err == nil {
		err = examine(dir, everyFile)
	}
	if NeedsRepair(err) {
		return Recovery{}, fmt.Errorf("%w; recover from another node's folder", err)
	} else if err != nil {
		return Recovery{}, err
	}
	if end.Index == 0 {
		return Recovery{}, fault.New(apipb.Code_FAILED_PRECONDITION, "node %q has not been sent any of its cluster's history; recover from another node's folder", dir.Name())
	}
	plan := Recovery{LastIndex: end.Index, LastTerm: end.Term, LastEntry: end.At, Epoch: epoch}
	for _, peer := range dir.Peers() {
		plan.Dropped = append(plan.Dropped, peer.Name)
	}
	return plan, nil
}

// Recover makes a node that is not open a one-node cluster, with all that is in its
// log, committed or not. It is for when a majority is lost for good: what only they
// had is lost, and any of them that returns gives up its history. Config.Transport
// is never used to reach another node. If Recover is cut short, run it again.
func Recover(ctx context.Context, config Config, options RecoverOptions) (Recovery, error) {
	config, err := config.withDefaults()
	if err != nil {
		return Recovery{}, err
	}
	plan, err := PlanRecovery(config)
	if err != nil {
		return Recovery{}, err
	}
	// The time keeps apart two nodes that were each recovered. The epoch comes first,
	// so that no old peer ever sees the entry that follows.
	plan.Epoch = max(plan.Epoch+1, uint64(config.Tuning.Clock().UnixMilli()))
	if err := config.Dir.BeginEpoch(plan.Epoch, options.Separate); err != nil {
		return Recovery{}, err
	}
	if err := appendSoleVoter(config); err != nil {
		return Recovery{}, err
	}
	failures := make(chan error, 1)
	config.Fatal, config.Reopen = func(err error) { failures <- err }, nil
	n, err := open(config, opening{})
	if err != nil {
		return Recovery{}, err
	}
	err = errors.Join(n.dropOthers(ctx), n.Close())
	select {
	case err = <-failures:
	default:
	}
	if err == nil {
		err = (&repair{Config: config}).withReserve(func() error { return forkHistory(config, &plan, options.HoldTimers) })
	}
	return plan, err
}

// withStore lends out the store of a node that is not open.
func withStore(config Config, use func(*raftstore.Store) error) error {
	var failure error
	store, err := raftstore.Open(raftstore.Config{
		Layout: raftLayout(config.Dir, config.Tuning), Fail: func(err error) { failure = err }, Synced: func(time.Duration) {},
	})
	if err != nil {
		return err
	}
	err = use(store)
	return errors.Join(cmp.Or(failure, err), store.Close())
}

// forkHistory keeps the handles that the lost nodes gave out from naming what comes next.
// It follows a last checkpoint. The log goes first, or a joiner could replay its way to
// the state before the fork.
func forkHistory(config Config, plan *Recovery, holdTimers bool) error {
	return withStore(config, func(store *raftstore.Store) (err error) {
		snapshot := *store.Snapshots.Newest()
		if snapshot.Index < plan.LastIndex {
			return fmt.Errorf("the last checkpoint is of entry %d, and the history goes to %d; run the command again", snapshot.Index, plan.LastIndex)
		}
		if err := store.Log.Reset(snapshot.Index); err != nil {
			return err
		}
		folder := stateFolder(config.Dir)
		if holdTimers {
			summary, err := folder.Summarize(snapshot.Manifest, config.Tuning.Clock().UnixMilli())
			if err != nil {
				return err
			}
			plan.HeldTopics = summary.TimerTopics
		}
		if snapshot.Manifest, err = folder.Fork(fsm.ForkConfig{Manifest: snapshot.Manifest, HoldTimers: holdTimers}); err != nil {
			return err
		}
		return store.Snapshots.Commit(&snapshot)
	})
}

// appendSoleVoter adds a change of members. Raft goes by the newest in its log,
// so the node then elects itself, and commits all that came before.
func appendSoleVoter(config Config) error {
	return withStore(config, func(store *raftstore.Store) error {
		return store.Log.StoreLog(&raft.Log{
			Index: store.End().Index + 1, Term: store.Votes.Term(), Type: raft.LogConfiguration, AppendedAt: config.Tuning.Clock(),
			Data: raft.EncodeConfiguration(raft.Configuration{Servers: servers{serverFor(config.member(), raft.Voter)}}),
		})
	})
}

func (n *Node) dropOthers(ctx context.Context) error {
	if _, leads := n.awaitLeadership(ctx, func(l Leadership) bool { return l.Local }); !leads {
		return cmp.Or(n.failed(), ctx.Err())
	}
	for _, member := range n.fsm.Members() {
		if member.Id != n.self.Id {
			if err := n.Remove(ctx, member.Name); err != nil {
				return err
			}
		}
	}
	return nil
}
