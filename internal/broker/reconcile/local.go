package reconcile

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/replicas"
)

const (
	// mostArrivals is how many replicas move to a node at a time.
	mostArrivals = 2
	// adoptionTime is how long an empty replica that no leader feeds keeps others from moving in.
	adoptionTime = 10 * time.Second
)

// localReplica makes, founds and deletes this node's replica of one shard.
type localReplica struct {
	*reconciler
	shard uint32
	node  string
	// leaderless is set if the replica knew no leader at the last look.
	leaderless bool
}

func (l *localReplica) step(ctx context.Context) (busy bool, _ error) {
	shard, replica := l.Cluster.Local().Shard(l.shard), l.find()
	wanted := slices.Contains(shard.GetGoal(), l.node)
	switch {
	case replica == nil && wanted:
		return true, l.create(ctx)
	case replica == nil:
		return false, nil
	case replica.Node == nil: // It is under repair, or has failed.
		return true, l.deleteIfOut(ctx, replica)
	}
	if own := replica.Node.Identity(); own.ClusterId == "" {
		if !shard.GetServing() && founds(shard, own.Member) {
			return true, l.found(ctx)
		} else if wanted {
			return false, nil
		}
	}
	// A replica that was removed hears no more from its leader. It must go even if it is wanted again.
	before := l.leaderless
	l.leaderless = replica.Node.Leadership().LeaderID == ""
	if unlisted := !wanted && !slices.Contains(shard.GetReplicas(), l.node); unlisted || before && l.leaderless {
		return true, l.deleteIfOut(ctx, replica)
	}
	return false, nil
}

func (l *localReplica) find() *replicas.Replica {
	for _, replica := range l.Replicas.List() {
		if replica.Shard == l.shard {
			return &replica
		}
	}
	return nil
}

func founds(shard *statepb.ShardPlacement, replica *apipb.Member) bool {
	return slices.ContainsFunc(shard.GetFounders(), func(founder *apipb.Member) bool { return founder.Id == replica.Id })
}

func (l *localReplica) create(ctx context.Context) error {
	moves := l.Cluster.Local().Shard(l.shard).GetServing()
	if moves && !l.admit(l.shard, l.Replicas) {
		return nil
	}
	plan, err := l.current(ctx)
	if err == nil && slices.Contains(plan.Shard(l.shard).GetGoal(), l.node) {
		_, err = l.Replicas.Create(l.shard)
	}
	return err
}

// found is safe on every founder and at any time, since their list never changes, and a replica
// that has lost its files has another id.
func (l *localReplica) found(ctx context.Context) error {
	plan, err := l.current(ctx)
	if err != nil {
		return err
	} else if shard := plan.Shard(l.shard); shard != nil && !shard.Serving {
		return l.Replicas.Found(ctx, l.shard, shard.Founders)
	}
	return nil
}

func (l *localReplica) deleteIfOut(ctx context.Context, replica *replicas.Replica) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	removal := replicas.RemovalOf(replica.Dir)
	switch out, err := l.Cluster.ConfirmDeparture(ctx, l.shard, &forwardpb.Departure{Id: removal.ID, Name: l.node, Epoch: removal.Epoch}); {
	case fault.Transient(err): // A shard with no leader is reported elsewhere.
		return nil
	case err != nil:
		return err
	case !out:
		_, err := l.yield(ctx, removal)
		return err
	}
	l.Logger.Info("deleting a replica that has left its shard", "shard", l.shard)
	return l.Replicas.Delete(removal)
}

// yield sets a replica aside if its shard has a leader in a later epoch. A replica finds that out by itself
// only if it knew the one that was recovered.
func (r *reconciler) yield(ctx context.Context, own replicas.Removal) (yielded bool, _ error) {
	shard := r.Cluster.Local().Shard(own.Shard)
	if own.Epoch == 0 || shard == nil {
		return false, nil
	}
	leader := r.Cluster.Survey(ctx, &forwardpb.ReportQuery{}, slices.Concat(shard.Goal, shard.Replicas)...).Leader(own.Shard)
	if leader.GetEpoch() <= own.Epoch {
		return false, nil
	}
	own.KeepFor = "its shard was recovered on node " + leader.Member.Name
	return true, r.Replicas.Delete(own)
}

// arrivals bounds the replicas that are moving to this node.
type arrivals struct {
	mu       sync.Mutex
	admitted map[uint32]time.Time
}

// admit reports whether one more replica may move in now.
func (a *arrivals) admit(shard uint32, set *replicas.Set) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for id, since := range a.admitted {
		arriving := time.Since(since) < adoptionTime
		if node := set.Get(id); node != nil {
			report := node.Report(false)
			votes := slices.ContainsFunc(report.Members, func(member *forwardpb.GroupMember) bool { return member.Voter && member.Id == report.Member.Id })
			arriving = !votes && (arriving || node.Leadership().LeaderID != "")
		}
		if !arriving || id == shard {
			delete(a.admitted, id)
		}
	}
	if len(a.admitted) >= mostArrivals {
		return false
	} else if a.admitted == nil {
		a.admitted = map[uint32]time.Time{}
	}
	a.admitted[shard] = time.Now()
	return true
}
