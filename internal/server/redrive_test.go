package server_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestLongSuspendingSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	c.Leader().CreateGroup("g", &apipb.GroupConfig{MaxAttempts: new(uint32(3))})
	c.Leader().Send("t", nodetest.Messages("m", 1)...)
	for range 2 {
		c.Leader().ChangeInvisible("g", c.Leader().Take("t", "g", 1, time.Hour)[0], 0)
	}
	for round := range 20 {
		delivery := c.Follower().Take("t", "g", 1, time.Hour)[0]
		if delivery.Attempt != 3 {
			t.Fatalf("after %d suspensions the attempt is %d", round, delivery.Attempt)
		}
		if _, err := c.Follower().Admin().ChangeInvisible(c.Context(), &apipb.ChangeInvisibleRequest{
			Topic: "t", Group: "g", Handle: delivery.Handle, InvisibleMs: 1, Suspend: true,
		}); err != nil {
			t.Fatal(err)
		}
		if round == 10 {
			failOver(c)
		}
	}
	c.Leader().Ack("g", c.Leader().Take("t", "g", 1, time.Hour)...)
	if group := c.Leader().Group("g"); group.Backlog != 0 || group.DeadLetters != 0 {
		t.Errorf("the group is %v", group)
	}
}

func TestLongARedriveCutShortAndRepeatedReturnsEachOnceToItsGroup(t *testing.T) {
	t.Parallel()
	const count, purged = 1000, 10
	c := nodetest.Start(t, 3)
	c.Leader().CreateGroup("failed", &apipb.GroupConfig{MaxAttempts: new(uint32(1))})
	c.Leader().Send("t", nodetest.Messages("m", count)...)
	c.Leader().Ack("other", c.Leader().Take("t", "other", count, time.Hour)...)
	ids := nodetest.Bodies(c.Leader().Take("t", "failed", count, time.Minute))
	c.Advance(time.Minute)
	awaitNoBacklog(c, "failed")
	gone, kept := ids[500:500+purged], slices.Concat(ids[:500], ids[500+purged:])
	if outcome, err := c.Leader().Admin().PurgeDeadLetters(c.Context(), &apipb.DeadLetterSelection{Group: "failed", MessageIds: gone}); err != nil || !slices.Equal(outcome.Taken, gone) {
		t.Fatalf("the purge gave %v, %v", outcome, err)
	}

	redrive := func(pages int) (taken, redriven []string) {
		request := &apipb.DeadLetterSelection{Group: "failed", MessageIds: ids, Limit: 100}
		for range pages {
			outcome, err := c.Follower().Admin().RedriveDeadLetters(c.Context(), request)
			if err != nil {
				t.Fatal(err)
			}
			taken, redriven = append(taken, outcome.Taken...), outcome.Redriven
			if request.Page = outcome.NextPage; request.Page == "" {
				break
			}
		}
		return taken, redriven
	}
	first, _ := redrive(4)
	failOver(c)
	rest, redriven := redrive(count)
	if len(first) != 400 || !slices.Equal(append(first, rest...), kept) || !slices.Equal(redriven, kept) {
		t.Fatalf("%d and then %d were taken, and %d count as redriven", len(first), len(rest), len(redriven))
	}

	back := c.Leader().Take("t", "failed", len(kept), time.Hour)
	if !slices.Equal(nodetest.Bodies(back), kept) || back[0].Attempt != 1 || back[0].Origin != nil {
		t.Errorf("%d came back, the first as %v", len(back), back[0])
	}
	c.Leader().Ack("failed", back...)
	for _, name := range []string{"failed", "other"} {
		if group := c.Leader().Group(name); group.Backlog != 0 || group.DeadLetters != 0 {
			t.Errorf("the group is %v", group)
		}
	}
	if later := c.Leader().Take("t", "later", count, time.Hour); len(c.Leader().Receive(&apipb.ReceiveRequest{
		Topic: "t", Group: "later", MaxMessages: count, InvisibleMs: 1000,
	})) > 0 || !slices.Equal(nodetest.Bodies(later), ids) {
		t.Error("a group made later got a redriven copy")
	}
	c.Eventually(func() error {
		if queue := c.Leader().Topic("%DLQ%failed"); queue.FirstOffset != count || queue.Bytes != 0 {
			return fmt.Errorf("the queue keeps %v", queue)
		}
		return nil
	})
	c.Verify()
}
