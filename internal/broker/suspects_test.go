package broker_test

import (
	"errors"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestABusyTopicDoesNotStarveTheSuspectsOfAnother(t *testing.T) {
	t.Parallel()
	c, n := alone(t)
	push := func(client, topic string, count uint32, wait time.Duration) *apipb.ReceiveRequest {
		poll := pollOf(client, wait)
		poll.Topic, poll.MaxMessages, poll.Push = topic, count, true
		return poll
	}
	n.Send("t", nodetest.Messages("m", 2)...)
	n.Receive(push("old", "t", 2, 0))
	must(brokerOf(n).Presence(c.Context(), &apipb.Presence{Group: "g", ClientId: "old", Leaving: true}))(t)
	n.Send("busy", nodetest.Messages("b", limits.Batch)...)
	held := n.Receive(push("new", "busy", 64, 0))

	suspects := make(chan error, 1)
	go func() {
		reply, err := n.Admin().Receive(c.Context(), push("new", "t", 2, limits.LongestPoll))
		if err == nil && len(reply.Deliveries) == 0 {
			err = errors.New("the poll got nothing")
		}
		suspects <- err
	}()
	// The consumer asks for another message for each one that it acks.
	refills := 0
	for len(held) > 0 && len(suspects) == 0 {
		n.Ack("g", held[0])
		more := n.Receive(push("new", "busy", 1, 0))
		held, refills = append(held[1:], more...), refills+len(more)
	}
	if err := <-suspects; err != nil || refills == limits.Batch-64 {
		t.Fatalf("the suspects came after %d more messages of the other topic: %v", refills, err)
	}
}

func TestAResetKeepsTheFiltersOfARunningConsumerThatHasNotPolled(t *testing.T) {
	t.Parallel()
	c, n := alone(t)
	poll := pollOf("", 0)
	poll.TagFilter = "paid"
	n.Send("t", nodetest.Messages("m", 1)...)
	n.Receive(poll)
	must(brokerOf(n).Presence(c.Context(), &apipb.Presence{Group: "g", ClientId: "full"}))(t)
	if progress := must(n.Admin().ResetGroup(c.Context(), &apipb.ResetRequest{Topic: "t", Group: "g"}))(t); len(progress.Filters) != 1 {
		t.Fatalf("the group has the filters %v", progress.Filters)
	}
}
