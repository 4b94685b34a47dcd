package server_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// every makes a schedule whose body is its name.
func every(interval time.Duration, name, topic string) *apipb.ScheduleRequest {
	return &apipb.ScheduleRequest{Name: name, Config: &apipb.ScheduleConfig{Topic: &topic, EveryMs: new(interval.Milliseconds()), Body: []byte(name)}}
}

func createSchedule(t *testing.T, c *nodetest.Cluster, request *apipb.ScheduleRequest) *apipb.Schedule {
	t.Helper()
	created, err := c.Nodes[len(c.Nodes)-1].Admin().CreateSchedule(c.Context(), request)
	must(t, err)
	return created
}

func describeSchedule(t *testing.T, c *nodetest.Cluster, name string) *apipb.Schedule {
	t.Helper()
	described, err := c.Leader().Admin().DescribeSchedule(c.Context(), &apipb.ScheduleName{Name: name})
	must(t, err)
	return described
}

// The leader is lost while ticks are being proposed, so each may or may not have been committed.
func TestLongEachTickFiresOnceAcrossFailovers(t *testing.T) {
	t.Parallel()
	const schedules, rounds = 300, 4
	c, firstTicks := nodetest.Start(t, 3), map[string]int64{}
	for i := range schedules {
		created := createSchedule(t, c, every(time.Hour, fmt.Sprint("s", i), "t"))
		firstTicks[created.Name] = created.NextMs[0]
	}
	for round := range rounds {
		leader := c.Leader()
		if round%2 == 0 {
			c.Advance(time.Hour)
			for ctx, applied := c.Context(), leader.Running.Cluster().FSM(); ctx.Err() == nil; time.Sleep(100 * time.Microsecond) {
				if topic, _ := applied.Query().Topic("t"); topic.GetNextOffset() > uint64(round*schedules) {
					break
				}
			}
			leader.Crash()
		} else { // It goes on proposing, to nobody.
			leader.Isolate()
			c.Advance(time.Hour)
		}
		for _, tick := range c.Leader().Take("t", "g", schedules, 12*time.Hour) {
			name, due := string(tick.Message.Body), tick.Message.GetDueMs()
			if want := firstTicks[name] + int64(round)*time.Hour.Milliseconds(); due != want || tick.VisibleMs < due {
				t.Fatalf("in round %d, %s is due at %d and visible at %d; want %d", round, name, due, tick.VisibleMs, want)
			}
		}
		if leader.Heal(); round%2 == 0 {
			leader.Start()
		}
		c.Eventually(leader.Running.Ready)
	}
	c.Verify()
	if stored, last := c.Leader().Topic("t").NextOffset, describeSchedule(t, c, "s0"); stored != schedules*rounds || last.Fired != rounds || last.Missed != 0 {
		t.Errorf("the topic has %d messages, and a schedule is %v", stored, last)
	}
}

func TestTheTicksOfAnOutageFireOnce(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	n := c.Leader()
	created := createSchedule(t, c, &apipb.ScheduleRequest{Name: "s", Config: &apipb.ScheduleConfig{
		Topic: new("t"), Cron: new(fmt.Sprintf("30 %d * * *", (c.Now().UTC().Hour()+12)%24)), Body: []byte("daily"),
	}})
	n.Crash()
	c.Advance(1000 * day)
	n.Start()
	latest := created.NextMs[0] + (999 * day).Milliseconds()
	if tick := c.Leader().Take("t", "g", 1, time.Hour)[0]; tick.Message.GetDueMs() != latest {
		t.Errorf("got %v, want it due at %d", tick, latest)
	}
	if after := describeSchedule(t, c, "s"); after.GetLastMs() != latest || after.NextMs[0] != latest+day.Milliseconds() || after.Fired != 1 || after.Missed != 999 {
		t.Errorf("the schedule is %v", after)
	}
	awaitSeries(c, n, "schedules 1", "schedule_ticks_fired_total 1", "schedule_ticks_missed_total 999", "schedules_overdue_seconds 0")
}

