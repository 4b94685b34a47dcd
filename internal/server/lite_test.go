package server_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	subscriptions = "ferry_lite_subscriptions"
	tombstones    = "ferry_lite_tombstones"
)

func syncLite(c *nodetest.Cluster, action apipb.LiteAction, group, client string, names ...string) {
	c.Eventually(func() error {
		_, err := c.Leader().Admin().SyncLite(c.Context(), &apipb.SyncLiteRequest{
			Topic: "parent", Group: group, ClientId: client, Action: action, LiteTopics: names,
		})
		return err
	})
}

func subscribe(c *nodetest.Cluster, group, client string, names ...string) {
	syncLite(c, apipb.LiteAction_LITE_ACTION_ADD, group, client, names...)
}

func setLiteTimeout(c *nodetest.Cluster, timeout time.Duration) {
	c.Leader().Set(&apipb.Settings{LiteSubscriptionTimeoutMs: new(timeout.Milliseconds())})
}

func TestAVanishedClientsTombstoneGoesByTheLogOnEveryReplica(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	setLiteTimeout(c, 10*time.Hour)
	c.Leader().CreateGroup("g", &apipb.GroupConfig{Exclusive: new(true)})
	subscribe(c, "g", "vanished", "a")
	subscribe(c, "g", "owner", "a")
	c.Advance(time.Hour)
	subscribe(c, "g", "younger", "b", "c")
	subscribe(c, "g", "owner", "b", "c")
	c.AwaitMetric(tombstones, 3)

	cutOff := c.Follower()
	cutOff.Isolate()
	c.Advance(9*time.Hour + time.Minute)
	c.AwaitMetric(tombstones, 2)
	c.Verify()
	if kept := cutOff.Metric(tombstones); kept != 3 {
		t.Errorf("a replica that has not seen the cleanup went by its own clock, and has %v tombstones", kept)
	}
	cutOff.Heal()
	c.AwaitMetric(tombstones, 2)
	c.Verify()

	failOver(c)
	c.Advance(time.Hour)
	c.AwaitMetric(tombstones, 0)
	c.AwaitMetric(subscriptions, 3)
	c.Verify()
}

func awaitClients(c *nodetest.Cluster, group string, want ...string) {
	c.Eventually(func() error {
		if got := c.Leader().Group(group).ClientIds; !slices.Equal(got, want) {
			return fmt.Errorf("the clients are %v, not %v", got, want)
		}
		return nil
	})
}

func TestASilentLiteClientLapsesAndOneThatPollsStays(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	b := c.Leader().Admin().(*broker.Broker)
	subscribe(c, "g", "polling", "a", "b")
	ctx, stop := context.WithCancel(c.Context())
	var polling sync.WaitGroup
	defer polling.Wait()
	defer stop()
	polling.Go(func() {
		_, _ = b.Receive(ctx, &apipb.ReceiveRequest{Topic: "parent", Group: "g", ClientId: "polling", MaxMessages: 1, InvisibleMs: 1000, WaitMs: 60_000})
	})
	awaitClients(c, "g", "polling")
	// A heartbeat must not make the leader forget the poll that still waits.
	if _, err := b.Presence(ctx, &apipb.Presence{Group: "g", ClientId: "polling"}); err != nil {
		t.Fatal(err)
	}
	subscribe(c, "g", "silent", "c")

	setLiteTimeout(c, 100*time.Millisecond)
	if left := awaitLapse(c, 3); left != 2 {
		t.Fatalf("%v subscriptions are left, not the polling client's 2", left)
	}
	stop()
	c.AwaitMetric(subscriptions, 0)
}

func awaitLapse(c *nodetest.Cluster, from float64) (left float64) {
	c.Eventually(func() error {
		if left = c.Leader().Metric(subscriptions); left == from {
			return fmt.Errorf("all %v subscriptions remain", from)
		}
		return nil
	})
	return left
}

func TestHeartbeatsKeepALiteClient(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	c := nodetest.Start(t, 1)
	b := c.Leader().Admin().(*broker.Broker)
	subscribe(c, "g", "beating", "a", "b")
	subscribe(c, "g", "silent", "c")

	// Only a stall of the whole timeout between two beats could excuse a lapse.
	lastBeat, longestGap := time.Now(), time.Duration(0)
	beat := func() {
		started := time.Now()
		if _, err := b.Presence(c.Context(), &apipb.Presence{Group: "g", ClientId: "beating"}); err != nil {
			t.Fatal(err)
		}
		lastBeat, longestGap = started, max(longestGap, time.Since(lastBeat))
	}
	beat()
	setLiteTimeout(c, timeout)
	c.Eventually(func() error {
		left := c.Leader().Metric(subscriptions)
		if beat(); left == 3 {
			return fmt.Errorf("the silent client has not lapsed")
		}
		if left != 2 && longestGap < timeout {
			t.Fatalf("%v subscriptions are left, though heartbeats came within %s of each other", left, longestGap)
		}
		return nil
	})
}

func TestLongANewLeaderGrantsLiteClientsAFullTimeout(t *testing.T) {
	t.Parallel()
	const timeout = 4 * time.Second
	c := nodetest.Start(t, 3)
	setLiteTimeout(c, 10*time.Hour)
	subscribe(c, "g", "silent", "a")
	c.AwaitMetric(subscriptions, 1)
	c.Advance(time.Hour)

	old, killed := c.Leader(), time.Now()
	old.Crash()
	setLiteTimeout(c, timeout)
	c.AwaitMetric(subscriptions, 0)
	if waited := time.Since(killed); waited < timeout {
		t.Errorf("the client lapsed %s after the old leader died, and the timeout is %s", waited, timeout)
	}
}
