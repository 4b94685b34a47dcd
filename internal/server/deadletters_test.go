package server_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const lease = time.Hour

// failOver kills the leader, and starts it again once another leads.
func failOver(c *nodetest.Cluster) {
	old := c.Leader()
	old.Crash()
	c.Leader()
	old.Start()
}

func awaitNoBacklog(c *nodetest.Cluster, group string) {
	c.Eventually(func() error {
		if described := c.Leader().Group(group); described.Backlog != 0 || described.InFlight != 0 {
			return fmt.Errorf("the group is not done: %v", described)
		}
		return nil
	})
}

func expectAttempt(t *testing.T, deliveries []*apipb.Delivery, attempt uint32, bodies ...string) {
	t.Helper()
	if got := nodetest.Bodies(deliveries); !slices.Equal(got, bodies) {
		t.Fatalf("attempt %d brought %v, not %v", attempt, got, bodies)
	}
	for _, delivery := range deliveries {
		if delivery.Attempt != attempt {
			t.Fatalf("%s came as attempt %d, not %d", delivery.Message.Id, delivery.Attempt, attempt)
		}
	}
}

func TestLongAnAckedMessageIsNotDeadLetteredWithItsBatch(t *testing.T) {
	t.Parallel()
	for name, betweenRounds := range map[string]func(*nodetest.Cluster){
		"one leader": func(*nodetest.Cluster) {}, "failovers": failOver,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := nodetest.Start(t, 3)
			n := c.Follower()
			n.CreateGroup("g", &apipb.GroupConfig{MaxAttempts: new(uint32(3))})
			n.Send("t", nodetest.Messages("m", 5)...)
			first := n.Take("t", "g", 5, lease)
			n.Ack("g", first[0], first[3], first[4])

			betweenRounds(c)
			c.Advance(lease)
			expectAttempt(t, n.Take("t", "g", 2, lease), 2, "m1", "m2")
			betweenRounds(c)
			c.Advance(lease)
			last := n.Take("t", "g", 2, limits.LongestInvisible)
			expectAttempt(t, last, 3, "m1", "m2")
			n.Ack("g", last[0])
			betweenRounds(c)
			c.Advance(limits.LongestInvisible)

			awaitNoBacklog(c, "g")
			if dead := nodetest.Bodies(n.DeadLetters("g")); !slices.Equal(dead, []string{"m2"}) {
				t.Errorf("the dead letters are %v, not m2 alone", dead)
			}
			n.Ack("g", first[0], last[0])
			c.Verify()
		})
	}
}

func TestLongEveryMessageEndsAckedOrDeadLetteredAndNeverBoth(t *testing.T) {
	t.Parallel()
	const total = 300
	c := nodetest.Start(t, 3)
	random, unsent := rand.New(rand.NewPCG(1, 2)), nodetest.Messages("m", total)
	groups, acked := []string{"a", "b"}, map[string]map[string]bool{"a": {}, "b": {}}
	for _, group := range groups {
		c.Leader().CreateGroup(group, &apipb.GroupConfig{MaxAttempts: new(uint32(2))})
	}
	ackHalf := func(n *nodetest.Node, group string) {
		deliveries := n.Receive(&apipb.ReceiveRequest{Topic: "t", Group: group, MaxMessages: 1 + random.Uint32N(32), InvisibleMs: 100})
		request, ids := &apipb.AckRequest{Topic: "t", Group: group}, []string{}
		for _, delivery := range deliveries {
			if acked[group][delivery.Message.Id] {
				t.Fatalf("group %s got %s again after its ack", group, delivery.Message.Id)
			}
			if random.IntN(2) == 0 {
				request.Handles, ids = append(request.Handles, delivery.Handle), append(ids, delivery.Message.Id)
			}
		}
		if len(ids) == 0 {
			return
		}
		response, err := n.Admin().Ack(c.Context(), request)
		if err != nil {
			t.Fatal(err)
		}
		// So short a lease may lose the race with dead-lettering. The answer says which won.
		for i, result := range response.Results {
			if result.Code == apipb.Code_CODE_UNSPECIFIED {
				acked[group][ids[i]] = true
			}
		}
	}
	c.Eventually(func() error {
		n, backlog := c.Nodes[random.IntN(3)], uint64(0)
		if count := min(len(unsent), 1+random.IntN(32)); count > 0 {
			n.Send("t", unsent[:count]...)
			unsent = unsent[count:]
		}
		for _, group := range groups {
			ackHalf(n, group)
			backlog += n.Group(group).Backlog
		}
		if len(unsent) > 0 || backlog > 0 {
			return fmt.Errorf("%d messages are unsent, and %d unfinished", len(unsent), backlog)
		}
		return nil
	})

	for _, group := range groups {
		dead := nodetest.Bodies(c.Leader().DeadLetters(group))
		ends := append(slices.Collect(maps.Keys(acked[group])), dead...)
		slices.Sort(ends)
		if all, distinct := len(ends), len(slices.Compact(ends)); all != total || distinct != total || len(dead) == 0 {
			t.Errorf("of %d messages, group %s acked %d and dead-lettered %d: %d different ones", total, group, len(acked[group]), len(dead), distinct)
		}
	}
	c.Verify()
}

