package server_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// These are steps of TestLongMessagesAcrossShards.

// goClient knows one node, and nothing of the topic.
func (w *wideTopic) goClient() *client.Client {
	c, err := client.Connect(w.c.Context(), client.Config{Servers: []string{w.via().Address}, Logger: slog.New(slog.NewTextHandler(w.Output(), nil))})
	must(w.T, err)
	w.Cleanup(func() { _ = c.Close() })
	return c
}

func (w *wideTopic) clientSends() {
	const count, resumed = 2500, 100
	ctx, messages := w.c.Context(), make([]client.Message, count)
	for i := range messages {
		if messages[i] = (client.Message{ID: strconv.Itoa(i), Body: []byte("x")}); i%2 == 0 {
			messages[i].MessageGroup = strconv.Itoa(i % 14)
		}
	}
	// The first batches leave before the client knows that the topic has two shards.
	producer, pending := w.goClient(), make([]client.Pending, count)
	for i, message := range messages {
		var err error
		pending[i], err = producer.SendAsync(ctx, w.name, message)
		must(w.T, err)
	}
	receipts, last := make([]client.Receipt, count), map[int]int64{}
	for i := range pending {
		var err error
		receipts[i], err = pending[i].Wait(ctx)
		must(w.T, err)
		if before, seen := last[receipts[i].Shard]; seen && receipts[i].Offset != before+1 {
			w.Fatalf("message %d got %+v after offset %d", i, receipts[i], before)
		}
		last[receipts[i].Shard] = receipts[i].Offset
	}
	// A load that resumes has other batches, and each message still meets its first copy.
	at := count - resumed
	stored, _, err := w.goClient().SendAll(ctx, w.name, slices.Values(messages[at:]), func(again []client.Receipt) {
		for _, receipt := range again {
			if first := receipts[at]; !receipt.Duplicate || receipt.Shard != first.Shard || receipt.Offset != first.Offset || receipt.Shards != 2 {
				w.Fatalf("message %d got %+v, and then %+v", at, first, receipt)
			}
			at++
		}
	})
	if err != nil || stored != resumed || len(last) != 2 {
		w.Errorf("SendAll stored %d with %v, on %d shards", stored, err, len(last))
	}

	_, err = producer.SendBatch(ctx, w.name, []client.Message{{Body: []byte("x"), MessageGroup: keyAt(0, "k")}, {Body: []byte("x"), MessageGroup: keyAt(1, "k")}})
	if !errors.Is(err, client.ErrInvalid) {
		w.Errorf("a batch for both shards gave %v", err)
	}
	clash := []client.Message{{ID: keyAt(0, "new"), Body: []byte("x")}, {ID: keyAt(1, "taken"), Body: []byte("other")}}
	w.send(&apipb.Message{Id: clash[1].ID})
	if stored, unknown, err := producer.SendAll(ctx, w.name, slices.Values(clash), nil); stored != 0 || unknown != 2 || !errors.Is(err, client.ErrExists) {
		w.Errorf("a load that one shard refused gave %d stored, %d unknown and %v", stored, unknown, err)
	}
	w.clientReplacesInOrder(producer)
}

// clientReplacesInOrder alternates a timer of one shard with a replace of its second key on the other.
func (w *wideTopic) clientReplacesInOrder(producer *client.Client) {
	ctx, second := w.c.Context(), keyAt(1, "k")
	timer := client.Message{Body: []byte("x"), Delay: time.Hour, Keys: []string{keyAt(0, "k"), second}}
	replace := client.Message{Body: []byte("x"), Delay: time.Hour, Keys: []string{second}, Replace: true}
	messages := []client.Message{timer, replace, timer, timer, replace}
	var pending []client.Pending
	for _, message := range messages {
		sent, err := producer.SendAsync(ctx, w.name, message)
		must(w.T, err)
		pending = append(pending, sent)
	}
	var replaced []int
	for _, sent := range pending {
		receipt, err := sent.Wait(ctx)
		must(w.T, err)
		replaced = append(replaced, receipt.Replaced)
	}
	_, _, err := producer.SendAll(ctx, w.name, slices.Values(messages), func(receipts []client.Receipt) {
		for _, receipt := range receipts {
			replaced = append(replaced, receipt.Replaced)
		}
	})
	if want := []int{0, 1, 0, 0, 3, 0, 2, 0, 0, 3}; err != nil || !slices.Equal(replaced, want) {
		w.Errorf("the messages replaced %v timers (%v), want %v", replaced, err, want)
	}
}

