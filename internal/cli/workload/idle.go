package workload

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Idle keeps Count long polls waiting on an empty topic, across Groups, and counts
// the Raft entries of the next Duration. A last message must wake each group.
func Idle(ctx context.Context, r *runner) error {
	if _, err := r.createTopic(ctx, r.Topic, apipb.TopicType_TOPIC_TYPE_NORMAL); err != nil {
		return err
	}
	groups := min(r.Groups, r.Count)
	if err := inBatches(ctx, groups, 1, setupConcurrency, func(ctx context.Context, n, _ int64) error {
		if err := r.createGroup(ctx, key(r.Topic, n), &apipb.GroupConfig{}); err != nil {
			return err
		}
		// A group's first poll of a topic writes a Raft entry, so make it before measuring.
		_, err := r.admin.Receive(ctx, r.idlePoll(n, ""))
		return err
	}); err != nil {
		return err
	}

	var polls, ended, woken atomic.Int64
	poll := func(ctx context.Context) error {
		n := polls.Add(1) - 1
		request := r.idlePoll(n%groups, key("poll", n))
		// Stagger the first waits, so that the polls do not all renew at once.
		for request.WaitMs = r.Wait.Milliseconds() * (n + 1) / r.Count; ; request.WaitMs = r.Wait.Milliseconds() {
			reply, err := r.admin.Receive(ctx, request)
			if err != nil {
				return fmt.Errorf("a poll failed: %w", err)
			}
			ended.Add(1)
			woken.Add(int64(len(reply.Deliveries)))
		}
	}
	var entries uint64
	measure := func(ctx context.Context) (err error) {
		if err := r.awaitPolls(ctx, groups); err != nil {
			return err
		}
		endedBefore := ended.Load()
		if entries, err = r.countEntries(ctx); err != nil {
			return err
		}
		r.report.add("polls", r.Count)
		r.report.add("groups", groups)
		r.report.add("seconds", seconds(r.Duration))
		r.report.add("polls_renewed", ended.Load()-endedBefore)
		r.report.add("raft_entries", entries)
		if err := r.wake(ctx, &woken, groups); err != nil {
			return err
		}
		return errDrained
	}
	if err := runConcurrently(ctx, append(repeatTask(int(r.Count), poll), measure)...); !errors.Is(err, errDrained) {
		return err
	}
	if entries > 0 {
		return fmt.Errorf("%d Raft entries were written while the polls waited; if something else uses the cluster, run it on one that is quiet", entries)
	}
	return nil
}

func (r *runner) idlePoll(group int64, clientID string) *apipb.ReceiveRequest {
	return &apipb.ReceiveRequest{Topic: r.Topic, Group: key(r.Topic, group), ClientId: clientID, MaxMessages: 32, InvisibleMs: time.Hour.Milliseconds()}
}

// awaitPolls returns once every poll has reached the leader.
func (r *runner) awaitPolls(ctx context.Context, groups int64) error {
	var started atomic.Int64
	r.setProgress("polls started", &started, r.Count)
	return r.awaitCount(ctx, "polls reached the leader", r.Count, func() (int64, error) {
		var clients int64
		for n := range groups {
			group, err := r.admin.DescribeGroup(ctx, &apipb.Name{Name: key(r.Topic, n)})
			if err != nil {
				return 0, err
			}
			clients += int64(len(group.ClientIds))
		}
		started.Store(clients)
		return clients, nil
	})
}

// countEntries returns how many entries the cluster applies in the next Duration.
func (r *runner) countEntries(ctx context.Context) (uint64, error) {
	applied := func() (index uint64, err error) {
		status, err := r.admin.ClusterStatus(ctx, &apipb.Empty{})
		for _, node := range status.GetNodes() {
			index = max(index, node.AppliedIndex)
		}
		// Once the cluster is split, that is the catalog's index, which no poll moves.
		for _, shard := range status.GetShards() {
			var furthest uint64
			for _, replica := range shard.Details {
				furthest = max(furthest, replica.AppliedIndex)
			}
			index += furthest
		}
		return index, err
	}
	before, err := applied()
	if err != nil {
		return 0, err
	}
	// scripts/bench-consumers.sh starts to measure CPU time when it sees this text.
	r.status.Store(new(func() string { return fmt.Sprintf("all %d polls are waiting", r.Count) }))
	if err := sleep(ctx, r.Duration); err != nil {
		return 0, err
	}
	after, err := applied()
	return after - before, err
}

func (r *runner) wake(ctx context.Context, woken *atomic.Int64, groups int64) error {
	if early := woken.Load(); early > 0 {
		return fmt.Errorf("%d messages arrived from a topic that should be empty; %s", early, sharedTopicAdvice)
	}
	if _, err := r.timeSends(ctx, r.Topic, newSeries(r.Size), 1, noChanges); err != nil {
		return err
	}
	r.setProgress("groups woken", woken, groups)
	err := r.awaitCount(ctx, "groups got the last message", groups, func() (int64, error) { return woken.Load(), nil })
	r.report.add("groups_woken", woken.Load())
	return err
}

// awaitCount waits for a count to be exactly as wanted.
func (r *runner) awaitCount(ctx context.Context, what string, want int64, count func() (int64, error)) error {
	for start := time.Now(); ; {
		got, err := count()
		if err != nil || got == want {
			return err
		}
		if got > want || time.Since(start) > r.StallTimeout {
			return fmt.Errorf("%s, after %v", progress(what, got, want), time.Since(start).Round(time.Second))
		}
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}