func TestTicksWaitWhileTheDiskIsFull(t *testing.T) {
	r := newDiskRig(t, 1)
	n, created := r.Leader(), createSchedule(t, r.Cluster, every(time.Hour, "s", "t"))
	createSchedule(t, r.Cluster, every(time.Hour, "spare", "t"))
	r.fill(overWatermark, n)
	r.expectRefusal()
	r.Advance(3 * time.Hour)
	_, creating := n.Admin().CreateSchedule(r.Context(), every(time.Hour, "new", "t"))
	_, triggering := n.Admin().TriggerSchedule(r.Context(), &apipb.TriggerRequest{Name: "s"})
	if fault.CodeOf(creating) != apipb.Code_DISK_FULL || fault.CodeOf(triggering) != apipb.Code_DISK_FULL {
		t.Errorf("creating gave %v, and triggering %v", creating, triggering)
	}
	_, err := n.Admin().PauseSchedule(r.Context(), &apipb.PauseScheduleRequest{Name: "spare", Paused: true})
	must(t, err)
	if waiting, overdue := describeSchedule(t, r.Cluster, "s"), n.Metric("ferry_schedules_overdue_seconds"); waiting.Overdue != 3 || overdue < 7200 {
		t.Errorf("the schedule is %v, and %v s overdue", waiting, overdue)
	}
	r.fill(0, n)
	if tick := n.Take("t", "g", 1, time.Hour)[0]; tick.Message.GetDueMs() != created.NextMs[2] || n.Topic("t").NextOffset != 1 {
		t.Errorf("got %v, want only the tick of %d", tick, created.NextMs[2])
	}
}

func TestARestoreHoldsSchedulesAndRepeatsATicksID(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	createSchedule(t, c, every(time.Hour, "s", "t"))
	data := backUp(t, c.Leader())
	c.Advance(time.Hour)
	original := c.Leader().Take("t", "g", 1, time.Hour)[0].Message
	for _, hold := range []bool{true, false} {
		restored, report := restore(t, bytes.NewReader(data), c.Now(), hold)
		if report.Schedules != 1 || fmt.Sprint(report.TimerTopics) != "[t]" {
			t.Errorf("the restore reports %+v", report)
		}
		if n := restored.Leader(); hold {
			if held := describeSchedule(t, restored, "s"); !held.TopicPaused || held.Overdue != 1 || !n.Topic("t").TimersHeld {
				t.Errorf("the schedule is %v", held)
			}
			_, err := n.Admin().PauseTimers(restored.Context(), &apipb.PauseRequest{Topic: "t"})
			must(t, err)
		}
		if again := restored.Leader().Take("t", "g", 1, time.Hour)[0].Message; again.Id != original.Id || again.GetDueMs() != original.GetDueMs() {
			t.Errorf("the tick was %v, and is now %v", original, again)
		}
	}
}

func TestSchedulesNeedFeatureLevel3(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1, func(_ string, tuning *cluster.Tuning) { tuning.FeatureLevel = 2 })
	admin := c.Leader().Admin()
	if _, err := admin.CreateSchedule(c.Context(), every(time.Hour, "s", "t")); fault.CodeOf(err) != apipb.Code_FAILED_PRECONDITION || !strings.Contains(err.Error(), "level 3") {
		t.Errorf("creating gave %v", err)
	}
	if list, err := admin.ListSchedules(c.Context(), &apipb.SchedulesRequest{}); err != nil || len(list.Schedules) > 0 {
		t.Errorf("listing gave %v, %v", list, err)
	}
}

func TestConcurrentUpdatesOfAScheduleAreAllKept(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	admin := c.Leader().Admin()
	createSchedule(t, c, every(time.Second, "s", "t"))
	for round := range 10 {
		text, interval := fmt.Sprint("v", round), int64(1000+round)
		var updates sync.WaitGroup
		for _, change := range []*apipb.ScheduleConfig{{Tag: &text}, {Body: []byte(text)}, {MessageGroup: &text}, {Topic: &text}, {EveryMs: &interval}} {
			updates.Go(func() {
				if _, err := admin.UpdateSchedule(c.Context(), &apipb.ScheduleRequest{Name: "s", Config: change}); err != nil {
					t.Error(err)
				}
			})
		}
		updates.Wait()
		got := describeSchedule(t, c, "s").Config
		if [4]string{got.GetTag(), string(got.Body), got.GetMessageGroup(), got.GetTopic()} != [4]string{text, text, text, text} || got.GetEveryMs() != interval {
			t.Fatalf("round %d left %v", round, got)
		}
	}
}

// Another leader may have had a newer zone database.
func TestAScheduleWhoseZoneTheLeaderLacksIsPausedAndCanBeMended(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	n := c.Leader()
	createSchedule(t, c, every(time.Hour, "s", "t"))
	stored, err := n.Running.Cluster().FSM().Query().Schedule("s")
	must(t, err)
	_, err = n.Running.Cluster().Propose(c.Context(), &statepb.Command{Kind: &statepb.Command_PutSchedule{PutSchedule: &statepb.PutSchedule{
		Schedule: &statepb.ScheduleRevision{Name: "s", Revision: stored.Revision},
		Timing:   &statepb.Timing{Cron: "@daily", Zone: "Europe/Atlantis"}, ExpectedMs: stored.NextMs, NextMs: c.Now().UnixMilli(),
	}}})
	must(t, err)
	c.Eventually(func() error {
		if !describeSchedule(t, c, "s").Paused || len(c.Logged("Europe/Atlantis")) != 1 {
			return errors.New("the schedule is not paused, with one line in the log")
		}
		return nil
	})
	_, err = n.Admin().UpdateSchedule(c.Context(), &apipb.ScheduleRequest{Name: "s", Config: &apipb.ScheduleConfig{Zone: new("UTC")}, Paused: new(false)})
	must(t, err)
	n.Take("t", "g", 1, time.Hour)
}