// callsTo counts the calls of one method that have ended on a node's client port.
func callsTo(n *nodetest.Node, method string) (count float64) {
	families, _ := n.Running.Metrics().Registry.Gather()
	for _, family := range families {
		for _, metric := range family.Metric {
			if family.GetName() == "ferry_calls_total" && metric.Label[1].GetValue() == method {
				count += metric.GetCounter().GetValue()
			}
		}
	}
	return count
}

func (w *wideTopic) consumeInClient(c *client.Client, subscription client.Subscription, handle client.Handler) {
	ctx, stop := context.WithCancel(w.c.Context())
	var consuming sync.WaitGroup
	subscription.Topic, subscription.Group = w.name, w.name+"-client"
	consuming.Go(func() {
		if err := c.Consume(ctx, subscription, handle); err != nil {
			w.Error(err)
		}
	})
	w.Cleanup(func() {
		stop()
		consuming.Wait()
	})
}

func (w *wideTopic) clientConsumes() {
	c, acked := w.goClient(), make(chan string, 1000)
	w.consumeInClient(c, client.Subscription{OnAck: func(id string, _ error) { acked <- id }}, func(context.Context, *client.Delivery) error { return nil })
	for place, shard := range w.shards {
		w.c.Eventually(func() error {
			leader := w.c.ShardLeader(shard)
			sends, acks := callsTo(leader, "Send"), callsTo(leader, "Ack")
			for range 3 {
				receipt, err := c.Send(w.c.Context(), w.name, client.Message{Body: []byte("x"), MessageGroup: keyAt(place, "k")})
				must(w.T, err)
				if id := w.await(acked); id != receipt.ID {
					w.Fatalf("%s was sent, and %s acked", receipt.ID, id)
				}
			}
			if sends, acks = callsTo(leader, "Send")-sends, callsTo(leader, "Ack")-acks; sends < 3 || acks < 3 {
				return fmt.Errorf("the leader of shard %d took %v sends and %v acks of 3", shard, sends, acks)
			}
			return nil
		})
	}
	const backlog = 600
	for i := range backlog {
		_, err := c.SendAsync(w.c.Context(), w.name, client.Message{Body: []byte("x"), MessageGroup: strconv.Itoa(i % 50)})
		must(w.T, err)
	}
	for seen := map[string]bool{}; len(seen) < backlog; {
		seen[w.await(acked)] = true
	}
}

func (w *wideTopic) await(ids <-chan string) (id string) {
	w.Helper()
	select {
	case id = <-ids:
	case <-w.c.Context().Done():
		w.Fatal("nothing came")
	}
	return id
}

// holdInClient starts a consumer whose one handler holds a message of the second shard. Its result
// lets the handler go, and waits for the consumer to handle another message.
func (w *wideTopic) holdInClient() func(id string) {
	c, err := client.Connect(w.c.Context(), client.Config{Servers: []string{w.via().Address}, Timeout: time.Second, Logger: slog.New(slog.DiscardHandler)})
	must(w.T, err)
	w.Cleanup(func() { _ = c.Close() })
	handled, release := make(chan string, 10), make(chan struct{})
	w.consumeInClient(c, client.Subscription{Concurrency: 1}, func(ctx context.Context, d *client.Delivery) error {
		if handled <- d.ID; d.Shard == int(w.shards[1]) {
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		return nil
	})
	await := func(id string) {
		for w.await(handled) != id {
		}
	}
	await(keyAt(1, "held"))
	return func(id string) {
		close(release)
		await(id)
	}
}
