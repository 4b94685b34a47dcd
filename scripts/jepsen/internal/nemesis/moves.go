//go:build linux

package nemesis

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/nodecheck"
)

// movesBegun is the measurement that counts the moves which began beside other faults.
const movesBegun = "moves_begun"

// replicaMove is the move of one replica.
type replicaMove struct {
	shard    lab.Group
	from, to *lab.Node
}

func (m replicaMove) String() string { return fmt.Sprintf("%s from %s to %s", m.shard, m.from, m.to) }

// randomMove moves one of a shard's replicas to a node that has none. It fails if every node has one.
func randomMove(random *rand.Rand, shard lab.Group, replicas, nodes []*lab.Node) (_ replicaMove, possible bool) {
	free := lab.Without(nodes, replicas...)
	if len(free) == 0 || len(replicas) == 0 {
		return replicaMove{}, false
	}
	return replicaMove{shard, pick(random, replicas), pick(random, free)}, true
}

// start returns once the cluster has taken the move on.
func (m replicaMove) start(ctx context.Context, l *lab.Lab) error {
	return l.Client.Admin(ctx, l.Addresses(), func(ctx context.Context, admin apipb.AdminClient) error {
		_, err := admin.MoveShard(ctx, &apipb.MoveShardRequest{Shard: uint32(m.shard), From: m.from.Name, To: m.to.Name})
		return err
	})
}

// run is `ferry shard move`, which returns once the move is done.
func (m replicaMove) run(ctx context.Context, l *lab.Lab) error {
	ctx, cancel := context.WithTimeout(ctx, 2*lab.Timeout)
	defer cancel()
	if _, err := l.CLI(ctx, "shard", "move", m.shard.Label(), "--from", m.from.Name, "--to", m.to.Name); err != nil {
		return fmt.Errorf("%w: %w", lab.ErrCluster, err)
	}
	return nil
}

// done reports whether a view of the shard shows the move's result. One from before the move is settled too.
func (m replicaMove) done(shard *apipb.Shard) bool {
	return shard.GetSettled() && slices.Contains(shard.Replicas, m.to.Name) && !slices.Contains(shard.Replicas, m.from.Name)
}

// describe returns one node's view of a shard, or nil.
func describe(ctx context.Context, l *lab.Lab, shard lab.Group) *apipb.Shard {
	if list, err := l.Placement(ctx); err == nil && int(shard) < len(list.Shards) {
		return list.Shards[shard]
	}
	return nil
}

// keepMoving begins a move at once, if wanted, and another each time that its shard has settled. Stop returns the
// moves that were begun, and leaves the last to finish by itself.
func (r *runner) keepMoving(ctx context.Context, wanted bool) (stop func() []string) {
	if !wanted || !r.lab.Split() {
		return func() []string { return nil }
	}
	random, begun := rand.New(rand.NewPCG(r.random.Uint64(), 0)), []string(nil)
	tryOne := func() {
		shard := pick(random, r.lab.Shards())
		if now := describe(ctx, r.lab, shard); now.GetSettled() {
			// A fault may well keep a move from starting.
			if move, possible := randomMove(random, shard, r.lab.Named(now.Replicas...), r.lab.Nodes); possible && move.start(ctx, r.lab) == nil {
				begun = append(begun, move.String())
			}
		}
	}
	tryOne()
	moving, cancel := context.WithCancel(ctx)
	var mover sync.WaitGroup
	mover.Go(func() {
		for lab.Sleep(moving, time.Second); moving.Err() == nil; lab.Sleep(moving, time.Second) {
			tryOne()
		}
	})
	return func() []string {
		cancel()
		mover.Wait()
		r.result.Measurements[movesBegun] += float64(len(begun))
		return begun
	}
}

// CheckPlacement compares a settled placement with the nodes' folders. A node has some time to delete a replica.
func CheckPlacement(ctx context.Context, l *lab.Lab, placement *apipb.ShardList) (anomalies []history.Anomaly) {
	lab.Within(ctx, repairWait, func() bool {
		anomalies = nodecheck.Placed(placement, l.Stored())
		return anomalies == nil
	})
	return anomalies
}

// awaitPlacement waits for every move to finish, and checks what it leaves on the nodes.
func (in *injection) awaitPlacement(ctx context.Context) (*apipb.ShardList, error) {
	placement, err := in.AwaitSettled(ctx)
	if err == nil {
		in.report(CheckPlacement(ctx, in.Lab, placement))
	}
	return placement, err
}

// awaitMove is awaitPlacement, once a move has its result.
func (in *injection) awaitMove(ctx context.Context, move replicaMove) error {
	err := lab.Await(ctx, 2*lab.Timeout, "the move of "+move.String(), func(ctx context.Context) error {
		if now := describe(ctx, in.Lab, move.shard); !move.done(now) {
			return fmt.Errorf("the shard is %v", now)
		}
		return nil
	})
	if err == nil {
		_, err = in.awaitPlacement(ctx)
	}
	return err
}

// chooseMove chooses a move for the fault's shard, and stores bytes there so that it takes some time.
func (in *injection) chooseMove(ctx context.Context, bytes int) (replicaMove, error) {
	move, possible := randomMove(in.random, in.group, in.replicas(), in.Nodes)
	if !possible {
		return move, fmt.Errorf("%w: %s is on every node", lab.ErrCluster, in.group)
	}
	return move, in.Load(ctx, in.Nodes, in.group.ChurnTopic(), bytes)
}

