package reconcile

import (
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/placement"
	"github.com/ferrymq/ferry/internal/replicas"
)

// joinTurn is how long a leader waits for one learner before it sees to the rest of its group.
const joinTurn = 5 * time.Second

// shardLeader changes a shard's members while this node leads it.
type shardLeader struct {
	*reconciler
	shard uint32
}

func (l shardLeader) step(ctx context.Context) (busy bool, _ error) {
	node := l.Replicas.Get(l.shard)
	if node == nil || !node.Leadership().Local {
		// A new shard's first leader is awaited.
		return node != nil && !l.Cluster.Local().Shard(l.shard).GetServing(), nil
	}
	plan, own := l.Cluster.Local(), node.Report(false)
	shard := plan.Shard(l.shard)
	if !own.Leading {
		return false, nil
	} else if shard == nil {
		return true, l.reclaim(ctx, own)
	} else if report := reportOf(shard, own); report != nil {
		// The catalog may have a recovered replica's report, which this one must not undo.
		if yielded, err := l.yield(ctx, replicas.Removal{Shard: l.shard, ID: own.Member.Id, Epoch: own.Epoch}); yielded {
			return true, err
		}
		return true, l.report(ctx, node, report)
	}
	// A follower that is silent may have come back wiped.
	silent := slices.ContainsFunc(node.Lags(), func(lag cluster.Lag) bool { return !lag.Up })
	if !silent && placement.Reached(shard.Goal, own.Members) {
		return false, nil
	}
	nodes := slices.Concat(shard.Goal, shard.Replicas)
	own = node.Report(true)
	next := placement.NextStep(shard, own, l.Cluster.Survey(ctx, &forwardpb.ReportQuery{}, nodes...))
	if next.Action == placement.Nothing || next.Action == placement.Wait {
		return true, nil
	}
	if current, err := l.current(ctx); err != nil || !slices.Equal(current.Shard(l.shard).GetGoal(), shard.Goal) {
		return true, err
	}
	return true, l.take(ctx, node, next)
}

// reclaim gives a recovered catalog back a shard that was added in its lost history.
func (l shardLeader) reclaim(ctx context.Context, own *forwardpb.ReplicaReport) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, _, err := placement.Change(ctx, l.Cluster, func(plan *placement.Plan, _ placement.Survey) error {
		plan.Reclaim(own)
		return nil
	})
	return err
}

// reportOf returns nil if the catalog has the group as it is.
func reportOf(shard *statepb.ShardPlacement, leader *forwardpb.ReplicaReport) *statepb.ReportShard {
	report := &statepb.ReportShard{Shard: shard.Shard, Reports: shard.Reports}
	for _, member := range leader.Members {
		if report.Replicas = append(report.Replicas, member.Name); member.Voter {
			report.Voters = append(report.Voters, member.Name)
		}
	}
	slices.Sort(report.Replicas)
	slices.Sort(report.Voters)
	if shard.Serving && slices.Equal(report.Replicas, shard.Replicas) && slices.Equal(report.Voters, placement.VotersOf(shard)) {
		return nil
	}
	return report
}

// report first makes sure that this node still leads, since a node is removed on the word of a report.
func (l shardLeader) report(ctx context.Context, node *cluster.Node, report *statepb.ReportShard) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := node.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Barrier{Barrier: &statepb.Barrier{}}})
	if err == nil {
		_, err = l.Cluster.Propose(ctx, &statepb.Command{Kind: &statepb.Command_ReportShard{ReportShard: report}})
	}
	return err
}

func (l shardLeader) take(ctx context.Context, node *cluster.Node, step placement.Step) (err error) {
	var done string
	switch step.Action {
	case placement.Join:
		if votes, err := l.join(ctx, node, step.Replica); !votes {
			return err
		}
		done = "a new replica has caught up, and votes"
	case placement.Remove:
		done, err = "removed a replica", node.RemoveReplica(ctx, step.Replica.Id)
	case placement.HandOver:
		done = "handed over, since this replica is to move"
		_, err = node.Transfer(ctx, step.Replica.Name)
	}
	if err == nil {
		l.Logger.Info(done, "shard", l.shard, "node", step.Replica.Name)
	}
	return err
}

// join ends after joinTurn, or once the goal drops the node. The copy goes on, and the next join resumes.
func (l shardLeader) join(ctx context.Context, node *cluster.Node, replica *apipb.Member) (votes bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, joinTurn)
	defer cancel()
	go func() {
		defer cancel()
		for slices.Contains(l.Cluster.Local().Shard(l.shard).GetGoal(), replica.Name) {
			select {
			case <-time.After(idlePeriod):
			case <-ctx.Done():
				return
			}
		}
	}()
	err := node.Join(ctx, replica)
	if err != nil && ctx.Err() != nil {
		return false, nil
	}
	return err == nil, err
}
