package workload

import (
	"context"
	"fmt"
	"strconv"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// liteName scatters the names, as real ids are: sequential names would be cheaper to store. The
// multiplier is odd, so the names are distinct.
func liteName(n int64) string { return "s" + strconv.FormatUint(uint64(n+1)*0x9e3779b97f4a7c15, 16) }

// Lite sends Count messages to one plain topic, and then as many to a lite topic
// each. It subscribes to a Sample of those, and checks what they hold.
func Lite(ctx context.Context, r *runner) error {
	baselineTopic, s := r.Topic+"-baseline", newSeries(r.Size)
	if _, err := r.createTopic(ctx, r.Topic, apipb.TopicType_TOPIC_TYPE_LITE); err != nil {
		return err
	}
	if _, err := r.createTopic(ctx, baselineTopic, apipb.TopicType_TOPIC_TYPE_NORMAL); err != nil {
		return err
	}
	if err := r.createGroup(ctx, r.Topic, &apipb.GroupConfig{LiteParent: &r.Topic}); err != nil {
		return err
	}
	// The baseline goes first, or it would pay for the lite topics' background work.
	baseline, err := r.timeSends(ctx, baselineTopic, newSeries(r.Size), r.Count, noChanges)
	if err != nil {
		return err
	}
	elapsed, err := r.timeSends(ctx, r.Topic, s, r.Count, func(n int64, message *apipb.Message) { message.LiteTopic = liteName(n) })
	if err != nil {
		return err
	}
	topic, err := r.describe(ctx)
	if err != nil {
		return err
	}
	r.report.add("lite_topics", topic.LiteTopics)
	r.report.addComparison("", r.Count, baseline, elapsed)
	if int64(topic.LiteTopics) != r.Count {
		return fmt.Errorf("%d lite topics were sent to, but the topic has %d", r.Count, topic.LiteTopics)
	}
	return r.sampleLite(ctx, s)
}

func (r *runner) sampleLite(ctx context.Context, s *series) error {
	sample, subscribed := min(r.Sample, r.Count), newBitset(r.Count)
	request := &apipb.SyncLiteRequest{Topic: r.Topic, Group: r.Topic, ClientId: r.Topic, Action: apipb.LiteAction_LITE_ACTION_ADD}
	for i := range sample {
		n := (i+1)*r.Count/sample - 1
		subscribed.add(n)
		request.LiteTopics = append(request.LiteTopics, liteName(n))
	}
	if _, err := r.admin.SyncLite(ctx, request); err != nil {
		return err
	}
	d := &drain{topic: r.Topic, group: r.Topic, clientID: request.ClientId, series: s, numbers: r.Count, want: sample}
	d.check = func(n int64, delivery *apipb.Delivery) error {
		switch name := delivery.Message.LiteTopic; {
		case name != liteName(n) || delivery.Offset != 0:
			return fmt.Errorf("the only message of the lite topic %s arrived at offset %d of %s", liteName(n), delivery.Offset, name)
		case !subscribed.has(n):
			return fmt.Errorf("a message arrived from the lite topic %s, to which the run did not subscribe", name)
		}
		return nil
	}
	err := r.drain(ctx, d)
	r.report.add("subscribed", sample)
	r.report.add("received", d.settled.Load())
	return err
}
