package server_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// These tests restore a backup beside a cluster that has gone on, and whose clients come back.

func restoreNow(t *testing.T, c *nodetest.Cluster, backup []byte) (*nodetest.Cluster, *nodetest.Node) {
	restored, _ := restore(t, bytes.NewReader(backup), c.Now(), true)
	return restored, restored.Leader()
}

func expectReceiptsToNameNothing(t *testing.T, n *nodetest.Node, group string, lost []*apipb.Delivery) {
	t.Helper()
	honoured := 0
	for _, receipt := range lost {
		acked, err := n.Admin().Ack(t.Context(), &apipb.AckRequest{Topic: receipt.Topic, Group: group, Handles: []string{receipt.Handle}})
		check(t, err)
		_, changeErr := n.Admin().ChangeInvisible(t.Context(), &apipb.ChangeInvisibleRequest{Topic: receipt.Topic, Group: group, Handle: receipt.Handle})
		_, err = n.Admin().DeadLetter(t.Context(), &apipb.DeadLetterRequest{Topic: receipt.Topic, Group: group, Handle: receipt.Handle})
		if check(t, err); acked.Results[0].Code != apipb.Code_INVALID_HANDLE || fault.CodeOf(changeErr) != apipb.Code_INVALID_HANDLE {
			honoured++
		}
	}
	if letters := n.DeadLetters(group); honoured > 0 || len(letters) > 0 {
		t.Errorf("%d of %d lost receipts of %s for %s were honoured, and %d made dead letters", honoured, len(lost), group, lost[0].Topic, len(letters))
	}
}

func TestLongReceiptsFromAfterTheBackupNameNothing(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	old := c.Leader()
	old.CreateGroup("idle", nil)
	old.Send("t", nodetest.Messages("before", 1)...)
	old.Ack("idle", old.Take("t", "idle", 1, time.Hour)...)
	old.Send("unread", nodetest.Messages("before", 2)...)
	kept := old.Take("unread", "reading", 2, time.Hour)
	backup := backUp(t, old)

	// A cursor that existed; a pair that had not met; a new group; a new topic; both new.
	pairs := [][2]string{{"t", "idle"}, {"t", "reading"}, {"t", "new"}, {"later", "idle"}, {"latest", "newest"}}
	goOn := func(n *nodetest.Node, prefix string) (taken [][]*apipb.Delivery) {
		for _, topic := range []string{"t", "later", "latest"} {
			n.Send(topic, nodetest.Messages(prefix, 10)...)
		}
		for _, pair := range pairs {
			taken = append(taken, n.Take(pair[0], pair[1], 10, time.Hour))
		}
		return taken
	}
	lost := goOn(old, "lost")
	// The same backup is restored twice, and each history is lost to the next.
	for round := range 2 {
		restored, fresh := restoreNow(t, c, backup)
		fresh.Crash()
		fresh.Start()
		taken := goOn(fresh, fmt.Sprint("again", round))
		for i, pair := range pairs {
			expectReceiptsToNameNothing(t, fresh, pair[1], lost[i])
			fresh.Ack(pair[1], taken[i]...)
			fresh.Ack(pair[1], taken[i]...)
			// An acked offset takes any repeat, but this is none.
			expectReceiptsToNameNothing(t, fresh, pair[1], lost[i])
		}
		fresh.Ack("reading", kept...)
		fresh.Ack("reading", kept...)
		restored.Join()
		restored.Verify()
		lost = taken
	}
}

func TestALostPageOfAPurgeTakesNothing(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	c.Leader().CreateGroup("g", nil)
	backup := backUp(t, c.Leader())
	begin := func(n *nodetest.Node) string {
		n.Send("t", nodetest.Messages("m", 3)...)
		for _, delivery := range n.Take("t", "g", 3, time.Hour) {
			_, err := n.Admin().DeadLetter(c.Context(), &apipb.DeadLetterRequest{Topic: "t", Group: "g", Handle: delivery.Handle})
			check(t, err)
		}
		outcome, err := n.Admin().PurgeDeadLetters(c.Context(), &apipb.DeadLetterSelection{Group: "g", Limit: 1})
		check(t, err)
		return outcome.NextPage
	}
	lost := begin(c.Leader())
	_, fresh := restoreNow(t, c, backup)
	own := begin(fresh)
	if outcome, err := fresh.Admin().PurgeDeadLetters(c.Context(), &apipb.DeadLetterSelection{Group: "g", Page: lost}); fault.CodeOf(err) != apipb.Code_BAD_REQUEST {
		t.Fatalf("the lost page gave %v, %v", outcome, err)
	}
	if outcome, err := fresh.Admin().PurgeDeadLetters(c.Context(), &apipb.DeadLetterSelection{Group: "g", Page: own}); len(outcome.GetTaken()) != 2 {
		t.Fatalf("its own page gave %v, %v", outcome, err)
	}
}

