package broker_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestALongPollIsWoken(t *testing.T) {
	t.Parallel()
	// Each case sets the topic up, and returns what makes m1 available.
	for name, arrange := range map[string]func(*nodetest.Cluster, *nodetest.Node, []*apipb.Message) (wake func()){
		"by a send": func(_ *nodetest.Cluster, n *nodetest.Node, m []*apipb.Message) func() {
			return func() { n.Send("t", m[1]) }
		},
		"by a timer": func(c *nodetest.Cluster, n *nodetest.Node, m []*apipb.Message) func() {
			m[1].DelayMs = new(time.Hour.Milliseconds())
			n.Send("t", m[1])
			return func() { c.Advance(time.Hour) }
		},
		"by a lease running out": func(_ *nodetest.Cluster, n *nodetest.Node, m []*apipb.Message) func() {
			n.Send("t", m[1])
			n.Take("t", "g", 1, time.Second)
			return func() {}
		},
		"by a change of invisible time to none": func(_ *nodetest.Cluster, n *nodetest.Node, m []*apipb.Message) func() {
			n.Send("t", m[1])
			held := n.Take("t", "g", 1, lease)
			return func() { n.ChangeInvisible("g", held[0], 0) }
		},
		"by a shortened lease running out": func(_ *nodetest.Cluster, n *nodetest.Node, m []*apipb.Message) func() {
			n.Send("t", m[1])
			held := n.Take("t", "g", 1, lease)
			return func() { n.ChangeInvisible("g", held[0], 200*time.Millisecond) }
		},
		"by an ack that frees a message group": func(_ *nodetest.Cluster, n *nodetest.Node, m []*apipb.Message) func() {
			m[0].MessageGroup, m[1].MessageGroup = "order", "order"
			n.Send("t", m...)
			head := n.Take("t", "g", 1, lease)
			return func() { n.Ack("g", head...) }
		},
		"by a dead letter that frees a message group": func(c *nodetest.Cluster, n *nodetest.Node, m []*apipb.Message) func() {
			m[0].MessageGroup, m[1].MessageGroup = "order", "order"
			if _, err := n.Admin().UpdateGroup(c.Context(), &apipb.GroupRequest{Name: "g", Config: &apipb.GroupConfig{MaxAttempts: new(uint32(1))}}); err != nil {
				t.Error(err)
			}
			n.Send("t", m...)
			n.Take("t", "g", 1, lease)
			return func() { c.Advance(lease) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, n := alone(t)
			n.Receive(pollOf("", 0))
			wake := arrange(c, n, nodetest.Messages("m", 2))
			waiting := startPolls(t, c, n, 1)
			wake()
			expectBodies(t, waiting.next(), "m1")
		})
	}
}

func TestAPollThatLeavesPassesOnTheWatchForLeases(t *testing.T) {
	t.Parallel()
	c, n := alone(t)
	n.Send("t", nodetest.Messages("m", 1)...)
	n.Take("t", "g", 1, 2*time.Second)
	first := startPolls(t, c, n, 1)
	// The first of these two shares a client id with the poll ahead of it.
	behind := startPolls(t, c, n, 2)
	first.cancel()
	if left := <-first.answers; len(left.deliveries) > 0 {
		n.ChangeInvisible("g", left.deliveries[0], 0) // A slow machine let it see the lease end.
	} else if left.err != nil {
		c.Advance(lease) // It may have leased the message as it left.
		n.Send("t", nodetest.Messages("m", 2)...)
	}
	expectBodies(t, behind.next(), "m0")
}

func TestALongPollMovesToTheNewLeader(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	c.Leader().CreateGroup("g", nil)
	via := c.Leader()
	waiting := startPolls(t, c, via, 2)

	// First from the node that holds them to another, then from one that dies.
	next := c.Nodes[(slices.Index(c.Nodes, via)+1)%3]
	c.Elect(next)
	next.Send("t", nodetest.Messages("handed-over", 1)...)
	expectBodies(t, waiting.next(), "handed-over0")
	next.Crash()
	c.Leader().Send("t", nodetest.Messages("failed-over", 1)...)
	expectBodies(t, waiting.next(), "failed-over0")
}

func TestFewMessagesAmongManyPollsStartNoHerd(t *testing.T) {
	t.Parallel()
	const crowd, few = 200, 40
	c, n := alone(t)
	n.Receive(pollOf("", 0))
	waiting, messages := startPolls(t, c, n, crowd), nodetest.Messages("m", crowd)

	before := applied(n)
	for _, message := range messages[:few] {
		n.Send("t", message)
		expectBodies(t, waiting.next(), message.Id)
	}
	// A poll that stalls between its look and its proposal adds an entry now and
	// then. A herd adds one or more for each message.
	if entries := applied(n) - before; entries > 2*few+few/2 {
		t.Errorf("%d messages took %d entries, not about one to send and one to lease each", few, entries)
	}

	// One change must reach every poll that is left.
	n.Send("t", messages[few:]...)
	received := map[string]bool{}
	for range crowd - few {
		for _, body := range nodetest.Bodies(waiting.next()) {
			received[body] = true
		}
	}
	if len(received) != crowd-few {
		t.Errorf("%d polls received %d different messages", crowd-few, len(received))
	}
}

