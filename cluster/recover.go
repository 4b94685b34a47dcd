package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/cluster/backup"
	"github.com/ferrymq/ferry/cluster/internal/layout"
	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/cluster/repair"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Recovery describes the history that a recovery keeps.
type Recovery struct {
	// LastIndex and LastTerm are of the history's last entry. Of several survivors, the one
	// with the highest term, and then index, has the most.
	LastIndex, LastTerm uint64
	// LastEntry is when that entry was written, or zero if that is not known.
	LastEntry time.Time
	// Epoch is the history's. Dropped names the other members.
	Epoch   uint64
	Dropped []string
	// HeldTopics is those whose timers Recover has held.
	HeldTopics []string
}

// RecoverOptions is what an operator chooses of a recovery.
type RecoverOptions struct {
	// Separate gives the cluster a new id, so the old nodes neither join it nor yield to it.
	Separate bool
	// HoldTimers pauses firing in each topic that has a pending timer, whose cancel may be lost.
	HoldTimers bool
}

// NamesLeader reports whether a peer of a node that is not open leads, or follows a leader. A peer
// that is up and names none is asked until ctx ends, since an election may be under way.
// NamesLeader needs a transport of its own.
func NamesLeader(ctx context.Context, dir *datadir.Dir, transport rpc.Transport, other datadir.Peer) (named bool) {
	transport.Attach(nil, rpc.Route(dir))
	lifecycle.Poll(ctx, 100*time.Millisecond, func() bool {
		answer, err := transport.Peer(other.ID, other.Address).Probe(ctx, &peerpb.ProbeRequest{})
		if err != nil {
			// The node at that address may have been replaced since, or have rejoined.
			answer, err = transport.Peer("", other.Address).Probe(ctx, &peerpb.ProbeRequest{})
		}
		// Below feature level 3, readiness is the only sign that a follower gives.
		named = answer.GetLeading() || answer.GetNamesLeader() || answer.GetReady() && !answer.GetLeaderless()
		return named || err != nil
	})
	return named
}

// HasHistory reports whether a node has an open replica, with any entry, of the transport's group. It
// needs a transport of its own, and the root of a node that is not open.
func HasHistory(ctx context.Context, root *datadir.Dir, transport rpc.Transport, other datadir.Peer) bool {
	transport.Attach(nil, rpc.Route(root))
	answer, _ := transport.Peer("", other.Address).Probe(ctx, &peerpb.ProbeRequest{}) // No answer is no.
	return answer.GetLastIndex() > 0 || answer.GetAppliedIndex() > 0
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
	end, err := raftstore.Inspect(config.raftFiles())
	if err == nil {
		err = repair.CheckAll(dir)
	}
	if repair.Needed(err) {
		return Recovery{}, fmt.Errorf("%w; recover from another node's folder", err)
	} else if err != nil {
		return Recovery{}, err
	}
	if end.Index == 0 && !madeBySplit(dir) {
		return Recovery{}, fault.New(apipb.Code_FAILED_PRECONDITION, "node %q has not been sent any of its cluster's history; recover from another node's folder", dir.Name())
	}
	plan := Recovery{LastIndex: end.Index, LastTerm: end.Term, LastEntry: end.At, Epoch: epoch}
	for _, other := range dir.Peers() {
		plan.Dropped = append(plan.Dropped, other.Name)
	}
	return plan, nil
}

// madeBySplit reports whether this is a catalog that the node's shard 0 can fill. All its founders may be lost.
func madeBySplit(dir *datadir.Dir) bool {
	first := dir.Group(0)
	return first != nil && first != dir && first.NodeID() == dir.NodeID()
}