// moveOnto gives a node a replica of the fault's shard, and reports whether it came to vote.
func (in *injection) moveOnto(ctx context.Context, node *lab.Node) bool {
	return lab.Within(ctx, 2*evidenceWait, func() bool {
		now := describe(ctx, in.Lab, in.group)
		if move, possible := randomMove(in.random, in.group, in.Named(now.GetReplicas()...), []*lab.Node{node}); possible && now.Settled {
			_ = move.start(ctx, in.Lab) // Another move may have come first.
		}
		lab.Sleep(ctx, 100*time.Millisecond)
		return slices.Contains(now.GetReplicas(), node.Name)
	})
}

// moveSlowly watches each step of one move. The slow link keeps the new replica behind for a while.
func moveSlowly(ctx context.Context, in *injection) error {
	const backlog, linkRate = 1 << 20, 512 << 10
	move, err := in.chooseMove(ctx, backlog)
	if err != nil {
		return err
	}
	// A replica that an earlier move left behind would look like progress.
	if _, err := in.awaitPlacement(ctx); err != nil {
		return err
	}
	applied := func(node *lab.Node) (index uint64, known bool) {
		metrics := node.ScrapeGroup(ctx, in.group)
		return uint64(metrics["ferry_applied_index"]), metrics != nil
	}
	watched := nodecheck.Move{Shard: uint32(in.group), From: move.from.Name, To: move.to.Name}
	watched.Applied, _ = applied(move.from)
	in.begin("from %s to %s, at %d KiB/s", move.from, move.to, linkRate>>10)
	lift, err := move.to.Throttle(linkRate)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- move.run(ctx, in.Lab) }()
	// A shard of any size gets across in the end.
	for slowUntil := time.Now().Add(evidenceWait); len(done) == 0 && time.Now().Before(slowUntil); lab.Sleep(ctx, 50*time.Millisecond) {
		sample := nodecheck.MoveSample{Deleted: !move.from.Stores(in.group)}
		now := describe(ctx, in.Lab, in.group)
		if copied, known := applied(move.to); known && now.GetLeader() != "" {
			sample.Voters, sample.Copied = now.Replicas, copied
			watched.Samples = append(watched.Samples, sample)
		}
	}
	in.report(nodecheck.MovedSafely(watched))
	if err := errors.Join(lift(), <-done); err != nil {
		return err
	}
	if err = in.awaitMove(ctx, move); err == nil && len(watched.Samples) > 0 {
		in.recordEffect("%s votes, after %d looks at the move", move.to, len(watched.Samples))
	}
	return err
}

// unbalance moves a replica of each shard to the same node if it can, and has `ferry shard rebalance` spread them.
func unbalance(ctx context.Context, in *injection) error {
	crowded := pick(in.random, in.Nodes)
	in.begin("onto %s, and back", crowded)
	for _, shard := range in.Shards() {
		if move, possible := randomMove(in.random, shard, in.voters[shard], []*lab.Node{crowded}); possible {
			_ = move.start(ctx, in.Lab) // An overlay may keep it from starting.
		}
	}
	before, err := in.AwaitSettled(ctx)
	if err != nil {
		return err
	}
	if err := in.Rebalance(ctx); err != nil {
		return err
	}
	after, err := in.awaitPlacement(ctx)
	for i, shard := range after.GetShards() {
		if was := before.Shards[i].Replicas; err == nil && !slices.Equal(was, shard.Replicas) {
			in.recordEffect("shard %d went from %v to %v", shard.Id, was, shard.Replicas)
		}
	}
	return err
}

// A crash ends some nodes at once. They stay down until they are started.
type crash func(*injection, []*lab.Node) error

func killNodes(_ *injection, nodes []*lab.Node) error { return lab.Kill(nodes...) }

// crashAndStart keeps the victims down for up to a second.
func (in *injection) crashAndStart(ctx context.Context, do crash, victims []*lab.Node) error {
	if err := do(in, victims); err != nil {
		return err
	}
	lab.Sleep(ctx, between(in.random, 100*time.Millisecond, time.Second))
	return lab.Start(victims...)
}

// interruptMove crashes the nodes that have a part in a move, up to three times before it ends.
func interruptMove(do crash) func(context.Context, *injection) error {
	return func(ctx context.Context, in *injection) error {
		move, err := in.chooseMove(ctx, 1<<20)
		if err != nil {
			return err
		}
		in.begin("from %s to %s", move.from, move.to)
		err = lab.Await(ctx, lab.Timeout, "a move to start", func(ctx context.Context) error {
			if slices.Contains(describe(ctx, in.Lab, in.group).GetGoal(), move.to.Name) {
				return nil
			}
			return move.start(ctx, in.Lab)
		})
		var hit [][]*lab.Node
		for ; err == nil && len(hit) < 3; lab.Sleep(ctx, between(in.random, 0, 1500*time.Millisecond)) {
			lab.Sleep(ctx, between(in.random, 0, 200*time.Millisecond))
			victims := pick(in.random, [][]*lab.Node{
				{move.from}, {move.to}, {move.from, move.to}, lab.Leading(ctx, in.group, in.Nodes), lab.Leading(ctx, lab.Catalog, in.Nodes), in.Nodes,
			})
			if move.done(describe(ctx, in.Lab, in.group)) {
				break
			} else if len(victims) > 0 {
				hit, err = append(hit, victims), in.crashAndStart(ctx, do, victims)
			}
		}
		if err == nil {
			err = in.awaitMove(ctx, move)
		}
		if err == nil && len(hit) > 0 {
			in.recordEffect("the move finished after crashes of %v", hit)
		}
		return err
	}
}
