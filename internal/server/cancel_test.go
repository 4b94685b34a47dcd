package server_test

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func cancelTimers(c *nodetest.Cluster, via apipb.AdminServer, topic string, handles ...string) ([]*apipb.Cancelled, error) {
	response, err := via.CancelTimers(c.Context(), &apipb.CancelRequest{Topic: topic, Handles: handles})
	return response.GetResults(), err
}

func TestLongCancelThatRacesTheDeadlineAndAFailoverIsTruthful(t *testing.T) {
	const count = 200
	c := nodetest.Start(t, 3)
	l, leader, via := newLedger(t, c), c.Leader(), c.Follower()
	messages := l.timers("t", count, time.Second, 10*time.Millisecond)
	// The first is certain to fire before its cancel, and the last not to.
	messages[0].DueMs, messages[count-1].DueMs = new(int64(1)), new(c.Now().Add(time.Hour).UnixMilli())
	l.due[messages[0].Id] = 1
	for _, message := range messages {
		message.Keys = []string{"key of " + message.Id}
	}
	receipts := via.Send(timerTopic, messages...)

	names, results := make([]string, count), make([]*apipb.Cancelled, count)
	var cancels sync.WaitGroup
	for i, receipt := range receipts {
		names[i] = []string{receipt.Handle, "key:" + messages[i].Keys[0]}[i%2]
		at := min(messages[i].GetDueMs(), messages[count-2].GetDueMs()) + int64(i%7*5-25)
		cancels.Go(func() {
			time.Sleep(time.UnixMilli(at).Sub(c.Now()))
			answers, err := cancelTimers(c, via.Admin(), timerTopic, names[i])
			if err != nil {
				t.Errorf("cancel %s: %v", names[i], err)
				return
			}
			results[i] = answers[0]
		})
	}
	time.Sleep(time.UnixMilli(messages[count/2].GetDueMs()).Sub(c.Now()))
	leader.Crash()
	if cancels.Wait(); t.Failed() {
		return
	}

	// OK means that it never fires, and a refusal that it fired once.
	for i, result := range results {
		if result.Fault == nil && result.MessageId == messages[i].Id {
			delete(l.due, messages[i].Id)
		} else if result.Fault.GetCode() != apipb.Code_NOT_PENDING {
			t.Fatalf("cancel %s: %v", names[i], result)
		}
	}
	if results[0].Fault == nil || results[count-1].Fault != nil {
		t.Fatalf("the first cancel gave %v, and the last %v", results[0], results[count-1])
	}
	leader.Start()
	l.expectEachFiredOnce()

	for _, n := range c.Nodes {
		n.Crash()
	}
	for _, n := range c.Nodes {
		n.Start()
	}
	again, err := cancelTimers(c, c.Follower().Admin(), timerTopic, names...)
	if err != nil || !slices.EqualFunc(again, results, func(a, b *apipb.Cancelled) bool { return a.Fault.GetCode() == b.Fault.GetCode() }) {
		t.Fatalf("the repeats gave %v, %v; the first tries gave %v", again, err, results)
	}
}

func TestTimersAreListedMovedAndPausedThroughAFollower(t *testing.T) {
	c := nodetest.Start(t, 3)
	l, via := newLedger(t, c), c.Follower()
	receipts := via.Send(timerTopic, l.timers("t", 3, time.Hour, time.Minute)...)
	pause := func(paused bool) {
		if topic, err := via.Admin().PauseTimers(c.Context(), &apipb.PauseRequest{Topic: timerTopic, Paused: paused}); topic.GetTimersPaused() != paused {
			t.Fatalf("pause gave %v, %v", topic, err)
		}
	}
	pause(true)
	for i, receipt := range receipts {
		moved, err := via.Admin().RescheduleTimer(c.Context(), &apipb.RescheduleRequest{Topic: timerTopic, Handle: receipt.Handle, DueMs: new(int64(10 - i))})
		if err != nil || moved.MessageId != receipt.MessageId || moved.Handle != receipt.Handle {
			t.Fatalf("the move gave %v, %v", moved, err)
		}
		l.due[moved.MessageId] = moved.DueMs
	}
	c.Elect(via)

	var listed []string
	for request := (&apipb.TimersRequest{Topic: timerTopic, Limit: 2}); request != nil; {
		page, err := c.Follower().Admin().ListTimers(c.Context(), request)
		if err != nil {
			t.Fatal(err)
		}
		for _, timer := range page.Timers {
			listed = append(listed, timer.Handle)
		}
		if request.Page = page.NextPage; request.Page == "" {
			request = nil
		}
	}
	if want := []string{receipts[2].Handle, receipts[1].Handle, receipts[0].Handle}; !slices.Equal(listed, want) {
		t.Fatalf("listed %v, want %v", listed, want)
	}
	pause(false)
	l.expectEachFiredOnce()
}

