package server_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// ordered records what each message group was handed, as its messages' numbers.
type ordered struct {
	mu    sync.Mutex
	byKey map[string][]int
	count atomic.Int64
}

func keyed(key string, number int) *apipb.Message {
	id := fmt.Sprint(key, " ", number)
	return &apipb.Message{Id: id, Body: []byte(id), MessageGroup: key}
}

// consume receives and acks, as a new client each time, until all have had total.
func (o *ordered) consume(t *testing.T, n *nodetest.Node, total int64) {
	for round := 0; o.count.Load() < total && !t.Failed(); round++ {
		got := n.Receive(&apipb.ReceiveRequest{
			Topic: "t", Group: "g", ClientId: fmt.Sprint(n.Name, "-", round), MaxMessages: 100, InvisibleMs: 12 * time.Hour.Milliseconds(), WaitMs: 50,
		})
		o.mu.Lock()
		for _, delivery := range got {
			var key string
			var number int
			if _, err := fmt.Sscan(string(delivery.Message.Body), &key, &number); err != nil {
				t.Error(err)
			}
			o.byKey[key] = append(o.byKey[key], number)
		}
		o.mu.Unlock()
		if len(got) > 0 {
			n.Ack("g", got...)
			o.count.Add(int64(len(got)))
		}
	}
}

func (o *ordered) drain(t *testing.T, c *nodetest.Cluster, total int64) {
	var consumers sync.WaitGroup
	for _, n := range c.Reachable() {
		consumers.Go(func() { o.consume(t, n, total) })
	}
	consumers.Wait()
}

func TestLongAStuckMessageGroupHoldsUpOnlyItself(t *testing.T) {
	t.Parallel()
	const keys = 1000
	c := nodetest.Start(t, 3)
	c.Leader().CreateGroup("g", &apipb.GroupConfig{MaxAttempts: new(uint32(1))})
	for number := range 3 {
		var batch []*apipb.Message
		for key := range keys {
			batch = append(batch, keyed(fmt.Sprint("k", key), number))
		}
		c.Leader().Send("t", batch...)
	}
	c.Leader().Take("t", "g", 1, time.Hour)

	seen := &ordered{byKey: make(map[string][]int)}
	seen.drain(t, c, 3*(keys-1))
	for key := 1; key < keys; key++ {
		if got := seen.byKey[fmt.Sprint("k", key)]; !slices.Equal(got, []int{0, 1, 2}) {
			t.Fatalf("key %d got %v", key, got)
		}
	}
	if got := seen.byKey["k0"]; got != nil {
		t.Fatalf("the stuck key got %v", got)
	}

	failOver(c)
	c.Advance(time.Hour)
	seen.drain(t, c, 3*keys-1)
	if dead := nodetest.Bodies(c.Leader().DeadLetters("g")); !slices.Equal(seen.byKey["k0"], []int{1, 2}) || !slices.Equal(dead, []string{"k0 0"}) {
		t.Errorf("the stuck key went on with %v, and %v is dead", seen.byKey["k0"], dead)
	}
	c.Verify()
}

func TestOrderNeedsNoFlagOnTheGroup(t *testing.T) {
	t.Parallel()
	const each = 30
	c := nodetest.Start(t, 3)
	if _, err := c.Leader().Admin().CreateTopic(c.Context(), &apipb.TopicRequest{
		Name: "t", Config: &apipb.TopicConfig{Type: apipb.TopicType_TOPIC_TYPE_FIFO.Enum()},
	}); err != nil {
		t.Fatal(err)
	}
	var want []int
	var batch []*apipb.Message
	for number := range each {
		want, batch = append(want, number), append(batch, keyed("batched", number))
	}
	seen := &ordered{byKey: make(map[string][]int)}
	var draining sync.WaitGroup
	draining.Go(func() { seen.drain(t, c, 2*each) })
	c.Follower().Send("t", batch...)
	for number := range each {
		c.Follower().Send("t", keyed("single", number))
	}
	draining.Wait()
	if !slices.Equal(seen.byKey["batched"], want) || !slices.Equal(seen.byKey["single"], want) {
		t.Errorf("the order was %v", seen.byKey)
	}
}
