package fsm

import (
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/recurrence"
)

// scheduledMessage has its label as its first key. The rig calls a tick of it "label@due".
func scheduledMessage(label string, message *apipb.Message) *statepb.Produced {
	message.Id, message.Keys = label, []string{label}
	return produced(message)
}

func isTick(message *apipb.Message) bool { return strings.HasPrefix(message.Id, "7C") }

func tickName(label string, due int64) string { return fmt.Sprint(label, "@", since(due)) }

// revisionOf names a schedule as a leader would now.
func (r *rig) revisionOf(name string) *statepb.ScheduleRevision {
	stored, err := r.Query().Schedule(name)
	if r.must(err); stored == nil {
		return &statepb.ScheduleRevision{Name: name}
	}
	return &statepb.ScheduleRevision{Name: name, Revision: stored.Revision}
}

// retime completes a put that sets a timing from now on.
func (r *rig) retime(put *statepb.PutSchedule, timing *statepb.Timing) {
	stored, err := r.Query().Schedule(put.Schedule.Name)
	r.must(err)
	var old *statepb.Schedule
	if stored != nil && !put.Create {
		old = stored.Schedule
	}
	r.must(recurrence.Retime(put, timing, old, r.now))
}

// planTicks returns the leader's next fire command, or nil.
func (r *rig) planTicks() *statepb.Command {
	due, _, err := r.Plan().DueSchedules(r.now)
	if r.must(err); len(due) == 0 {
		return nil
	}
	fire := &statepb.FireSchedules{}
	for _, schedule := range due {
		tick, err := recurrence.Tick(schedule, r.now)
		r.must(err)
		fire.Ticks = append(fire.Ticks, tick)
	}
	return &statepb.Command{Term: r.term, Kind: &statepb.Command_FireSchedules{FireSchedules: fire}}
}

// tickDue does the leader's work until no schedule is due, and counts the messages.
func (r *rig) tickDue() (fired uint32) {
	r.t.Helper()
	for command := r.planTicks(); command != nil; command = r.planTicks() {
		count := r.do(command).Count
		if fired += count; count == 0 {
			r.t.Fatalf("the planned %v fired nothing", command)
		}
	}
	return fired
}

func (s *script) schedules(a args) (lines []string, err error) {
	named, command := s.revisionOf(a.text("name")), &statepb.Command{}
	if a.HasArg("stale") {
		named.Revision--
	}
	switch a.Cmd {
	case "create-schedule", "update-schedule":
		put := &statepb.PutSchedule{
			Schedule: named, Create: a.Cmd == "create-schedule", Topic: a.text("topic"), Claim: uint64(a.number("claim", 0)),
			Paused: ifGiven(a, "paused", func() bool { return a.text("paused") != "false" }),
		}
		if a.HasArg("every") {
			s.retime(put, &statepb.Timing{EveryMs: a.millis("every")})
		} else if a.Input != "" {
			s.retime(put, &statepb.Timing{Cron: a.Input})
		}
		if a.HasArg("label") {
			put.Message = scheduledMessage(a.text("label"), &apipb.Message{
				Tag: a.text("tag"), MessageGroup: a.text("order"), LiteTopic: a.text("lite"),
				Priority: ifGiven(a, "priority", func() int32 { return int32(a.number("priority", 0)) }),
			})
		}
		command.Kind = &statepb.Command_PutSchedule{PutSchedule: put}
	case "delete-schedule":
		command.Kind = &statepb.Command_DeleteSchedule{DeleteSchedule: named}
	case "trigger":
		command.Kind = &statepb.Command_TriggerSchedule{TriggerSchedule: &statepb.TriggerSchedule{Schedule: named, MessageId: "7C" + a.text("id")}}
	case "plan-ticks":
		s.planned = s.planTicks()
		return []string{fmt.Sprint("planned ", len(s.planned.GetFireSchedules().GetTicks()))}, nil
	case "fire-planned":
		result, err := s.propose(a, s.planned)
		return []string{fmt.Sprint("ticked ", result.GetCount())}, err
	default:
		return s.listSchedules(a)
	}
	result, err := s.propose(a, command)
	if result.GetUnfinished() {
		return []string{"read it again"}, err
	}
	for _, stored := range result.GetStored() {
		lines = append(lines, fmt.Sprintf("offset=%d duplicate=%v", stored.GetOffset(), stored.Duplicate))
	}
	return lines, err
}

func (s *script) listSchedules(a args) (lines []string, err error) {
	request := &apipb.SchedulesRequest{Topic: a.text("topic"), Prefix: a.text("prefix"), Page: a.text("after"), Limit: a.number("limit", 0)}
	page, more, err := s.Query().Schedules(a.t.Context(), request, func(string) bool { return true })
	for _, found := range page {
		lines = append(lines, fmt.Sprintf("%s topic=%s next=%s paused=%v fired=%d missed=%d triggered=%d",
			found.Name, found.Topic, since(found.NextMs), found.Paused, found.Fired, found.Missed, found.Triggered))
	}
	return append(lines, fmt.Sprintf("more=%v total=%d", more, s.gauges().Schedules)), err
}