func TestPollsThatComeAndGoLoseNoWakeUp(t *testing.T) {
	t.Parallel()
	const total = 150
	c, n := alone(t)
	ctx, stop := context.WithCancel(context.Background())
	admin, received := n.Admin(), polls{t: t, answers: make(chan answer, 2*total)}
	var consumers sync.WaitGroup
	defer consumers.Wait()
	defer stop()
	// The brief polls keep reaching the head of the line and leaving it. They end
	// with the first half of the messages, and then only a wake-up delivers one.
	brief, stopBrief := context.WithCancel(ctx)
	for i := range 12 {
		while, wait := ctx, limits.LongestPoll
		if i%2 == 0 {
			while, wait = brief, time.Duration(5+i)*time.Millisecond
		}
		consumers.Go(func() {
			for while.Err() == nil {
				if response, err := admin.Receive(ctx, pollOf("", wait)); ctx.Err() == nil && (err != nil || len(response.Deliveries) > 0) {
					received.answers <- answer{response.GetDeliveries(), err}
				}
			}
		})
	}
	defer stopBrief()

	seen := map[string]bool{}
	for batch := range slices.Chunk(nodetest.Messages("m", total), 3) {
		n.Send("t", batch...)
		for range batch {
			seen[nodetest.Bodies(received.next())[0]] = true
		}
		if len(seen) >= total/2 {
			stopBrief()
		}
	}
	if group := n.Group("g"); len(seen) != total || group.InFlight != total {
		t.Errorf("%d of %d messages were received, and the group is %v", len(seen), total, group)
	}
	c.Verify()
}

func TestEmptyPollsAndHeartbeatsWriteNothing(t *testing.T) {
	t.Parallel()
	c, n := alone(t)
	messages := nodetest.Messages("m", 2)
	messages[1].DelayMs = new(time.Hour.Milliseconds())
	n.Send("t", messages...)
	n.Take("t", "g", 1, lease)

	before := applied(n)
	// The last wait spans a round of each of the leader's loops.
	for _, wait := range []time.Duration{0, 0, 10 * time.Millisecond, 1200 * time.Millisecond} {
		started := time.Now()
		expectBodies(t, n.Receive(pollOf("client", wait)))
		if waited := time.Since(started); waited < wait {
			t.Errorf("a poll of %s gave up after %s", wait, waited)
		}
		for _, err := range []error{
			errorOf(brokerOf(n).Presence(c.Context(), &apipb.Presence{Group: "g", ClientId: "client"})),
			errorOf(brokerOf(n).TopicType(c.Context(), "t")), errorOf(brokerOf(n).GroupConfig(c.Context(), "g")),
		} {
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	if after := applied(n); after != before {
		t.Errorf("the applied index went from %d to %d", before, after)
	}
}

func TestAPollEndsEmptyBeforeItsDeadline(t *testing.T) {
	t.Parallel()
	_, n := alone(t)
	n.Receive(pollOf("", 0))
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if response, err := n.Admin().Receive(ctx, pollOf("", limits.LongestPoll)); err != nil || len(response.Deliveries) > 0 {
		t.Errorf("the poll got %v, %v", response, err)
	}
}

func TestATagFilterFindsAMatchBehindALongBacklog(t *testing.T) {
	t.Parallel()
	_, n := alone(t)
	first := pollOf("", 0)
	first.TagFilter = "paid || refunded"
	n.Receive(first)
	// More than two lease commands can pass over.
	messages := nodetest.Messages("m", 17_000)
	messages[len(messages)-1].Tag = "refunded"
	for batch := range slices.Chunk(messages, limits.Batch) {
		n.Send("t", batch...)
	}
	for group, wait := range map[string]time.Duration{"g": 0, "new-no-wait": 0, "new-long-poll": limits.LongestPoll} {
		poll := pollOf("", wait)
		poll.Group, poll.TagFilter, poll.MaxMessages = group, first.TagFilter, 32
		if got := nodetest.Bodies(n.Receive(poll)); !slices.Equal(got, []string{"m16999"}) {
			t.Errorf("group %s received %v", group, got)
		} else if backlog := n.Group(group).Backlog; backlog != 1 {
			t.Errorf("group %s has a backlog of %d, not only the match", group, backlog)
		}
	}
}

func TestWaitingPollsLeaveRoomForTheCallsThatEndThem(t *testing.T) {
	c, n := alone(t)
	ctx, stop := context.WithCancel(context.Background())
	var waiting sync.WaitGroup
	defer waiting.Wait()
	defer stop()
	// A call counts by its size, so a few with long filters stand in for a crowd.
	// Each size fills what the one before left.
	admin, parked := n.Admin(), 0
	for _, size := range []int{8 << 20, 1 << 20, 128 << 10, 16 << 10, 1} {
		filter := string(slices.Repeat([]byte{'x'}, size))
		for full := false; !full; {
			poll, refused := pollOf(fmt.Sprint("client", parked), limits.LongestPoll), make(chan error, 1)
			poll.TagFilter = filter
			waiting.Go(func() { refused <- errorOf(admin.Receive(ctx, poll)) })
			c.Eventually(func() error {
				select {
				case err := <-refused:
					expectCode(t, "a poll too many", err, apipb.Code_OVERLOADED)
					full = true
				default:
					if clients := len(n.Group("g").ClientIds); clients == parked {
						return fmt.Errorf("poll %d neither waits nor is refused", parked)
					}
					parked++
				}
				return nil
			})
		}
	}
	n.Send("other", &apipb.Message{Id: "m", Body: make([]byte, 1<<20)})
	if stored := n.Topic("other").NextOffset; stored != 1 {
		t.Errorf("the topic has %d messages", stored)
	}
}
