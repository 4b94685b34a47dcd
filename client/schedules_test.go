package client_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/ferrymq/ferry/client"
)

func TestAScheduleFromCreateToDelete(t *testing.T) {
	cluster, c := start(t, 1)
	ctx, admin, got := t.Context(), c.Admin(), make(inbox, 10)
	describe := func() client.Schedule {
		t.Helper()
		schedule, err := admin.Schedule(ctx, "s")
		must(t, err)
		return schedule
	}
	config := client.ScheduleConfig{Topic: "t", Every: time.Hour, Message: client.Message{
		Body: []byte("run"), Tag: "job", Keys: []string{"k"}, Properties: map[string]string{"a": "1", "b": "2"}, Priority: new(3),
	}}
	must(t, admin.CreateSchedule(ctx, "s", config))
	wantKind(t, admin.CreateSchedule(ctx, "s", config), client.ErrExists)
	created := describe()
	if !reflect.DeepEqual(created.Config, config) || len(created.Next) != 5 || created.Next[4].Sub(created.Next[0]) != 4*time.Hour {
		t.Fatalf("it is described as %+v", created)
	}

	must(t, admin.PauseSchedule(ctx, "s"))
	cluster.Advance(3*time.Hour + 30*time.Minute)
	must(t, admin.UpdateSchedule(ctx, "s", config))
	if paused := describe(); !paused.Paused || paused.Overdue != 3 || !paused.Next[0].Equal(created.Next[3]) {
		t.Fatalf("after a pause and an update that changes nothing, it is %+v", paused)
	}
	consume(t, c, client.Subscription{}, got.handle)
	must(t, admin.ResumeSchedule(ctx, "s"))
	tick := receive(t, cluster, got).Message
	if config.Message.ID, config.Message.Due = tick.ID, created.Next[2]; !reflect.DeepEqual(tick, config.Message) {
		t.Errorf("the tick is %+v, want %+v", tick, config.Message)
	}
	wantKind(t, admin.UpdateSchedule(ctx, "s", config), client.ErrInvalid)

	config = client.ScheduleConfig{Topic: "t", Cron: "0 0 29 2 *", Zone: "Asia/Tokyo", Message: text("leap")}
	must(t, admin.UpdateSchedule(ctx, "s", config))
	sent, err := admin.TriggerSchedule(ctx, "s")
	if must(t, err); receive(t, cluster, got).ID != sent.ID {
		t.Error("the triggered message did not come next")
	}
	var listed []client.Schedule
	for schedule, err := range admin.Schedules(ctx, "t") {
		must(t, err)
		listed = append(listed, schedule)
	}
	if len(listed) != 1 || !reflect.DeepEqual(listed[0].Config, config) || [3]int64{listed[0].Fired, listed[0].Missed, listed[0].Triggered} != [3]int64{1, 2, 1} {
		t.Errorf("the list is %+v", listed)
	}
	config.Message.Body = nil
	wantKind(t, admin.UpdateSchedule(ctx, "s", config), client.ErrInvalid)
	must(t, admin.DeleteSchedule(ctx, "s"))
	wantKind(t, admin.PauseSchedule(ctx, "s"), client.ErrNotFound)
}
