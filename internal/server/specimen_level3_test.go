package server_test

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// The kinds of state in a specimen that feature level 3 brought.

func (s sampler) sendAs(client, id, body string) (*apipb.SendResponse, error) {
	return s.n.Admin().Send(s.c.Context(), &apipb.SendRequest{
		Topic: s.name("ids"), ClientId: client, Messages: []*apipb.Message{{Id: id, Body: []byte(body)}},
	})
}

func (s sampler) pollTag(tag string) []*apipb.Delivery {
	return s.n.Receive(&apipb.ReceiveRequest{
		Topic: s.name("tagged"), Group: s.name("pickers"), TagFilter: tag, MaxMessages: 10, InvisibleMs: time.Hour.Milliseconds(),
	})
}

func (s sampler) listen(client string) []*apipb.Delivery {
	return s.n.Receive(&apipb.ReceiveRequest{
		Topic: s.name("news"), Group: s.name("everyone"), ClientId: client, MaxMessages: 10, InvisibleMs: time.Hour.Milliseconds(),
	})
}

func (s sampler) stored(topic string) uint64 {
	described := s.n.Topic(s.name(topic))
	return described.NextOffset - described.FirstOffset - described.Gaps
}

func (s sampler) makeLevelThree() {
	ctx := s.c.Context()
	s.CollidingID = fmt.Sprintf("01%032X", 1)
	s.must(s.sendAs("a", s.CollidingID, "same"))
	s.must(s.sendAs("b", s.CollidingID, "same"))
	s.must(s.sendAs("a", "chosen", "first"))

	s.pollTag("refunded")
	s.send("tagged", "refunded", &apipb.Message{Tag: "refunded"})
	s.send("tagged", "paid", &apipb.Message{Tag: "paid"})
	s.n.Ack(s.name("pickers"), s.pollTag("paid")...)

	s.n.CreateGroup(s.name("everyone"), &apipb.GroupConfig{Broadcast: new(true), BroadcastTimeoutMs: new(24 * time.Hour.Milliseconds())})
	s.send("news", "old", &apipb.Message{})
	s.listen("quick")
	s.listen("slow")
	s.send("news", "new", &apipb.Message{})
	s.n.Ack(s.name("everyone"), s.listen("quick")...)

	s.must(s.n.Admin().CreateTopic(ctx, &apipb.TopicRequest{Name: s.name("brief"), Config: &apipb.TopicConfig{RetentionMs: new(int64(1000))}}))
	s.must(s.n.Admin().CreateGroup(ctx, &apipb.GroupRequest{
		Name: s.name("tied"), Topics: []string{s.name("brief"), s.name("ids")}, Config: &apipb.GroupConfig{MaxHoldMs: new(time.Hour.Milliseconds())},
	}))
	s.send("brief", "unfinished", &apipb.Message{})
	s.send("brief", "finished", &apipb.Message{})
	s.n.Ack(s.name("tied"), s.take("brief", "tied", 2)[1])
	s.c.Eventually(func() error {
		if left := s.stored("brief"); left != 1 {
			return fmt.Errorf("retention has left %d messages", left)
		}
		return nil
	})
}

func (s sampler) checkLevelThree() {
	if s.CollidingID == "" {
		return
	}
	for offset, client := range []string{"a", "b"} {
		sent, err := s.sendAs(client, s.CollidingID, "same")
		s.must(nil, err)
		s.want("a repeat by client "+client, []any{sent.Receipts[0].Duplicate, sent.Receipts[0].GetOffset()}, []any{true, offset})
	}
	_, err := s.sendAs("a", "chosen", "second")
	s.want("another message with a used id", fault.CodeOf(err), apipb.Code_ALREADY_EXISTS)

	s.want("what is left for one filter", nodetest.Bodies(s.pollTag("paid")), []string{})
	s.want("what waits for the other", nodetest.Bodies(s.pollTag("refunded")), []string{"refunded"})

	s.want("what a broadcast client has yet to get", nodetest.Bodies(s.listen("slow")), []string{"new"})
	s.want("what one has that acked it", nodetest.Bodies(s.listen("quick")), []string{})

	tied := s.n.Group(s.name("tied"))
	s.want("max-hold", tied.Config.GetMaxHoldMs(), time.Hour.Milliseconds())
	s.want("the backlog of a group, with a topic that it has not polled", tied.Backlog, 4)
	s.want("what is kept past its retention", s.poll("brief", "latecomers", ""), []string{"unfinished#1"})
}

