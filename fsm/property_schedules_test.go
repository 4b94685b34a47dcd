package fsm

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/fsm/schedule"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// The simulation's recurring schedules, and their model.

type modelSchedule struct {
	name, topic, label, tag, order string
	paused                         bool
	fired, missed                  uint64
	last                           int64
	// ticks is replaced with the timing.
	ticks *modelTicks
}

// modelTicks steps through an interval's ticks one by one. Next may be left from an earlier timing.
type modelTicks struct{ every, since, next int64 }

func (t *modelTicks) after(tick int64) int64 {
	if tick <= t.since {
		return t.since + t.every
	}
	return tick + t.every
}

func (t *modelTicks) latestBy(now int64) (latest int64, missed uint64) {
	for latest = t.next; t.after(latest) <= now; missed++ {
		latest = t.after(latest)
	}
	return latest, missed
}

// modelTick is a schedule as a leader saw it.
type modelTick struct {
	name      string
	ticks     *modelTicks
	next, now int64
}

func (m *model) runs(s *modelSchedule) bool { return !s.paused && !m.topics[s.topic].paused }

func (m *model) planTicks(now int64) (plan []modelTick) {
	for _, s := range m.schedules {
		if m.runs(s) && s.ticks.next <= now {
			plan = append(plan, modelTick{s.name, s.ticks, s.ticks.next, now})
		}
	}
	slices.SortFunc(plan, func(a, b modelTick) int { return cmp.Or(cmp.Compare(a.next, b.next), cmp.Compare(a.name, b.name)) })
	return plan
}

func (m *model) fireTicks(plan []modelTick) (fired uint32) {
	for _, tick := range plan {
		s := m.schedules[tick.name]
		if s == nil || s.ticks != tick.ticks || s.ticks.next != tick.next || !m.runs(s) {
			continue
		}
		if due, missed := s.ticks.latestBy(tick.now); due <= m.stamp {
			m.showScheduled(s, due)
			s.ticks.next, s.fired, s.missed = s.ticks.after(due), s.fired+1, s.missed+missed
			s.last, fired = due, fired+1
		}
	}
	return fired
}

func (m *model) showScheduled(s *modelSchedule, due int64) {
	m.show(m.topics[s.topic], &modelMessage{id: tickName(s.label, due), tag: s.tag, order: s.order})
}

func (m *model) deleteSchedulesOf(topic string) bool {
	before := len(m.schedules)
	maps.DeleteFunc(m.schedules, func(_ string, s *modelSchedule) bool { return s.topic == topic })
	return len(m.schedules) < before
}

func (s *simulation) scheduleName() string { return pick(s, "a", "ab", "b", "c") }

// putSchedule creates a schedule, or changes some of its parts.
func (s *simulation) putSchedule() {
	name := s.scheduleName()
	model := s.model.schedules[name]
	put := &statepb.PutSchedule{Schedule: s.revisionOf(name), Create: model == nil}
	if put.Create {
		model = &modelSchedule{name: name}
		s.model.schedules[name] = model
	}
	changes := func() bool { return put.Create || s.random.IntN(4) == 0 }
	if changes() {
		// A command that was planned for two topics has no set order in one.
		model.topic, s.planned = pick(s, topicNames...), nil
		put.Topic = model.topic
		s.model.topic(model.topic)
	}
	if changes() {
		s.sends++
		model.label, model.tag, model.order = fmt.Sprint(name, s.sends), pick(s, "", "red"), pick(s, "", "x")
		put.Message = scheduledMessage(model.label, &apipb.Message{Tag: model.tag, MessageGroup: model.order})
	}
	if changes() {
		ticks := &modelTicks{every: pick[int64](s, 1000, 1300, 4000), since: max(s.now, model.last)}
		s.retime(put, &statepb.Timing{EveryMs: ticks.every})
		if ticks.next = ticks.since + ticks.every; !put.Create && model.ticks.next <= s.now {
			latest, missed := model.ticks.latestBy(s.now)
			ticks.next, model.missed = latest, model.missed+missed
			s.count("retimed when overdue", true)
		}
		model.ticks = ticks
	}
	model.paused = s.random.IntN(4) == 0
	put.Paused = &model.paused
	s.propose(&statepb.Command{Kind: &statepb.Command_PutSchedule{PutSchedule: put}})
}

