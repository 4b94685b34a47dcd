package fsm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// addSchedules gives a topic schedules that tick every second, in one entry.
func (r *rig) addSchedules(topic string, count, bodyBytes int) {
	message, err := (&apipb.Message{Body: make([]byte, bodyBytes)}).MarshalVT()
	r.must(err)
	commands := make([]*statepb.Command, count)
	for i := range commands {
		put := &statepb.PutSchedule{
			Schedule: &statepb.ScheduleRevision{Name: fmt.Sprint(topic, "-", i)}, Create: true, Topic: topic,
			Message: &statepb.Produced{Type: apipb.TopicType_TOPIC_TYPE_NORMAL, Message: message},
		}
		r.retime(put, &statepb.Timing{EveryMs: 1000})
		commands[i] = &statepb.Command{Kind: &statepb.Command_PutSchedule{PutSchedule: put}}
	}
	batch, _ := r.pack(commands...)
	r.must(r.commit(batch))
}

func TestABurstOfTicksIsBoundedAndHoldsUpNoOtherTopic(t *testing.T) {
	t.Parallel()
	r := newRig(t, 16<<20)
	r.do(upgrade())
	r.addSchedules("many", 1000, 10)
	r.addSchedules("large", 20, limits.ScheduleBodyBytes)
	r.now += 500
	r.addSchedules("quiet", 1, 10)
	r.now += 1000
	first, written := r.planTicks(), r.state.UnsavedBytes
	if count := r.do(first).Count; count > 256 || r.state.UnsavedBytes-written > 2<<20 || !strings.Contains(first.String(), "quiet-0") {
		t.Errorf("the first command fired %d ticks of %d bytes: %v", count, r.state.UnsavedBytes-written, first)
	}
	r.tickDue()
	for name, want := range map[string]uint64{"many": 1000, "large": 20, "quiet": 1} {
		if topic, err := r.Query().Topic(name); err != nil || topic.NextOffset != want || topic.Schedules != want {
			t.Errorf("got %v, %v; want %d messages and schedules", topic, err, want)
		}
	}
	page, more, err := r.Query().Schedules(t.Context(), &apipb.SchedulesRequest{}, func(string) bool { return true })
	if len(page) != limits.ReplyBytes/limits.ScheduleBodyBytes-1 || !more || err != nil {
		t.Errorf("a page of large schedules has %d, and more is %v: %v", len(page), more, err)
	}
	page, more, err = r.Query().Schedules(t.Context(), &apipb.SchedulesRequest{}, func(topic string) bool { return topic == "quiet" })
	if len(page) != 1 || more || err != nil {
		t.Errorf("a page behind many hidden schedules has %d, and more is %v: %v", len(page), more, err)
	}
}

func TestADeletedTopicsSchedulesAreSweptInSteps(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1<<20)
	r.do(upgrade())
	r.addSchedules("t", state.CleanupRows+10, 10)
	r.do(&statepb.Command{Kind: &statepb.Command_DeleteTopic{DeleteTopic: &apipb.Name{Name: "t"}}})
	r.now += 1000
	for _, left := range []bool{true, false} {
		if r.planTicks() != nil || r.gauges().Schedules != 0 {
			t.Fatal("a deleted topic still has schedules")
		}
		cleanup, err := r.Plan().DueCleanup(r.now, nil)
		if r.must(err); cleanup == nil {
			t.Fatal("no cleanup is due")
		}
		r.do(&statepb.Command{Kind: &statepb.Command_Cleanup{Cleanup: cleanup}})
		if tables := r.tables(); strings.ContainsAny(tables, "hHdwv") != left {
			t.Fatalf("the tables are %s", tables)
		}
	}
}
