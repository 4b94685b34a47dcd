package workload

import (
	"context"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const stuckName = "stuck"

// Stuck drains Count message groups, of a message each, from two topics. In one,
// a further message group's head is never acked, and Behind more of its messages
// are spread evenly among the others. The drains alternate for Rounds, each by a
// new consumer group.
func Stuck(ctx context.Context, r *runner) error {
	baselineTopic, others, mixed := r.Topic+"-baseline", newSeries(r.Size), newSeries(r.Size)
	for _, name := range []string{r.Topic, baselineTopic} {
		if _, err := r.createTopic(ctx, name, apipb.TopicType_TOPIC_TYPE_FIFO); err != nil {
			return err
		}
	}
	if _, err := r.timeSends(ctx, baselineTopic, others, r.Count, func(n int64, message *apipb.Message) { message.MessageGroup = key("g", n) }); err != nil {
		return err
	}
	if _, err := r.timeSends(ctx, r.Topic, newSeries(r.Size), 1, func(_ int64, head *apipb.Message) { head.MessageGroup = stuckName }); err != nil {
		return err
	}
	total := r.Count + r.Behind
	if _, err := r.timeSends(ctx, r.Topic, mixed, total, func(n int64, message *apipb.Message) {
		if message.MessageGroup = key("g", n); r.isBehind(n) {
			message.MessageGroup = stuckName
		}
	}); err != nil {
		return err
	}

	var baseline, elapsed time.Duration
	for round := range r.Rounds {
		free := &drain{topic: baselineTopic, group: key(baselineTopic, round), series: others, numbers: r.Count, want: r.Count}
		held := &drain{topic: r.Topic, group: key(r.Topic, round), series: mixed, numbers: total, want: r.Count}
		if err := r.drainBaseline(ctx, free); err != nil {
			return err
		}
		if err := r.drainAroundStuck(ctx, held); err != nil {
			return err
		}
		baseline, elapsed = baseline+free.elapsed, elapsed+held.elapsed
	}
	r.report.add("message_groups", r.Count)
	r.report.add("behind", r.Behind)
	r.report.add("rounds", r.Rounds)
	r.report.addComparison("", r.Count*r.Rounds, baseline, elapsed)
	return nil
}

// isBehind selects Behind of the numbers, evenly spread. It never selects the last, so a drain of
// the others has to pass all of them.
func (r *runner) isBehind(n int64) bool {
	total := r.Count + r.Behind
	return (n+1)*r.Count/total == n*r.Count/total
}

func (r *runner) drainBaseline(ctx context.Context, d *drain) error {
	if err := r.createGroup(ctx, d.group, &apipb.GroupConfig{}); err != nil {
		return err
	}
	if err := r.drain(ctx, d); err != nil {
		return err
	}
	return r.checkBacklog(ctx, d.group, 0)
}

func (r *runner) drainAroundStuck(ctx context.Context, d *drain) error {
	if err := r.createGroup(ctx, d.group, &apipb.GroupConfig{}); err != nil {
		return err
	}
	head, err := r.takeStuck(ctx, d.group)
	if err != nil {
		return err
	}
	d.check = func(n int64, _ *apipb.Delivery) error {
		if r.isBehind(n) {
			return fmt.Errorf("message %d arrived though the head of its message group was not acked", n)
		}
		return nil
	}
	if err := r.drain(ctx, d); err != nil {
		return err
	}
	if err := r.checkBacklog(ctx, d.group, 1+r.Behind); err != nil {
		return err
	}
	// Once the head is acked, the next message of its group must arrive.
	if _, err := r.admin.Ack(ctx, &apipb.AckRequest{Topic: r.Topic, Group: d.group, Handles: []string{head.Handle}}); err != nil {
		return err
	}
	_, err = r.takeStuck(ctx, d.group)
	return err
}

// takeStuck leases the next message, which must be the stuck message group's.
func (r *runner) takeStuck(ctx context.Context, group string) (*apipb.Delivery, error) {
	reply, err := r.admin.Receive(ctx, &apipb.ReceiveRequest{
		Topic: r.Topic, Group: group, MaxMessages: 1, InvisibleMs: limits.LongestInvisible.Milliseconds(), WaitMs: pollWait.Milliseconds(),
	})
	if err != nil {
		return nil, err
	}
	if len(reply.Deliveries) != 1 || reply.Deliveries[0].Message.GetMessageGroup() != stuckName {
		return nil, fmt.Errorf("it was the stuck message group's turn, but the group %s did not get its message", group)
	}
	return reply.Deliveries[0], nil
}
