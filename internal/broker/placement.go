package broker

import (
	"context"
	"slices"
	"sync"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/placement"
	"github.com/ferrymq/ferry/internal/shardid"
)

var (
	splitCall          = onLeader(forwardpb.LeaderServer.SplitCluster)
	departureCall      = onLeader(forwardpb.LeaderServer.ConfirmDeparture)
	reportReplicasStub = newStub(nodeMethods, forwardpb.NodeServer.ReportReplicas)

	errCatchingUp = fault.New(apipb.Code_UNAVAILABLE, "this node is catching up; try again, or try another node")
)

// placementCalls implements placement.Cluster.
type placementCalls struct{ router *router }

func (p placementCalls) Local() *placement.Plan {
	catalog := p.router.catalog()
	return placement.Of(catalog.Members(), catalog.Sharding())
}

func (p placementCalls) Current(ctx context.Context) (*placement.Plan, error) {
	ctx, cancel := context.WithDeadline(ctx, deadline.Before(ctx, deadline.ReplyMargin))
	defer cancel()
	return rerouted(ctx, p.router, func() (*placement.Plan, error) {
		root := p.router.root()
		read, err := readIndexCall.call(ctx, p.router.shard(root.ShardID()), &apipb.Empty{})
		if err != nil {
			return nil, unsent(err)
		} else if !p.await(ctx, func() bool { return root.FSM().Applied() >= read.Index }) {
			return nil, errCatchingUp
		}
		return placement.Of(root.FSM().Members(), root.FSM().Sharding()), nil
	})
}

func (p placementCalls) await(ctx context.Context, done func() bool) bool {
	for ; !done(); pause(ctx, retryPause/4) {
		if ctx.Err() != nil || p.router.ctx.Err() != nil {
			return false
		}
	}
	return true
}

func (p placementCalls) Survey(ctx context.Context, query *forwardpb.ReportQuery, nodes ...string) placement.Survey {
	var mu sync.Mutex
	var calls sync.WaitGroup
	survey := placement.Survey{}
	for _, node := range p.router.catalog().Members() {
		if len(nodes) == 0 || slices.Contains(nodes, node.Name) {
			calls.Go(func() {
				if report := callNode(ctx, p.router.nodes, reportReplicasStub, node, query); report != nil {
					mu.Lock()
					defer mu.Unlock()
					survey[node.Name] = report
				}
			})
		}
	}
	calls.Wait()
	return survey
}

func (p placementCalls) Propose(ctx context.Context, command *statepb.Command) (*statepb.Result, error) {
	return changeCalls[3].onMeta(ctx, p.router, command)
}

func (p placementCalls) Split(ctx context.Context) error {
	ctx, cancel := context.WithDeadline(ctx, deadline.Before(ctx, deadline.ReplyMargin))
	defer cancel()
	if _, err := splitCall.onMeta(ctx, p.router, &apipb.Empty{}); err != nil {
		return err
	} else if !p.await(ctx, p.router.split) {
		return errSplitting
	}
	return nil
}

func (p placementCalls) Transfer(ctx context.Context, shard uint32, to string) (string, error) {
	return rerouted(ctx, p.router, func() (string, error) { return transferLeader(ctx, p.router.shard(shard), to) })
}

func (p placementCalls) ConfirmDeparture(ctx context.Context, shard uint32, replica *forwardpb.Departure) (out bool, err error) {
	verdict, err := departureCall.call(ctx, p.router.shard(shard), replica)
	return verdict.GetOut(), err
}

// replicaReports is the Node service's part of a survey.
type replicaReports struct{ router *router }

func (r replicaReports) ReportReplicas(_ context.Context, query *forwardpb.ReportQuery) (*forwardpb.NodeReport, error) {
	report := &forwardpb.NodeReport{Room: r.router.root().Room(), Split: r.router.split()}
	for _, d := range r.router.known() {
		if replica := d.hosted.Load(); replica != nil && d.id != shardid.Catalog && !replica.Failed() {
			report.Replicas = append(report.Replicas, replica.Report(query.Sizes))
		}
	}
	return report, nil
}