func TestASchedulesTopicDecidesWhoMayUseIt(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 2)
	conn := connect(t, c.Follower().Address, c.TLS())
	user := func(name string, grants ...*apipb.Grant) visitor {
		return signed(conn, name, c.AddUser(name, grants...))
	}
	ownsMine := grant(apipb.Right_RIGHT_ADMIN, "mine", "")
	stranger, idle := user("stranger", ownsMine), user("idle")
	reader := user("reader", ownsMine, grant(apipb.Right_RIGHT_CONSUME, "payroll", "*"))
	sender := user("sender", ownsMine, grant(apipb.Right_RIGHT_SEND, "payroll", ""))
	user("root", grant(apipb.Right_RIGHT_ADMIN, "*", ""))
	secret := every(time.Hour, "a-secret", "payroll")
	secret.Config.Properties = &apipb.ScheduleConfig_Properties{Properties: map[string]string{"k": "v"}}
	createSchedule(t, c, secret)
	createSchedule(t, c, every(time.Hour, "own", "mine"))

	// Each call claims to be root's, which the node must overwrite.
	update := func(v visitor, name string, change *apipb.ScheduleConfig) error {
		_, err := v.admin().UpdateSchedule(v.context(c.Context()), &apipb.ScheduleRequest{Name: name, Config: change, User: "root"})
		return err
	}
	changes := func(v visitor) []error {
		ctx := v.context(c.Context())
		_, pausing := v.admin().PauseSchedule(ctx, &apipb.PauseScheduleRequest{Name: "a-secret", Paused: true, User: "root"})
		_, triggering := v.admin().TriggerSchedule(ctx, &apipb.TriggerRequest{Name: "a-secret", User: "root"})
		return []error{pausing, triggering, update(v, "a-secret", &apipb.ScheduleConfig{Tag: new("x")})}
	}
	describe := func(v visitor) (*apipb.Schedule, error) {
		return v.admin().DescribeSchedule(v.context(c.Context()), &apipb.ScheduleName{Name: "a-secret", User: "root"})
	}
	list := func(v visitor) (seen []string) {
		listed, err := v.admin().ListSchedules(v.context(c.Context()), &apipb.SchedulesRequest{Bodies: true, User: "root"})
		must(t, err)
		for _, schedule := range listed.Schedules {
			seen = append(seen, schedule.Name+":"+string(schedule.Config.Body))
		}
		return seen
	}
	forbid := func(errs ...error) {
		t.Helper()
		for i, err := range errs {
			if status.Code(err) != codes.PermissionDenied {
				t.Errorf("call %d gave %v", i, err)
			}
		}
	}
	for _, v := range []visitor{stranger, reader} {
		_, deleting := v.admin().DeleteSchedule(v.context(c.Context()), &apipb.ScheduleName{Name: "a-secret", User: "root"})
		forbid(append(changes(v), deleting, update(v, "own", &apipb.ScheduleConfig{Topic: new("payroll")}), update(v, "a-secret", &apipb.ScheduleConfig{Topic: new("mine")}))...)
	}
	for _, v := range []visitor{stranger, idle} {
		if _, err := describe(v); status.Code(err) != codes.PermissionDenied || strings.Contains(err.Error(), "payroll") {
			t.Errorf("describing with no grant on the topic gave %v", err)
		}
	}
	if got := fmt.Sprint(list(idle), list(stranger), list(sender), list(reader)); got != "[] [own:own] [a-secret: own:own] [a-secret:a-secret own:own]" {
		t.Errorf("the lists are %s", got)
	}
	if hidden, err := describe(sender); err != nil || !hidden.PartlyHidden || hidden.Config.Body != nil || hidden.Config.Properties != nil {
		t.Errorf("a sender sees %v, %v", hidden, err)
	}
	for _, err := range changes(sender) {
		must(t, err)
	}
	forbid(update(sender, "a-secret", &apipb.ScheduleConfig{Topic: new("mine")}), update(sender, "a-secret", &apipb.ScheduleConfig{Topic: new("mine"), Body: []byte("new")}))
	must(t, update(sender, "a-secret", &apipb.ScheduleConfig{Topic: new("mine"), Body: []byte("new"), Properties: &apipb.ScheduleConfig_Properties{}}))
}
