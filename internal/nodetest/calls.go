package nodetest

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// The helpers in this file fail the test if their call fails.

// Messages makes messages whose id and body are both the prefix and a number.
func Messages(prefix string, count int) []*apipb.Message {
	messages := make([]*apipb.Message, count)
	for i := range messages {
		id := fmt.Sprintf("%s%d", prefix, i)
		messages[i] = &apipb.Message{Id: id, Body: []byte(id)}
	}
	return messages
}

// Bodies lists the bodies of deliveries, in their order.
func Bodies(deliveries []*apipb.Delivery) (bodies []string) {
	for _, delivery := range deliveries {
		bodies = append(bodies, string(delivery.Message.Body))
	}
	return bodies
}

func (n *Node) must(call string, err error) {
	n.cluster.t.Helper()
	if err != nil {
		n.cluster.t.Fatalf("%s through %s: %v", call, n.Name, err)
	}
}

// Send sends one batch.
func (n *Node) Send(topic string, messages ...*apipb.Message) []*apipb.Receipt {
	n.cluster.t.Helper()
	response, err := n.Admin().Send(n.cluster.Context(), &apipb.SendRequest{Topic: topic, Messages: messages})
	n.must("send", err)
	return response.Receipts
}

// Receive makes one call.
func (n *Node) Receive(request *apipb.ReceiveRequest) []*apipb.Delivery {
	n.cluster.t.Helper()
	response, err := n.Admin().Receive(n.cluster.Context(), request)
	n.must("receive", err)
	return response.Deliveries
}

// Take receives until it has leased count messages.
func (n *Node) Take(topic, group string, count int, lease time.Duration) (taken []*apipb.Delivery) {
	n.cluster.t.Helper()
	n.cluster.Eventually(func() error {
		taken = append(taken, n.Receive(&apipb.ReceiveRequest{
			Topic: topic, Group: group, MaxMessages: uint32(count - len(taken)), InvisibleMs: lease.Milliseconds(),
		})...)
		if len(taken) < count {
			return fmt.Errorf("group %s has received %d of %d messages from %s", group, len(taken), count, topic)
		}
		return nil
	})
	return taken
}

// Ack acks deliveries from one topic.
func (n *Node) Ack(group string, deliveries ...*apipb.Delivery) {
	n.cluster.t.Helper()
	request := &apipb.AckRequest{Topic: deliveries[0].Topic, Group: group}
	for _, delivery := range deliveries {
		request.Handles = append(request.Handles, delivery.Handle)
	}
	response, err := n.Admin().Ack(n.cluster.Context(), request)
	n.must("ack", err)
	for i, result := range response.Results {
		if result.Code != apipb.Code_CODE_UNSPECIFIED {
			n.cluster.t.Fatalf("ack %s through %s: %v", deliveries[i].Message.Id, n.Name, result)
		}
	}
}

// ChangeInvisible moves the end of a delivery's lease.
func (n *Node) ChangeInvisible(group string, delivery *apipb.Delivery, invisible time.Duration) {
	n.cluster.t.Helper()
	_, err := n.Admin().ChangeInvisible(n.cluster.Context(), &apipb.ChangeInvisibleRequest{
		Topic: delivery.Topic, Group: group, Handle: delivery.Handle, InvisibleMs: invisible.Milliseconds(),
	})
	n.must("change the invisible time", err)
}

// CreateGroup makes a group.
func (n *Node) CreateGroup(name string, config *apipb.GroupConfig) {
	n.cluster.t.Helper()
	_, err := n.Admin().CreateGroup(n.cluster.Context(), &apipb.GroupRequest{Name: name, Config: config})
	n.must("create a group", err)
}

// Set changes replicated settings.
func (n *Node) Set(settings *apipb.Settings) {
	n.cluster.t.Helper()
	_, err := n.Admin().SetSettings(n.cluster.Context(), settings)
	n.must("change the settings", err)
}

// Topic describes a topic.
func (n *Node) Topic(name string) *apipb.Topic {
	n.cluster.t.Helper()
	topic, err := n.Admin().DescribeTopic(n.cluster.Context(), &apipb.Name{Name: name})
	n.must("describe a topic", err)
	return topic
}

// Group describes a group.
func (n *Node) Group(name string) *apipb.Group {
	n.cluster.t.Helper()
	group, err := n.Admin().DescribeGroup(n.cluster.Context(), &apipb.Name{Name: name})
	n.must("describe a group", err)
	return group
}

// DeadLetters returns the first page of a group's dead letters.
func (n *Node) DeadLetters(group string) []*apipb.Delivery {
	n.cluster.t.Helper()
	list, err := n.Admin().ListDeadLetters(n.cluster.Context(), &apipb.DeadLettersRequest{Group: group})
	n.must("list dead letters", err)
	return list.Deliveries
}

// AwaitMetric waits until a metric has a value on every reachable node.
func (c *Cluster) AwaitMetric(name string, want float64) {
	c.t.Helper()
	c.Eventually(func() error {
		for _, n := range c.Reachable() {
			if got := n.Metric(name); got != want {
				return fmt.Errorf("%s is %v on %s, not %v", name, got, n.Name, want)
			}
		}
		return nil
	})
}
