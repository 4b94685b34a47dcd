package leader

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/recurrence"
)

// configOf sets every field.
func configOf(stored *query.Schedule) *apipb.ScheduleConfig {
	timing, message := stored.Timing, stored.Message
	return &apipb.ScheduleConfig{
		Topic: &stored.Topic, Cron: &timing.Cron, Zone: &timing.Zone, EveryMs: &timing.EveryMs,
		Body: message.Body, Tag: &message.Tag, Keys: &apipb.ScheduleConfig_Keys{Keys: message.Keys},
		Properties:   &apipb.ScheduleConfig_Properties{Properties: message.Properties},
		MessageGroup: &message.MessageGroup, LiteTopic: &message.LiteTopic, Priority: new(message.GetPriority()),
	}
}

// putFor checks a request, and returns the command that makes its change to a stored schedule,
// or that creates one if stored is nil. It changes nothing.
func putFor(t *term, request *apipb.ScheduleRequest, stored *query.Schedule) (*statepb.PutSchedule, error) {
	put := &statepb.PutSchedule{Schedule: &statepb.ScheduleRevision{Name: request.Name}, Create: stored == nil, Paused: request.Paused}
	change, old := cmp.Or(request.Config, &apipb.ScheduleConfig{}), &apipb.ScheduleConfig{}
	var row *statepb.Schedule
	if stored != nil {
		put.Schedule.Revision, old, row = stored.Revision, configOf(stored), stored.Schedule
	}
	if put.Create || change.Topic != nil && *change.Topic != old.GetTopic() {
		put.Topic = change.GetTopic()
		if err := limits.CheckScheduleTopic(request.Name, put.Topic); err != nil {
			return nil, err
		}
	}
	if timing := timingOf(change, old); put.Create || !proto.Equal(timing, timingOf(old, old)) {
		if err := recurrence.Retime(put, timing, row, t.shard.Now()); err != nil {
			return nil, err
		}
	}
	if message := messageOf(change, old); put.Create || !proto.Equal(message, messageOf(old, old)) {
		err := limits.CheckScheduleMessage(message)
		if err == nil {
			put.Message, message, err = splitMessage(t, message)
		}
		if err == nil {
			put.Message.Message, err = message.MarshalVT()
		}
		return put, err
	}
	return put, nil
}

// timingOf lets an expression replace an interval, and an interval replace an expression and its zone.
func timingOf(change, old *apipb.ScheduleConfig) *statepb.Timing {
	timing := &statepb.Timing{Cron: old.GetCron(), Zone: old.GetZone(), EveryMs: old.GetEveryMs()}
	if change.GetCron() != "" {
		timing.EveryMs = 0
	}
	if change.GetEveryMs() != 0 {
		timing.Cron, timing.Zone = "", ""
	}
	return &statepb.Timing{Cron: *cmp.Or(change.Cron, &timing.Cron), Zone: *cmp.Or(change.Zone, &timing.Zone), EveryMs: *cmp.Or(change.EveryMs, &timing.EveryMs)}
}

func messageOf(change, old *apipb.ScheduleConfig) *apipb.Message {
	text := func(changed, kept *string) string { return *cmp.Or(changed, kept, new(string)) }
	message := &apipb.Message{
		Body: change.Body, Tag: text(change.Tag, old.Tag),
		Keys: cmp.Or(change.Keys, old.Keys).GetKeys(), Properties: cmp.Or(change.Properties, old.Properties).GetProperties(),
		MessageGroup: text(change.MessageGroup, old.MessageGroup), LiteTopic: text(change.LiteTopic, old.LiteTopic),
	}
	if message.Body == nil {
		message.Body = old.Body
	}
	if priority := cmp.Or(change.Priority, old.Priority); priority != nil && *priority != 0 {
		message.Priority = priority
	}
	return message
}
