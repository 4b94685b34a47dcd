package apply

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/ferrymq/ferry/internal/cli/clusterfile"
	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// checkBytes ends a batch of a dry run. It keeps a request's names within limits.RequestItems.
const checkBytes = 256 << 10

// check asks the cluster about every step, and adds its refusals to the problems.
func (p *plan) check(ctx context.Context, cluster apipb.AdminClient) error {
	for steps := slices.Concat(p.steps[:]...); len(steps) > 0; {
		var request apipb.DryRunRequest
		for bytes := 0; len(request.Changes) < min(len(steps), limits.Batch) && bytes < checkBytes; {
			change := steps[len(request.Changes)].change
			request.Changes, bytes = append(request.Changes, change), bytes+change.SizeVT()
		}
		reply, err := cluster.DryRun(ctx, &request)
		if err != nil {
			return err
		}
		for i, step := range steps[:len(request.Changes)] {
			// The cluster judges each step alone. What is missing now, an earlier step makes. A topic
			// or a group that a client has just made will be updated, but a schedule may be another user's.
			err := fault.Decode(reply.Refusals[uint32(i)])
			if err != nil && !isMissing(err) && (!isThere(err) || step.table.Kind == clusterfile.Schedule) {
				p.refuse(step.table, err)
			}
		}
		steps = steps[len(request.Changes):]
	}
	return p.checkRoom(ctx, cluster)
}

func (p *plan) checkRoom(ctx context.Context, cluster apipb.AdminClient) error {
	for _, added := range []struct {
		noun   string
		count  uint32
		growth *apipb.Growth
	}{
		{"topic", p.topics, &apipb.Growth{Topics: p.topics}},
		{"group", p.groups, &apipb.Growth{Groups: p.groups}},
		{"subscription", p.subscriptions, &apipb.Growth{Subscriptions: p.subscriptions}},
		{"schedule", p.schedules, &apipb.Growth{Schedules: p.schedules}},
	} {
		if added.count == 0 {
			continue
		}
		reply, err := cluster.DryRun(ctx, &apipb.DryRunRequest{Changes: []*apipb.Change{{Kind: &apipb.Change_Growth{Growth: added.growth}}}})
		if err != nil {
			return err
		}
		// A user who may not ask has had each step refused already.
		if err := fault.Decode(reply.Refusals[0]); err != nil && fault.CodeOf(err) != apipb.Code_FORBIDDEN {
			p.problems.Add(0, fmt.Errorf("it adds %s before it deletes anything, but %w", units.Count(int64(added.count), added.noun), err))
		}
	}
	return nil
}

func isMissing(err error) bool {
	return slices.Contains([]apipb.Code{apipb.Code_TOPIC_NOT_FOUND, apipb.Code_GROUP_NOT_FOUND, apipb.Code_NOT_FOUND}, fault.CodeOf(err))
}

func isThere(err error) bool { return fault.CodeOf(err) == apipb.Code_ALREADY_EXISTS }

// run takes the steps. After a failure it starts no more, and waits for those under way.
func (p *plan) run(ctx context.Context, cluster apipb.AdminClient, progress *output.Progress) error {
	var done atomic.Int64
	total := int64(len(slices.Concat(p.steps[:]...)))
	for _, steps := range p.steps {
		calls, running := errgroup.WithContext(ctx)
		calls.SetLimit(concurrency)
		for _, step := range steps {
			calls.Go(func() error {
				if err := running.Err(); err != nil {
					return err
				}
				if err := take(ctx, cluster, step.change); err != nil {
					return fmt.Errorf("%s: %w", step.table.Header(), err)
				}
				progress.Set(done.Add(1), total)
				return nil
			})
		}
		if err := calls.Wait(); err != nil {
			return fmt.Errorf("%w\nIt stopped after %d of %s. Apply the file again to do the rest", err, done.Load(), units.Count(total, "step"))
		}
	}
	return nil
}

// take makes a change. A client or another apply may have made or deleted the same thing since
// the cluster was read, which is no failure.
func take(ctx context.Context, cluster apipb.AdminClient, change *apipb.Change) (err error) {
	unlessGone := func(_ *apipb.Empty, err error) error {
		if isMissing(err) {
			return nil
		}
		return err
	}
	switch kind := change.Kind.(type) {
	case *apipb.Change_SetSettings:
		_, err = cluster.SetSettings(ctx, kind.SetSettings)
	case *apipb.Change_CreateTopic:
		if _, err = cluster.CreateTopic(ctx, kind.CreateTopic); isThere(err) {
			_, err = cluster.UpdateTopic(ctx, kind.CreateTopic)
		}
	case *apipb.Change_UpdateTopic:
		_, err = cluster.UpdateTopic(ctx, kind.UpdateTopic)
	case *apipb.Change_DeleteTopic:
		err = unlessGone(cluster.DeleteTopic(ctx, kind.DeleteTopic))
	case *apipb.Change_CreateGroup:
		if _, err = cluster.CreateGroup(ctx, kind.CreateGroup); isThere(err) {
			_, err = cluster.UpdateGroup(ctx, kind.CreateGroup)
		}
	case *apipb.Change_UpdateGroup:
		_, err = cluster.UpdateGroup(ctx, kind.UpdateGroup)
	case *apipb.Change_DeleteGroup:
		err = unlessGone(cluster.DeleteGroup(ctx, kind.DeleteGroup))
	case *apipb.Change_ForgetTopic:
		err = unlessGone(cluster.ForgetTopic(ctx, kind.ForgetTopic))
	case *apipb.Change_CreateSchedule:
		if _, err = cluster.CreateSchedule(ctx, kind.CreateSchedule); isThere(err) {
			_, err = cluster.UpdateSchedule(ctx, kind.CreateSchedule)
		}
	case *apipb.Change_UpdateSchedule:
		_, err = cluster.UpdateSchedule(ctx, kind.UpdateSchedule)
	case *apipb.Change_DeleteSchedule:
		err = unlessGone(cluster.DeleteSchedule(ctx, kind.DeleteSchedule))
	default:
		err = fmt.Errorf("no call makes a %T", kind)
	}
	return err
}