func TestBadTimerCallsChangeNothing(t *testing.T) {
	c := nodetest.Start(t, 1)
	n, messages := c.Leader(), newLedger(t, c).timers("t", 1, time.Hour, 0)
	own, foreign := n.Send(timerTopic, messages...)[0].Handle, n.Send("other", messages...)[0].Handle
	cancel := func(topic, handle string) error {
		results, err := cancelTimers(c, n.Admin(), topic, handle)
		if err != nil {
			return err
		}
		return fault.Decode(results[0].Fault)
	}
	move := func(handle string, due, delay *int64) error {
		_, err := n.Admin().RescheduleTimer(c.Context(), &apipb.RescheduleRequest{Topic: timerTopic, Handle: handle, DueMs: due, DelayMs: delay})
		return err
	}
	list := func(request *apipb.TimersRequest) error {
		request.Topic = timerTopic
		_, err := n.Admin().ListTimers(c.Context(), request)
		return err
	}
	least, most := new(int64(-1<<63)), new(int64(1<<63-1))
	for code, errs := range map[apipb.Code][]error{
		apipb.Code_INVALID_HANDLE:        {cancel(timerTopic, foreign), cancel(timerTopic, own[:len(own)-1]), cancel(timerTopic, ""), move(foreign, least, nil)},
		apipb.Code_ILLEGAL_KEY:           {cancel(timerTopic, "key:"), cancel(timerTopic, "key:a\x00b"), list(&apipb.TimersRequest{Key: "\x00"})},
		apipb.Code_NOT_PENDING:           {cancel(timerTopic, "key:unknown"), move("key:unknown", least, nil)},
		apipb.Code_TOPIC_NOT_FOUND:       {cancel("unknown", "key:k")},
		apipb.Code_ILLEGAL_DELIVERY_TIME: {move(own, nil, nil), move(own, least, least), move(own, most, nil), move(own, nil, most)},
		apipb.Code_BAD_REQUEST:           {list(&apipb.TimersRequest{Page: "x"})},
		apipb.Code_CODE_UNSPECIFIED: {
			list(&apipb.TimersRequest{FromMs: least, ToMs: most}), list(&apipb.TimersRequest{FromMs: most, ToMs: least, Page: "-1.0"}),
		},
	} {
		for i, err := range errs {
			if fault.CodeOf(err) != code {
				t.Errorf("case %d of %v gave %v", i, code, err)
			}
		}
	}
	if here, there := n.Topic(timerTopic), n.Topic("other"); here.TimersPending != 1 || there.TimersPending != 1 || here.NextOffset != 0 {
		t.Fatalf("the topics are %v and %v", here, there)
	}
}

func TestLongCancellingAKeyOfManyTimersTakesBoundedSteps(t *testing.T) {
	const count = 20_000
	c := nodetest.Start(t, 1)
	n := c.Leader()
	sendDue(n, timerTopic, count, c.Now().Add(time.Hour).UnixMilli(), "tenant")
	sendDue(n, "other", 1, c.Now().Add(time.Hour).UnixMilli(), "tenant")
	before := n.Metric("ferry_applied_index")
	results, err := cancelTimers(c, n.Admin(), timerTopic, "key:tenant", "key:unknown", "key:tenant")
	if err != nil || results[0].Count != count || results[0].MessageId != timerTopic+"0" || results[1].Fault == nil || results[2].Fault != nil {
		t.Fatalf("the cancel gave %v, %v", results, err)
	}
	if steps := n.Metric("ferry_applied_index") - before; steps < 3 || n.Metric("ferry_timers_pending") != 1 {
		t.Fatalf("it took %v entries, and left %v timers", steps, n.Metric("ferry_timers_pending"))
	}
	if results, err = cancelTimers(c, n.Admin(), timerTopic, "key:tenant"); err != nil || !results[0].Repeat || results[0].Count != count {
		t.Fatalf("the repeat gave %v, %v", results, err)
	}
}
