package server_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func inLiteTopic(name string, messages ...*apipb.Message) []*apipb.Message {
	for _, message := range messages {
		message.LiteTopic = name
	}
	return messages
}

func pollAs(n *nodetest.Node, client string, wait time.Duration) []*apipb.Delivery {
	return n.Receive(&apipb.ReceiveRequest{
		Topic: "parent", Group: "g", ClientId: client, MaxMessages: 32, InvisibleMs: time.Hour.Milliseconds(), WaitMs: wait.Milliseconds(),
	})
}

func TestLongAnEvictedClientIsHandedNothingOnAnyLeader(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	setLiteTimeout(c, time.Hour)
	c.Leader().CreateGroup("g", &apipb.GroupConfig{Exclusive: new(true)})
	c.Leader().Send("parent", inLiteTopic("chat", nodetest.Messages("m", 6)...)...)
	next := 0
	only := func(owner, other string) {
		t.Helper()
		syncLite(c, apipb.LiteAction_LITE_ACTION_REPLACE, "g", other, "chat")
		for _, n := range c.Reachable() {
			if got := pollAs(n, other, 0); len(got) > 0 {
				t.Fatalf("%s got %v through %s", other, nodetest.Bodies(got), n.Name)
			}
		}
		got := pollAs(c.Follower(), owner, 0)
		if want := []string{fmt.Sprint("m", next)}; !slices.Equal(nodetest.Bodies(got), want) || got[0].Offset != uint64(next) {
			t.Fatalf("%s got %v, not %v", owner, got, want)
		}
		c.Leader().Ack("g", got...)
		next++
	}
	subscribe(c, "g", "A", "chat")
	only("A", "B")

	// A has no stream, so its notice is dropped.
	subscribe(c, "g", "B", "chat")
	only("B", "A")
	failOver(c)
	only("B", "A")

	// Nor does the end of its tombstone let a full sync take the name from a live owner.
	c.Advance(time.Hour + time.Minute)
	c.AwaitMetric(tombstones, 0)
	only("B", "A")

	subscribe(c, "g", "A", "chat")
	only("A", "B")
	c.Verify()
}

func TestLongTakeOversAndIdleLiteTopicsLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	const clients, names = 100, 100
	c := nodetest.Start(t, 3)
	setLiteTimeout(c, time.Hour)
	createTopic(t, c, "parent", &apipb.TopicConfig{KeepUnacked: new(false)})
	c.Leader().CreateGroup("g", &apipb.GroupConfig{Exclusive: new(true)})
	subscribe(c, "g", "first")
	messages, all := nodetest.Messages("m", names), []string{}
	for _, message := range messages {
		message.LiteTopic = "chat-" + message.Id
		all = append(all, message.LiteTopic)
	}
	c.Leader().Send("parent", messages...)
	for i := range clients {
		subscribe(c, "g", fmt.Sprint("client", i), all...)
	}
	c.AwaitMetric(tombstones, (clients-1)*names)
	c.AwaitMetric("ferry_lite_topics", names)

	failOver(c)
	setLiteTimeout(c, 100*time.Millisecond)
	c.Advance(73 * time.Hour)
	for _, gauge := range []string{tombstones, subscriptions, "ferry_lite_topics"} {
		c.AwaitMetric(gauge, 0)
	}
	list, err := c.Follower().Admin().ListLiteTopics(c.Context(), &apipb.LiteTopicsRequest{Topic: "parent"})
	if parent := c.Leader().Topic("parent"); err != nil || len(list.LiteTopics) > 0 || parent.Bytes != 0 {
		t.Errorf("%v is left, in %v (%v)", list, parent, err)
	}
	c.Verify()
}

func TestAWaitingLitePollIsWokenByASubscriptionASendAndAnAck(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	subscribe(c, "g", "binds")
	c.Leader().Send("parent", inLiteTopic("old", nodetest.Messages("old", 2)...)...)
	var held []*apipb.Delivery
	for i, step := range []struct {
		wake func()
		want string
	}{
		{func() { subscribe(c, "g", "A", "old", "new") }, "old0"},
		{func() { c.Leader().Send("parent", inLiteTopic("new", nodetest.Messages("new", 1)...)...) }, "new0"},
		{func() { c.Leader().Ack("g", held[0]) }, "old1"},
	} {
		var got []*apipb.Delivery
		var polling sync.WaitGroup
		follower := c.Follower()
		// A poll that is cancelled takes no last look, as one whose wait ends does.
		ctx, cancel := context.WithCancel(t.Context())
		giveUp := time.AfterFunc(40*time.Second, cancel)
		polling.Go(func() {
			response, _ := follower.Admin().Receive(ctx, &apipb.ReceiveRequest{
				Topic: "parent", Group: "g", ClientId: "A", MaxMessages: 32, InvisibleMs: time.Hour.Milliseconds(), WaitMs: 60_000,
			})
			got = response.GetDeliveries()
		})
		time.Sleep(100 * time.Millisecond) // If the poll is late, it finds the message anyway.
		step.wake()
		polling.Wait()
		giveUp.Stop()
		cancel()
		if !slices.Equal(nodetest.Bodies(got), []string{step.want}) {
			t.Fatalf("step %d gave %v, not %s", i, nodetest.Bodies(got), step.want)
		}
		held = append(held, got...)
	}
}

func TestAnUnchangedFullSyncWritesNothing(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	subscribe(c, "g", "A", "a", "b")
	pollAs(c.Leader(), "A", 0) // The group learns its filter.
	before := c.Leader().Metric("ferry_applied_index")
	syncLite(c, apipb.LiteAction_LITE_ACTION_REPLACE, "g", "A", "b", "a")
	pollAs(c.Leader(), "A", 50*time.Millisecond)
	if after := c.Leader().Metric("ferry_applied_index"); after != before {
		t.Errorf("the applied index went from %v to %v", before, after)
	}
}