func (s sampler) schedule(name string) *apipb.Schedule {
	described, err := s.n.Admin().DescribeSchedule(s.c.Context(), &apipb.ScheduleName{Name: s.name(name)})
	s.must(nil, err)
	return described
}

// makeSchedules makes ticks that come only at the end of checkSpecimens, or never.
func (s sampler) makeSchedules() {
	ctx, rich := s.c.Context(), richMessage()
	s.Ticks = map[string]int64{}
	for name, request := range map[string]*apipb.ScheduleRequest{
		"interval": {Config: &apipb.ScheduleConfig{
			Topic: new(s.name("ticks")), EveryMs: new((1400 * day).Milliseconds()), Tag: &rich.Tag, MessageGroup: new("key"),
			Keys: &apipb.ScheduleConfig_Keys{Keys: rich.Keys}, Properties: &apipb.ScheduleConfig_Properties{Properties: rich.Properties},
		}},
		"cron":   {Config: &apipb.ScheduleConfig{Topic: new(s.name("ticks")), Cron: new("30 2 29 2 *"), Zone: new("Europe/Berlin")}, Paused: new(true)},
		"orphan": {Config: &apipb.ScheduleConfig{Topic: new(s.name("gone")), Cron: new("@daily")}},
	} {
		request.Name, request.Config.Body = s.name(name), []byte(name)
		created, err := s.n.Admin().CreateSchedule(ctx, request)
		s.must(nil, err)
		s.Ticks[name] = created.NextMs[0]
	}
	s.must(s.n.Admin().DeleteTopic(ctx, &apipb.Name{Name: s.name("gone")}))
	s.must(s.n.Admin().TriggerSchedule(ctx, &apipb.TriggerRequest{Name: s.name("cron"), MessageId: "triggered"}))
}

func (s sampler) checkSchedules() {
	if s.Ticks == nil {
		return
	}
	interval, cron := s.schedule("interval"), s.schedule("cron")
	s.want("an interval", []int64{interval.Config.GetEveryMs(), interval.NextMs[0]}, []int64{(1400 * day).Milliseconds(), s.Ticks["interval"]})
	s.want("a cron schedule", []any{cron.Config.GetCron(), cron.Config.GetZone(), cron.Paused, cron.Triggered}, []any{"30 2 29 2 *", "Europe/Berlin", true, 1})
	again, err := s.n.Admin().TriggerSchedule(s.c.Context(), &apipb.TriggerRequest{Name: s.name("cron"), MessageId: "triggered"})
	s.must(nil, err)
	s.want("a repeated trigger is known", again.Receipt.Duplicate, true)
	s.want("what was triggered", s.poll("ticks", "workers", ""), []string{"cron#1"})
	_, err = s.n.Admin().DescribeSchedule(s.c.Context(), &apipb.ScheduleName{Name: s.name("orphan")})
	s.want("the schedule of a deleted topic", fault.CodeOf(err), apipb.Code_NOT_FOUND)
}

func (s sampler) checkTicks() {
	if s.Ticks == nil {
		return
	}
	s.pause("ticks", false)
	tick, rich := s.take("ticks", "latecomers", 2)[1].Message, richMessage()
	s.want("a tick's message", []any{string(tick.Body), tick.Tag, tick.Keys, tick.Properties, tick.MessageGroup}, []any{"interval", rich.Tag, rich.Keys, rich.Properties, "key"})
	interval := s.schedule("interval")
	s.want("its due time", tick.GetDueMs(), s.Ticks["interval"]+int64(interval.Missed)*interval.Config.GetEveryMs())
	s.want("what has fired", []any{interval.Fired, interval.Missed > 0, s.schedule("cron").Fired}, []any{1, true, 0})
}
