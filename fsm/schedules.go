package fsm

import (
	"cmp"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// scheduleHandler changes and fires recurring schedules. Every time that it stores comes from
// the command, so no replica evaluates an expression.
type scheduleHandler struct {
	state    *state.State
	metrics  *metrics.Set
	messages *messageWriter
	catalog  *catalogHandler
	send     *sendHandler
}

// current returns the schedule that a command names. It returns nil, and leaves the command
// unfinished, if the schedule has changed since the leader read it.
func (h *scheduleHandler) current(named *statepb.ScheduleRevision, result *statepb.Result) (*statepb.Schedule, error) {
	schedule := h.state.Schedules.Get(named.GetName())
	if schedule == nil {
		return nil, refusal.ScheduleNotFound(named.GetName())
	}
	if result.Unfinished = schedule.Revision != named.Revision; result.Unfinished {
		return nil, nil
	}
	return schedule, nil
}

func (h *scheduleHandler) put(command *statepb.PutSchedule, result *statepb.Result) (err error) {
	s, name := h.state, command.Schedule.GetName()
	schedule := &statepb.Schedule{Name: name, CreatedMs: s.Root.StampMs}
	if command.Create {
		if err = h.checkRoomFor(name); err == nil && s.IsShard() && command.Claim <= s.Root.Sharding.VoidGeneration {
			err = refusal.ClaimVoid(name)
		}
	} else if schedule, err = h.current(command.Schedule, result); schedule == nil {
		return err
	}
	if result.Unfinished = command.Timing != nil && schedule.NextMs != command.ExpectedMs; result.Unfinished || err != nil {
		return err
	}
	if command.Topic != "" || command.Message != nil {
		topicName, message := h.afterPut(command, schedule)
		if err := h.checkTopicTakes(topicName, name, message, nil); err != nil {
			return err
		}
		topic, err := h.catalog.topicOrCreate(topicName)
		if err != nil {
			return err
		}
		schedule.TopicId = topic.Id
	}
	schedule.Revision, schedule.UpdatedMs = s.NewID(), s.Root.StampMs
	if command.Paused != nil {
		schedule.Paused = *command.Paused
	}
	if command.Timing != nil {
		schedule.Timing, schedule.TimingRevision, schedule.NextMs = command.Timing, schedule.Revision, command.NextMs
		h.countMissed(schedule, command.Missed)
	}
	s.Schedules.Put(schedule, command.Message)
	s.Schedules.Signal()
	return nil
}

// afterPut returns the topic and the message that a command leaves a schedule with.
func (h *scheduleHandler) afterPut(command *statepb.PutSchedule, schedule *statepb.Schedule) (topic string, message *statepb.Produced) {
	if message = command.Message; message == nil {
		message = h.state.Schedules.Message(command.Schedule.GetName())
	}
	return cmp.Or(command.Topic, h.state.Catalog.TopicsByID[schedule.GetTopicId()].GetName()), message
}

// checkRoomFor refuses a new schedule whose name is taken, or that is one too many.
func (h *scheduleHandler) checkRoomFor(name string) error {
	if h.state.Schedules.Get(name) != nil {
		return refusal.ScheduleExists(name)
	}
	return h.checkRoom(1)
}

func (h *scheduleHandler) checkRoom(added int) error {
	if count := h.state.Schedules.Total() + h.state.Root.Sharding.GetClaims(); added > 0 && int(count)+added > limits.Schedules {
		return refusal.TooManySchedules(count)
	}
	return nil
}

// checkTopicTakes is asked when a schedule is stored, and not at its ticks, as for a timer.
// A dry run may give the type that the topic is about to have.
func (h *scheduleHandler) checkTopicTakes(topicName, schedule string, message *statepb.Produced, planned *apipb.TopicType) error {
	topic, err := h.state.UsableTopic(topicName)
	// A plain tick has a due time, and the lowest priority.
	kind, plain := *cmp.Or(planned, new(topic.GetConfig().GetType())), message.Type == apipb.TopicType_TOPIC_TYPE_NORMAL
	if !accepts(kind, message) && (!plain || kind != apipb.TopicType_TOPIC_TYPE_DELAY && kind != apipb.TopicType_TOPIC_TYPE_PRIORITY) {
		return refusal.WrongScheduleType(topicName, kind, schedule, message.Type)
	}
	if topic == nil {
		return err
	}
	return h.send.checkRoomForLiteTopics(topic, []*statepb.Produced{message})
}

func (h *scheduleHandler) delete(command *statepb.ScheduleRevision, result *statepb.Result) error {
	schedule, err := h.current(command, result)
	if schedule != nil {
		h.state.Schedules.Delete(schedule)
	}
	return err
}

// trigger is idempotent by its message's id, as a send is.
func (h *scheduleHandler) trigger(command *statepb.TriggerSchedule, result *statepb.Result) error {
	schedule, err := h.current(command.Schedule, result)
	if schedule == nil {
		return err
	}
	s := h.state
	stored, conflict, err := s.Dedup.Find(schedule.TopicId, &statepb.Produced{Id: command.MessageId, Fingerprint: fingerprintOf(schedule)})
	switch {
	case err != nil:
	case conflict:
		err = refusal.MessageIDTaken(command.MessageId, s.Catalog.TopicsByID[schedule.TopicId].Name, s.Root.Settings.GetDedupWindowMs())
	case stored == nil:
		stored, err = h.publish(schedule, command.MessageId, s.Root.StampMs)
		schedule.Triggered++
		s.Schedules.Advance(schedule, schedule.NextMs)
	}
	result.Stored = []*statepb.Stored{stored}
	return err
}

// fire sends a tick's message and moves its schedule on in one step, so a repeat finds
// another tick expected, and does nothing.
func (h *scheduleHandler) fire(command *statepb.FireSchedules, result *statepb.Result) error {
	s := h.state
	for _, tick := range command.Ticks {
		schedule := s.Schedules.Get(tick.Name)
		if schedule == nil || schedule.TimingRevision != tick.TimingRevision || schedule.NextMs != tick.ExpectedMs ||
			tick.DueMs > s.Root.StampMs || schedule.Paused || s.TimersPaused(schedule.TopicId) {
			continue
		}
		if _, err := h.publish(schedule, tickID(schedule, tick.DueMs), tick.DueMs); err != nil {
			return err
		}
		schedule.Fired, schedule.LastMs = schedule.Fired+1, &tick.DueMs
		h.countMissed(schedule, tick.Missed)
		s.Schedules.Advance(schedule, tick.NextMs)
		h.metrics.TicksFired.Inc()
		result.Count++
	}
	return nil
}

func (h *scheduleHandler) countMissed(schedule *statepb.Schedule, ticks uint64) {
	schedule.Missed += ticks
	h.metrics.TicksMissed.Add(float64(ticks))
}

// publish makes a schedule's message visible. It is never a timer, so it can have a message
// group, a lite topic or a priority beside its due time.
func (h *scheduleHandler) publish(schedule *statepb.Schedule, id string, due int64) (*statepb.Stored, error) {
	s := h.state
	message := s.Schedules.Message(schedule.Name)
	if err := s.KV.Err(); err != nil {
		return nil, err
	}
	stored := &statepb.Record{
		TopicId: schedule.TopicId, Id: id, DueMs: &due, Message: message.Message, LiteTopic: message.LiteTopic, Fingerprint: fingerprintOf(schedule),
	}
	position, err := h.messages.publish(stored, queue.Entry{Tag: message.TagHash, Order: message.OrderHash, Priority: uint8(message.Priority)})
	if err != nil {
		return nil, err
	}
	s.UnsavedBytes += int64(len(message.Message)) // The entry's own size does not include it.
	s.Dedup.Add(position, stored)
	h.metrics.Sent.Inc()
	return record.Receipt(position, stored), nil
}

// tickID has the form of the clients' ids. It is the same if a restore fires the tick again, so
// a consumer can tell.
func tickID(schedule *statepb.Schedule, due int64) string {
	return fmt.Sprintf("7C%016X%016X", xxhash.Sum64(kv.Key(schedule.Name).Uint(uint64(schedule.CreatedMs), schedule.TimingRevision)), due)
}

// fingerprintOf tells one schedule's messages from another's, and from those of a send. It is
// even, like that of any message whose id must be its own.
func fingerprintOf(schedule *statepb.Schedule) uint64 {
	return max(xxhash.Sum64String(schedule.Name)&^1, 2)
}