func TestLongAMessageThatKillsItsConsumersIsDeadLettered(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	c.Leader().CreateGroup("g", &apipb.GroupConfig{MaxAttempts: new(uint32(3))})
	c.Leader().Send("t", nodetest.Messages("poison", 1)...)
	for attempt := uint32(1); attempt <= 3; attempt++ {
		expectAttempt(t, c.Follower().Take("t", "g", 1, lease), attempt, "poison0")
		failOver(c)
		c.Advance(lease)
	}
	awaitNoBacklog(c, "g")
	if dead := c.Leader().DeadLetters("g"); len(dead) != 1 || dead[0].Origin.Attempts != 3 {
		t.Errorf("the dead letters are %v", dead)
	}
	c.Verify()
}

func TestLongDeadLettersSurviveALeaderKilledAsTheyExpire(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	n, messages := c.Leader(), nodetest.Messages("m", 200)
	for _, message := range messages {
		message.Tag, message.Keys, message.Properties = "tag", []string{"key"}, map[string]string{"of": message.Id}
	}
	n.CreateGroup("g", &apipb.GroupConfig{MaxAttempts: new(uint32(1))})
	n.Send("t", messages...)
	var handled, exhausted []*apipb.Delivery
	for i, delivery := range n.Take("t", "g", 200, lease) {
		if i%10 == 0 {
			exhausted = append(exhausted, delivery)
		} else {
			handled = append(handled, delivery)
		}
	}
	n.Ack("g", handled...)
	// Staggered, so that the kill falls among them.
	for i, delivery := range exhausted {
		n.ChangeInvisible("g", delivery, lease+time.Duration(i)*20*time.Millisecond)
	}
	c.Advance(lease)
	c.Eventually(func() error {
		if len(n.DeadLetters("g")) == 0 {
			return fmt.Errorf("none of %d messages is dead-lettered", len(exhausted))
		}
		return nil
	})
	failOver(c)

	awaitNoBacklog(c, "g")
	dead := c.Leader().DeadLetters("g")
	if len(dead) != 20 {
		t.Fatalf("the dead letters are %v", nodetest.Bodies(dead))
	}
	for i, letter := range dead {
		origin := &apipb.Origin{Topic: "t", Offset: uint64(10 * i), Attempts: 1}
		if !proto.Equal(letter.Message, messages[10*i]) || !proto.Equal(letter.Origin, origin) {
			t.Errorf("dead letter %d is %v, not %v from %v", i, letter, messages[10*i], origin)
		}
	}
	c.Verify()
}

// On RocketMQ an application can put a message in a dead-letter queue itself.
func TestAMessageSentToADeadLetterQueueIsALetterWithNowhereToReturnTo(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	n, queue := c.Follower(), limits.DeadLetterPrefix+"g"
	n.CreateGroup("g", nil)
	n.Send(queue, &apipb.Message{Id: "m", Body: []byte("m")})
	for _, other := range []*apipb.Message{{DelayMs: new(int64(1))}, {LiteTopic: "l"}, {Transactional: true}} {
		other.Id, other.Body = "other", []byte("x")
		if _, err := n.Admin().Send(c.Context(), &apipb.SendRequest{Topic: queue, Messages: []*apipb.Message{other}}); fault.CodeOf(err) != apipb.Code_TYPE_CONFLICT {
			t.Errorf("sending %v gave %v", other, err)
		}
	}
	expectAttempt(t, n.Take(queue, "reader", 1, lease), 1, "m")
	for _, take := range []func(context.Context, *apipb.DeadLetterSelection) (*apipb.DeadLetterOutcome, error){n.Admin().RedriveDeadLetters, n.Admin().PurgeDeadLetters} {
		if letters := n.DeadLetters("g"); len(letters) != 1 {
			t.Fatalf("the queue holds %v", letters)
		}
		if _, err := take(c.Context(), &apipb.DeadLetterSelection{Group: "g", MessageIds: []string{"m"}}); err != nil {
			t.Fatal(err)
		}
	}
	if letters := n.DeadLetters("g"); len(letters) != 0 {
		t.Errorf("a purge left %v", letters)
	}
	c.Verify()
}
