package workload

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// sendsPerSingle is the ratio of batched messages to single sends. Only single sends expose a
	// per-request cost, such as work for each group.
	sendsPerSingle = 25
	// nacksPerPoll is few enough to nack one by one before a push consumer's lease ends.
	nacksPerPoll = 200
)

// Backoff puts the same Count / Groups messages of a topic in back-off in each of Groups. It then
// compares the rate of Sends to that topic with a baseline from before the groups existed. With
// Hold "nack" a push consumer nacks each message. With "lease" each message is received under a
// long lease.
func Backoff(ctx context.Context, r *runner) error {
	baselineTopic, held, each := r.Topic+"-baseline", newSeries(r.Size), r.Count/r.Groups
	for _, name := range []string{r.Topic, baselineTopic} {
		if _, err := r.createTopic(ctx, name, apipb.TopicType_TOPIC_TYPE_NORMAL); err != nil {
			return err
		}
	}
	batchedBefore, singlyBefore, err := r.timeBatchedAndSingle(ctx, baselineTopic)
	if err != nil {
		return err
	}
	if _, err := r.timeSends(ctx, r.Topic, held, each, noChanges); err != nil {
		return err
	}
	var waiting atomic.Int64
	r.setProgress("held back", &waiting, r.Count)
	start := time.Now()
	err = inBatches(ctx, r.Groups, 1, r.Consumers, func(ctx context.Context, n, _ int64) error {
		return r.holdBack(ctx, key(r.Topic, n), each, &waiting)
	})
	r.report.add("hold", r.Hold)
	r.report.add("groups", r.Groups)
	r.report.add("held_back", waiting.Load())
	r.report.add("holding_seconds", seconds(time.Since(start)))
	if err != nil {
		return err
	}
	batched, singly, err := r.timeBatchedAndSingle(ctx, r.Topic)
	if err != nil {
		return err
	}
	r.report.addComparison("", r.Sends, batchedBefore, batched)
	r.report.addComparison("single_", r.singles(), singlyBefore, singly)
	for _, n := range []int64{0, each - 1} {
		if err := r.checkHeldBack(ctx, held.fill(n, new(apipb.Message)).Id); err != nil {
			return err
		}
	}
	return nil
}

func (r *runner) singles() int64 { return max(r.Sends/sendsPerSingle, 1) }

// timeBatchedAndSingle sends to a topic in batches, and then a message at a time.
func (r *runner) timeBatchedAndSingle(ctx context.Context, topic string) (batched, singly time.Duration, err error) {
	if batched, err = r.timeSends(ctx, topic, newSeries(r.Size), r.Sends, noChanges); err != nil {
		return 0, 0, err
	}
	defer func(batch, inFlight int) { r.Batch, r.InFlight = batch, inFlight }(r.Batch, r.InFlight)
	r.Batch, r.InFlight = 1, setupConcurrency
	singly, err = r.timeSends(ctx, topic, newSeries(r.Size), r.singles(), noChanges)
	return batched, singly, err
}

// holdBack creates a group, and nacks or leases all count messages of the topic in it.
func (r *runner) holdBack(ctx context.Context, group string, count int64, waiting *atomic.Int64) error {
	long := limits.LongestInvisible.Milliseconds()
	if err := r.createGroup(ctx, group, &apipb.GroupConfig{BackoffMs: []int64{long}}); err != nil {
		return err
	}
	request := &apipb.ReceiveRequest{Topic: r.Topic, Group: group, ClientId: group, MaxMessages: limits.Batch, InvisibleMs: long}
	if r.Hold == "nack" {
		request.Push, request.MaxMessages = true, nacksPerPoll
	}
	// The last poll must be empty, which shows that no message was redelivered.
	for received := int64(0); ; {
		reply, err := r.admin.Receive(ctx, request)
		if err != nil {
			return err
		}
		got := int64(len(reply.Deliveries))
		switch received += got; {
		case received > count || got == 0 && received < count:
			return fmt.Errorf("the group %s got %d deliveries of %d messages", group, received, count)
		case got == 0:
			return nil
		}
		for _, delivery := range reply.Deliveries {
			if request.Push {
				nack := &apipb.ChangeInvisibleRequest{Topic: r.Topic, Group: group, Handle: delivery.Handle, InvisibleMs: long}
				if _, err := r.admin.ChangeInvisible(ctx, nack); err != nil {
					return err
				}
			}
			waiting.Add(1)
		}
	}
}

// checkHeldBack asks the cluster whether a message still waits in every group.
func (r *runner) checkHeldBack(ctx context.Context, id string) error {
	want, waits := apipb.GroupState_GROUP_STATE_BACKOFF, int64(0)
	if r.Hold != "nack" {
		want = apipb.GroupState_GROUP_STATE_IN_FLIGHT
	}
	for request := (&apipb.FindRequest{Topic: r.Topic, MessageId: id}); ; {
		reply, err := r.admin.FindMessages(ctx, request)
		if err != nil {
			return err
		}
		for _, found := range reply.Found {
			for _, status := range found.Fates {
				if status.State == want && status.Attempt == 1 {
					waits++
				}
			}
		}
		if request.Page = reply.NextPage; request.Page == "" {
			break
		}
	}
	if waits != r.Groups {
		return fmt.Errorf("after the sends, message %s is held back in %d groups, not in %d", id, waits, r.Groups)
	}
	return nil
}
