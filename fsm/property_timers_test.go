package fsm

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// The simulation's steps that cancel, move, expire and compact.

type scheduled struct {
	name      *statepb.TimerName
	topicName string
	topic     *modelTopic
	message   *modelMessage
}

func (s *simulation) key() string {
	return fmt.Sprint(pick(s, "k", strings.Repeat("long", 20)), s.random.IntN(4))
}

func (s *simulation) proposeCancel(topic string, name *statepb.TimerName) *statepb.Cancelled {
	return s.propose(&statepb.Command{Kind: &statepb.Command_Cancel{
		Cancel: &statepb.Cancel{Topic: topic, Names: []*statepb.TimerName{name}},
	}}).Cancelled[0]
}

func (s *simulation) wantCancelled(got *statepb.Cancelled, count int, repeat bool) {
	s.t.Helper()
	if (got.Fault == nil) != (count > 0 || repeat) || got.Repeat != repeat || !repeat && got.Count != uint64(count) {
		s.t.Fatalf("the cancel gave %v; want %d timers, and repeat %v", got, count, repeat)
	}
	s.count("cancel repeated", repeat)
	s.count("cancel refused", got.Fault != nil)
}

func (s *simulation) cancel() {
	if len(s.scheduled) == 0 {
		return
	}
	chosen := pick(s, s.scheduled...)
	topic := s.model.topics[chosen.topicName]
	if topic == nil {
		return
	}
	got, at := s.proposeCancel(chosen.topicName, chosen.name), chosen.message.cancelledAt
	count := s.model.cancel(topic, func(message *modelMessage) bool { return message == chosen.message })
	s.wantCancelled(got, count, topic == chosen.topic && at != nil && s.model.clock-*at <= s.model.cancelMemory)
	s.count("cancelled in the wheel", count > 0 && chosen.message.due < s.now+500)
	s.count("cancelled beyond the wheel", count > 0 && chosen.message.due > s.now+2000)
}

func (s *simulation) cancelByKey() {
	name, key := pick(s, topicNames...), s.key()
	topic := s.model.topics[name]
	if topic == nil {
		return
	}
	got := s.proposeCancel(name, &statepb.TimerName{KeyToken: filter.KeyToken(key)})
	count := s.model.cancel(topic, func(message *modelMessage) bool { return slices.Contains(message.keys, key) })
	at, remembered := topic.cancelledKeys[key]
	s.wantCancelled(got, count, count == 0 && remembered && s.model.clock-at <= s.model.cancelMemory)
	if count > 0 {
		topic.cancelledKeys[key] = s.model.clock
	}
	s.count("cancelled by key", count > 1)
}

func (s *simulation) reschedule() {
	if len(s.scheduled) == 0 {
		return
	}
	chosen, due := pick(s, s.scheduled...), s.now+pick[int64](s, -100, 1, 600, 3000, 20_000)
	s.model.advance(s.now)
	_, err := s.try(&statepb.Command{Kind: &statepb.Command_Reschedule{Reschedule: &statepb.Reschedule{Name: chosen.name, DueMs: due}}})
	pending := s.model.topics[chosen.topicName] == chosen.topic && slices.Contains(chosen.topic.timers, chosen.message)
	if (err == nil) != pending {
		s.t.Fatalf("moving %s gave %v; pending is %v", chosen.message.id, err, pending)
	}
	if pending {
		chosen.message.due = due
	}
	s.count("moved", pending)
	s.count("move refused", !pending)
}

func (s *simulation) rescheduleByKey() {
	name, key, due := pick(s, topicNames...), s.key(), s.now+pick[int64](s, -100, 1, 600, 3000, 20_000)
	topic := s.model.topics[name]
	if topic == nil {
		return
	}
	var count uint32
	for _, message := range topic.timers {
		if slices.Contains(message.keys, key) {
			message.due, count = due, count+1
		}
	}
	if got := s.propose(rescheduleKey(name, key, 0, due)); got.Count != count || got.Next != 0 {
		s.t.Fatalf("moving the key %s gave %v, want %d timers", key, got, count)
	}
	s.count("moved by key", count > 1)
}

func (s *simulation) configure() {
	name := pick(s, topicNames...)
	topic := s.model.topics[name]
	if topic == nil {
		return
	}
	topic.retention, topic.keepUnacked, topic.paused = pick[int64](s, 300, 2000, 8000), s.random.IntN(3) == 0, s.random.IntN(5) == 0
	s.propose(&statepb.Command{Kind: &statepb.Command_UpdateTopic{UpdateTopic: &apipb.TopicRequest{
		Name: name, Config: &apipb.TopicConfig{RetentionMs: &topic.retention, KeepUnacked: &topic.keepUnacked},
	}}})
	s.propose(&statepb.Command{Kind: &statepb.Command_Pause{Pause: &apipb.PauseRequest{Topic: name, Paused: topic.paused}}})
}

// compactOnce leaves a rewrite that no checkpoint names yet.
func (s *simulation) compactOnce() {
	_, _, err := s.Compact()
	s.must(errors.Join(err, s.Retain()))
}

func (s *simulation) compactOne() {
	pick(s, s.compactAll, s.follower.compactAll, s.compactOnce)()
	s.count("compacted", testutil.ToFloat64(s.set.Compactions) > 0)
}

func (s *simulation) compareTimers(name string, topic *modelTopic) {
	s.compareTimerCounts(name, topic)
	topic.sortTimers()
	key := pick(s, "", s.key())
	var got, want []string
	for _, message := range topic.timers {
		if key == "" || slices.Contains(message.keys, key) {
			want = append(want, fmt.Sprint(message.id, "@", message.due))
		}
	}
	for request := (&apipb.TimersRequest{Topic: name, Key: key, Limit: 3}); ; {
		page, next, err := s.Query().Timers(request)
		s.must(err)
		for _, pending := range page {
			listed, err := s.Query().ReadTimer(pending.Position, pending.Due)
			s.must(err)
			got = append(got, fmt.Sprint(listed.GetMessageId(), "@", listed.GetDueMs()))
		}
		if request.Page = next; next == "" {
			break
		}
	}
	if key != "" { // That list is in the order of sending.
		slices.Sort(got)
		slices.Sort(want)
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("topic %s lists %v for the key %q, want %v", name, got, key, want)
	}
}
