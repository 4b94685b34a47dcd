package ferrytest_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/ferrytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func send(t *testing.T, c *client.Client, topic string, message client.Message) {
	t.Helper()
	_, err := c.Send(t.Context(), topic, message)
	must(t, err)
}

// consume passes each delivery to the test, and then runs the handler.
func consume(t *testing.T, c *client.Client, topic string, handle func(*client.Delivery) error) (next func() client.Delivery) {
	deliveries, ended := make(chan client.Delivery, 100), make(chan error)
	go func() {
		ended <- c.Consume(t.Context(), client.Subscription{Topic: topic, Group: "g"}, func(_ context.Context, d *client.Delivery) error {
			deliveries <- *d
			return handle(d)
		})
	}()
	t.Cleanup(func() {
		if err := <-ended; err != nil || len(deliveries) > 0 {
			t.Errorf("the consumer ended with %v, and %d deliveries that the test did not expect", err, len(deliveries))
		}
	})
	return func() client.Delivery {
		t.Helper()
		select {
		case d := <-deliveries:
			return d
		case <-time.After(time.Minute):
			t.Fatal("no delivery")
			return client.Delivery{}
		}
	}
}

func wantPending(t *testing.T, c *client.Client, topic string, want int64) {
	t.Helper()
	described, err := c.Admin().Topic(t.Context(), topic)
	if must(t, err); described.PendingTimers != want {
		t.Fatalf("%d timers are pending, want %d", described.PendingTimers, want)
	}
}

func TestAdvanceFiresWhatIsDueAndNothingElse(t *testing.T) {
	t.Parallel()
	broker, other := ferrytest.Start(t), ferrytest.Start(t)
	c := broker.Client()
	burst := make([]client.Message, 3000)
	for i := range burst {
		burst[i] = client.Message{Body: []byte("soon"), Delay: 30 * time.Minute}
	}
	_, err := c.SendBatch(t.Context(), "deadlines", burst)
	must(t, err)
	send(t, c, "deadlines", client.Message{Body: []byte("later"), Due: broker.Now().AddDate(1, 0, 0)})

	broker.Advance(20 * time.Minute)
	wantPending(t, c, "deadlines", 3001)
	broker.Advance(10 * time.Minute)
	wantPending(t, c, "deadlines", 1)
	if ahead := time.Until(other.Now()); ahead > time.Minute {
		t.Errorf("another broker's clock is %s ahead", ahead)
	}

	broker.Restart()
	wantPending(t, c, "deadlines", 1)
	broker.Advance(366 * 24 * time.Hour)
	wantPending(t, c, "deadlines", 0)
}

func TestAdvanceLeavesAPausedTopic(t *testing.T) {
	t.Parallel()
	broker := ferrytest.Start(t)
	c := broker.Client()
	send(t, c, "deadlines", client.Message{Body: []byte("x"), Delay: time.Hour})
	must(t, c.Admin().PauseTimers(t.Context(), "deadlines"))
	broker.Advance(2 * time.Hour)
	wantPending(t, c, "deadlines", 1)
	must(t, c.Admin().ResumeTimers(t.Context(), "deadlines"))
	broker.Advance(0)
	wantPending(t, c, "deadlines", 0)
}

func TestAdvanceEndsTheBackoffOfAHandlerThatIsStillFailing(t *testing.T) {
	t.Parallel()
	broker := ferrytest.Start(t)
	c := broker.Client()
	must(t, c.Admin().CreateGroup(t.Context(), "g", client.GroupConfig{Backoff: []time.Duration{time.Hour}}))
	next := consume(t, c, "jobs", func(d *client.Delivery) error {
		time.Sleep(100 * time.Millisecond) // The test calls Advance meanwhile.
		if d.Attempt < 3 {
			return errors.New("not yet")
		}
		return nil
	})
	send(t, c, "jobs", client.Message{Body: []byte("job")})
	for attempt := 1; attempt <= 3; attempt++ {
		if got := next().Attempt; got != attempt {
			t.Fatalf("attempt %d came as %d", attempt, got)
		}
		broker.Advance(time.Hour)
	}
	group, err := c.Admin().Group(t.Context(), "g")
	if must(t, err); group.Backlog != 0 {
		t.Errorf("the backlog is %d", group.Backlog)
	}
}

func TestURLIsTheHTTPPort(t *testing.T) {
	t.Parallel()
	broker := ferrytest.Start(t)
	request, err := http.NewRequest(http.MethodGet, broker.URL()+"/readyz", nil)
	must(t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	if must(t, response.Body.Close()); response.StatusCode != http.StatusOK {
		t.Errorf("a broker that has started answers %s", response.Status)
	}
}

func TestAdvanceFiresEachTickOnTheWay(t *testing.T) {
	t.Parallel()
	broker := ferrytest.Start(t)
	c := broker.Client()
	config := client.ScheduleConfig{Topic: "jobs", Every: time.Hour, Message: client.Message{Body: []byte("report")}}
	must(t, c.Admin().CreateSchedule(t.Context(), "hourly", config))
	next := consume(t, c, "jobs", func(*client.Delivery) error { return nil })

	broker.Advance(24*time.Hour + 30*time.Minute)
	schedule, err := c.Admin().Schedule(t.Context(), "hourly")
	if must(t, err); schedule.Fired != 24 || schedule.Missed != 0 {
		t.Fatalf("%d ticks fired, and %d were missed", schedule.Fired, schedule.Missed)
	}
	for range 24 {
		if d := next(); d.Attempt != 1 {
			t.Errorf("the tick of %s came as attempt %d", d.Due, d.Attempt)
		}
	}
}

func TestAdvanceEndsNoLeaseThatIsOnItsWayToTheLog(t *testing.T) {
	t.Parallel()
	broker, stamped := ferrytest.Start(t), make(chan struct{})
	broker.StallEntries(stamped)
	c := broker.Client()
	send(t, c, "jobs", client.Message{Body: []byte("report")})
	must(t, c.Admin().CreateGroup(t.Context(), "g", client.GroupConfig{}, "jobs"))
	next := consume(t, c, "jobs", func(*client.Delivery) error {
		time.Sleep(200 * time.Millisecond) // A quick ack would still count after the lease had ended.
		return nil
	})
	select {
	case <-stamped:
	case <-time.After(time.Minute):
		t.Fatal("no entry has stalled")
	}
	broker.Advance(time.Hour)
	next()
	broker.Advance(0) // It waits for the ack. A second delivery then fails the test as it ends.
}

func TestLongAdvanceGoesStraightOnAfterAThousandTicks(t *testing.T) {
	t.Parallel()
	broker := ferrytest.Start(t)
	admin := broker.Client().Admin()
	config := client.ScheduleConfig{Topic: "jobs", Every: time.Hour, Message: client.Message{Body: []byte("report")}}
	must(t, admin.CreateSchedule(t.Context(), "hourly", config))
	broker.Advance(5000*time.Hour + time.Minute)
	schedule, err := admin.Schedule(t.Context(), "hourly")
	if must(t, err); schedule.Fired != 1001 || schedule.Missed != 3999 {
		t.Errorf("%d ticks fired, and %d were missed", schedule.Fired, schedule.Missed)
	}
}