func TestARestoreFailsNoLastAttempt(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	old := c.Leader()
	old.CreateGroup("g", &apipb.GroupConfig{MaxAttempts: new(uint32(1))})
	old.Send("t", nodetest.Messages("m", 3)...)
	taken := old.Take("t", "g", 2, time.Hour)
	taken = append(taken, old.Receive(&apipb.ReceiveRequest{Topic: "t", Group: "g", MaxMessages: 1, Push: true, ClientId: "pushed"})...)
	backup := backUp(t, old)
	old.Ack("g", taken...)

	restored, fresh := restoreNow(t, c, backup)
	fresh.Ack("g", taken[0])
	restored.Advance(4 * time.Hour)
	again := fresh.Receive(&apipb.ReceiveRequest{Topic: "t", Group: "g", MaxMessages: 3, InvisibleMs: 1000})
	if got := slices.Sorted(slices.Values(nodetest.Bodies(again))); !slices.Equal(got, nodetest.Bodies(taken[1:])) || again[0].Attempt != 1 {
		t.Fatalf("the group gets %v, and has the dead letters %v", again, nodetest.Bodies(fresh.DeadLetters("g")))
	}
	// That one was their last.
	restored.Advance(time.Hour)
	restored.AwaitMetric("ferry_messages_dead_lettered_total", 2)
}

func TestARestoredOwnerYieldsToTheLiveOne(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	old := c.Leader()
	old.CreateGroup("g", &apipb.GroupConfig{LiteParent: new("chats"), Exclusive: new(true)})
	sync := func(n *nodetest.Node, client string, action apipb.LiteAction, names ...string) {
		_, err := n.Admin().SyncLite(c.Context(), &apipb.SyncLiteRequest{Topic: "chats", Group: "g", ClientId: client, Action: action, LiteTopics: names})
		check(t, err)
	}
	const add, replace = apipb.LiteAction_LITE_ACTION_ADD, apipb.LiteAction_LITE_ACTION_REPLACE
	sync(old, "evicted", add, "contested")
	sync(old, "first", add, "contested", "kept", "moved")
	backup := backUp(t, old)
	sync(old, "second", add, "moved")

	restored, fresh := restoreNow(t, c, backup)
	sync(fresh, "evicted", replace, "contested")
	sync(fresh, "second", replace, "moved")
	sync(fresh, "first", replace, "contested", "kept", "moved")
	sync(fresh, "third", replace, "kept", "moved")
	listed, err := fresh.Admin().ListLiteTopics(c.Context(), &apipb.LiteTopicsRequest{Topic: "chats"})
	check(t, err)
	var owners []string
	for _, row := range listed.LiteTopics {
		owners = append(owners, row.Name+":"+row.Owner)
	}
	if got := strings.Join(owners, " "); got != "contested:first kept:first moved:second" {
		t.Fatalf("the owners are %s", got)
	}
	restored.Join()
	restored.Verify()
}

func TestRestoredTimersAreHeldUntilResumed(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	old := c.Leader()
	pause := func(n *nodetest.Node, topic string, paused bool) {
		_, err := n.Admin().PauseTimers(c.Context(), &apipb.PauseRequest{Topic: topic, Paused: paused})
		check(t, err)
	}
	for _, topic := range []string{"orders", "paused"} {
		old.Send(topic, &apipb.Message{Id: "timer", Body: []byte("b"), DelayMs: new(time.Hour.Milliseconds())})
	}
	old.Send("plain", nodetest.Messages("m", 1)...)
	pause(old, "paused", true)
	backup := backUp(t, old)

	restored, _ := restoreNow(t, c, backup)
	restored.Advance(2 * time.Hour)
	restored.Elect(restored.Join())
	fresh := restored.Leader()
	expect := func(want string) {
		t.Helper()
		var got []string
		for _, name := range []string{"orders", "paused", "plain"} {
			topic := fresh.Topic(name)
			got = append(got, fmt.Sprint(topic.TimersPending, topic.TimersPaused, topic.TimersHeld))
		}
		if strings.Join(got, ", ") != want {
			t.Fatalf("pending, paused and held are %q, want %s", got, want)
		}
	}
	expect("1 true true, 1 true false, 0 false false")
	pause(fresh, "orders", false)
	fresh.Take("orders", "g", 1, time.Hour)
	expect("0 false false, 1 true false, 0 false false")
	restored.Verify()
}
