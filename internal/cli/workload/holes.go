package workload

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Holes has two phases, which may run in two processes. The first sends Count
// messages, receives them all and acks every second one. The second checks that
// exactly the others return.
func Holes(ctx context.Context, r *runner) error {
	// Use a lease that outlasts the first phase, since redeliveries would slow that phase down.
	r.Invisible = cmp.Or(r.Invisible, min(2*time.Second+timeBudget(r.Count), limits.LongestInvisible))
	r.report.add("phase", r.Phase)
	if r.Phase != "check" {
		if err := r.makeHoles(ctx); err != nil {
			return err
		}
	}
	if r.Phase == "ack" {
		r.Keep = true
		return nil
	}
	return r.checkHoles(ctx)
}

func isHole(n int64) bool { return n%2 == 1 }

// holeSeries is the same in both phases.
func (r *runner) holeSeries(topic *apipb.Topic) *series {
	return seriesOf(key(topic.Name, topic.CreatedMs), r.Size)
}

func (r *runner) makeHoles(ctx context.Context) error {
	topic, err := r.createTopic(ctx, r.Topic, apipb.TopicType_TOPIC_TYPE_NORMAL)
	if err != nil {
		return err
	}
	if err := r.createGroup(ctx, r.Topic, &apipb.GroupConfig{MaxAttempts: new(uint32(limits.Attempts))}); err != nil {
		return err
	}
	d := &drain{topic: r.Topic, group: r.Topic, series: r.holeSeries(topic), numbers: r.Count, want: r.Count, holds: isHole, invisible: r.Invisible}
	if _, err := r.timeSends(ctx, r.Topic, d.series, r.Count, noChanges); err != nil {
		return err
	}
	if err := r.drain(ctx, d); err != nil {
		return err
	}
	r.report.add("acked", r.Count-r.Count/2)
	r.report.add("unacked", r.Count/2)
	r.report.addThroughput(r.Count, d.elapsed)
	return r.checkBacklog(ctx, r.Topic, r.Count/2)
}

func (r *runner) checkHoles(ctx context.Context) error {
	topic, err := r.describe(ctx)
	if err != nil {
		return fmt.Errorf("%w\nRun --phase ack first", err)
	}
	if int64(topic.NextOffset) != r.Count {
		return fmt.Errorf("the topic %s has had %d messages, not %d; give the --count and --size of --phase ack", r.Topic, topic.NextOffset, r.Count)
	}
	if err := r.checkBacklog(ctx, r.Topic, r.Count/2); err != nil {
		return err
	}
	d := &drain{topic: r.Topic, group: r.Topic, series: r.holeSeries(topic), numbers: r.Count, want: r.Count / 2, extraWait: r.Invisible}
	d.check = func(n int64, delivery *apipb.Delivery) error {
		switch {
		case !isHole(n):
			return fmt.Errorf("message %d returned though it was acked", n)
		case delivery.Attempt < 2:
			return fmt.Errorf("message %d returned as attempt %d, so its first delivery was forgotten", n, delivery.Attempt)
		}
		return nil
	}
	err = r.drain(ctx, d)
	r.report.add("returned", d.settled.Load())
	r.report.add("return_seconds", seconds(d.elapsed))
	if err != nil {
		return err
	}
	if err := r.checkBacklog(ctx, r.Topic, 0); err != nil {
		return err
	}
	// The topic and group are now known to be those of the first phase, so cleanup may delete
	// them.
	r.owned.topics, r.owned.groups = []string{r.Topic}, []string{r.Topic}
	return nil
}