// Recover makes a replica that is not open its group's only member, with all that is in its log, committed
// or not. It is for when a quorum is lost for good: what only the lost nodes had is gone, and any
// of them that returns gives up its history. Config.Transport is never used to reach another node.
// If Recover is interrupted, run it again.
func Recover(ctx context.Context, config Config, options RecoverOptions) (Recovery, error) {
	config, err := config.withDefaults()
	if err != nil {
		return Recovery{}, err
	}
	plan, err := PlanRecovery(config)
	if err != nil {
		return Recovery{}, err
	}
	// The epoch changes first, so that no old peer ever sees the entry that follows.
	plan.Epoch = config.epochAfter(plan.Epoch)
	if err := config.Dir.BeginEpoch(plan.Epoch, options.Separate); err != nil {
		return Recovery{}, err
	}
	if files, self := config.raftFiles(), config.record(); plan.LastIndex > 0 {
		err = replica.AppendSoleVoter(files, self, config.Tuning.Clock())
	} else if err = raftstore.Create(files); err == nil {
		err = replica.SeedFounder(files, self.Id, []*apipb.Member{self})
	}
	if err != nil {
		return Recovery{}, err
	}
	failures := make(chan error, 1)
	config.Fatal, config.Reopen = func(err error) { failures <- err }, nil
	n, err := open(config, repair.Outcome{})
	if err != nil {
		return Recovery{}, err
	}
	err = errors.Join(n.removeOthers(ctx), n.Close())
	select {
	case err = <-failures:
	default:
	}
	if err == nil {
		err = config.forRepair().WithReserve(func() error { return forkHistory(config, &plan, options) })
	}
	return plan, err
}

// epochAfter uses the time, which keeps apart two nodes that were each recovered.
func (c Config) epochAfter(epoch uint64) uint64 {
	return max(epoch+1, uint64(c.Tuning.Clock().UnixMilli()))
}

// Replace makes an empty replica that is not open the sole voter of a shard that has lost all its
// replicas. It starts from its part of a backup, or with no message if that is nil. Root is the node's.
func Replace(config Config, root *datadir.Dir, from *archive.Reader, holdTimers bool) (done Recovery, err error) {
	if config, err = config.withDefaults(); err != nil {
		return Recovery{}, err
	}
	clusterID, epoch := root.Cluster()
	if done.Epoch = config.epochAfter(epoch); from == nil {
		return done, Enter(config, datadir.Entry{ClusterID: clusterID, Epoch: done.Epoch}, []*apipb.Member{config.record()})
	}
	summary, err := backup.RestoreShard(backup.RestoreConfig{Backup: from, HoldTimers: holdTimers, Now: config.Tuning.Clock()}, config.Dir)
	if err != nil {
		return Recovery{}, err
	}
	if holdTimers {
		done.HeldTopics = summary.TimerTopics
	}
	return done, config.Dir.EnterRestored(clusterID, done.Epoch)
}

func (n *Node) removeOthers(ctx context.Context) error {
	if _, leads := n.replica.AwaitLeadership(ctx, func(l Leadership) bool { return l.Local }); !leads {
		return cmp.Or(n.host.life.Failed(), context.Cause(ctx))
	}
	for _, record := range n.fsm.Members() {
		if record.Id != n.host.self.Id {
			if err := n.RemoveReplica(ctx, record.Id); err != nil {
				return err
			}
		}
	}
	return nil
}

// forkHistory keeps the receipt handles that the lost nodes gave out from naming new messages.
// It follows a last checkpoint. The log is emptied first, or a joiner could replay its way to
// the state before the fork.
func forkHistory(config Config, plan *Recovery, options RecoverOptions) error {
	return raftstore.With(config.raftFiles(), func(store *raftstore.Store) (err error) {
		newest := *store.Snapshots.Newest()
		if newest.Index < plan.LastIndex {
			return fmt.Errorf("the last checkpoint is of entry %d, and the history goes to %d; run the command again", newest.Index, plan.LastIndex)
		}
		if err := store.Log.Reset(newest.Index); err != nil {
			return err
		}
		folder := layout.State(config.Dir)
		if options.HoldTimers {
			summary, err := fsm.Summarize(folder, newest.Manifest, config.Tuning.Clock().UnixMilli())
			if err != nil {
				return err
			}
			plan.HeldTopics = summary.TimerTopics
		}
		fork := fsm.ForkConfig{Manifest: newest.Manifest, HoldTimers: options.HoldTimers, Standalone: options.Separate, Reserve: config.Dir.Reserve()}
		if newest.Manifest, err = fsm.Fork(folder, fork); err != nil {
			return err
		}
		return store.Snapshots.Commit(&newest)
	})
}