func (s *simulation) deleteSchedule() {
	name := s.scheduleName()
	s.model.advance(s.now)
	_, err := s.try(&statepb.Command{Kind: &statepb.Command_DeleteSchedule{DeleteSchedule: s.revisionOf(name)}})
	if (err == nil) != (s.model.schedules[name] != nil) {
		s.t.Fatalf("deleting schedule %s gave %v", name, err)
	}
	delete(s.model.schedules, name)
}

func (s *simulation) trigger() {
	if model := s.model.schedules[s.scheduleName()]; model != nil {
		s.sends++
		trigger := &statepb.TriggerSchedule{Schedule: s.revisionOf(model.name), MessageId: fmt.Sprint("7C", s.sends)}
		for range 2 {
			s.propose(&statepb.Command{Kind: &statepb.Command_TriggerSchedule{TriggerSchedule: trigger}})
		}
		s.model.showScheduled(model, s.now)
		s.count("triggered", true)
	}
}

// plannedTicks is a fire command that may reach the log late, and more than once.
type plannedTicks struct {
	command *statepb.Command
	model   []modelTick
}

func (s *simulation) fireLate() {
	if s.planned == nil || s.random.IntN(3) == 0 {
		if command := s.planTicks(); command != nil {
			s.planned = &plannedTicks{command, s.model.planTicks(s.now)}
		}
		return
	}
	s.planned.command.Term = s.term // The term alone would stop most of them.
	got, want := s.propose(s.planned.command).Count, s.model.fireTicks(s.planned.model)
	if got != want {
		s.t.Fatalf("%v fired %d ticks, want %d", s.planned.command, got, want)
	}
	s.count("ticked late", got > 0)
	s.count("tick repeated", got == 0)
}

func (s *simulation) driveSchedules() {
	got, want := s.tickDue(), s.model.fireTicks(s.model.planTicks(s.now))
	if got != want {
		s.t.Fatalf("%d ticks fired, want %d", got, want)
	}
	s.count("ticked", got > 0)
	if s.state.Schedules.NeedsSweep() && s.random.IntN(4) == 0 {
		s.propose(&statepb.Command{Kind: &statepb.Command_Cleanup{Cleanup: &statepb.Cleanup{}}})
		s.count("schedules swept", true)
	}
}

func (s *simulation) compareSchedules() {
	var got, want []string
	next := int64(schedule.Never)
	for _, name := range slices.Sorted(maps.Keys(s.model.schedules)) {
		m := s.model.schedules[name]
		want = append(want, fmt.Sprintln(name, m.topic, m.label, m.ticks.next, m.paused, m.fired, m.missed))
		if s.count("ticks missed", m.missed > 0); s.model.runs(m) {
			next = min(next, m.ticks.next)
		}
	}
	for request, more := (&apipb.SchedulesRequest{Limit: 2}), true; more; {
		page, goesOn, err := s.Query().Schedules(s.t.Context(), request, func(string) bool { return true })
		s.must(err)
		for _, found := range page {
			got, request.Page = append(got, fmt.Sprintln(found.Name, found.Topic, found.Message.Keys[0], found.NextMs, found.Paused, found.Fired, found.Missed)), found.Name
		}
		more = goesOn
	}
	gotNext, err := s.Query().NextTick()
	if s.must(err); !slices.Equal(got, want) || gotNext != next || s.gauges().Schedules != uint64(len(want)) {
		s.t.Fatalf("the %d schedules are %q, next due at %d; want %q, at %d", s.gauges().Schedules, got, gotNext, want, next)
	}
}
