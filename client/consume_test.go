package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func awaitGroup(cluster *nodetest.Cluster, c *client.Client, backlog, inFlight, deadLetters int64) {
	cluster.Eventually(func() error {
		group, err := c.Admin().Group(cluster.Context(), "g")
		if err == nil && (group.Backlog != backlog || group.InFlight != inFlight || group.DeadLetters != deadLetters) {
			return fmt.Errorf("the group is %+v", group)
		}
		return err
	})
}

func quickRetries(t *testing.T, c *client.Client, attempts uint32) {
	must(t, c.Admin().CreateGroup(t.Context(), "g", client.GroupConfig{MaxAttempts: &attempts, Backoff: []time.Duration{time.Millisecond}}))
}

func TestEachKeyIsHandledInOrderThroughFailuresAndAFailover(t *testing.T) {
	cluster, c := start(t, 3)
	quickRetries(t, c, 2)
	const keys, each = 3, 60
	var messages []client.Message
	for i := range keys * each {
		messages = append(messages, client.Message{MessageGroup: strconv.Itoa(i % keys), Body: []byte(strconv.Itoa(i / keys))})
	}
	send(t, c, messages...)
	var mu sync.Mutex
	next, halfway := map[string]int{}, make(chan struct{})
	consume(t, c, client.Subscription{}, func(_ context.Context, d *client.Delivery) error {
		mu.Lock()
		defer mu.Unlock()
		number, _ := strconv.Atoi(string(d.Body))
		wantAttempt := 1
		if number%25 == 20 {
			if wantAttempt = 2; d.Attempt == 1 {
				return errors.New("planned")
			}
		}
		if number != next[d.MessageGroup] || d.Attempt != wantAttempt {
			t.Errorf("key %s got message %d, attempt %d, in place of %d", d.MessageGroup, number, d.Attempt, next[d.MessageGroup])
		}
		if next[d.MessageGroup]++; d.MessageGroup == "0" && number == each/2 {
			close(halfway)
		}
		return nil
	})
	receive(t, cluster, halfway)
	cluster.Leader().Crash()
	awaitGroup(cluster, c, 0, 0, 0)
}

func TestWhatAHandlerReturnsDecides(t *testing.T) {
	cluster, c := start(t, 1)
	quickRetries(t, c, 2)
	send(t, c, text("fail"), text("panic"), text("reject"), text("postpone"))
	var mu sync.Mutex
	attempts := map[string][]int{}
	stop := consume(t, c, client.Subscription{}, func(_ context.Context, d *client.Delivery) error {
		mu.Lock()
		defer mu.Unlock()
		body := string(d.Body)
		switch attempts[body] = append(attempts[body], d.Attempt); {
		case body == "fail":
			return errors.New("planned")
		case body == "panic":
			panic("planned")
		case body == "reject":
			return fmt.Errorf("wrapped: %w", client.Reject(errors.New("planned")))
		case len(attempts[body]) < 3:
			return client.Postpone(time.Millisecond)
		}
		return nil
	})
	awaitGroup(cluster, c, 0, 0, 3)
	stop()
	if got := fmt.Sprint(attempts); got != "map[fail:[1 2] panic:[1 2] postpone:[1 1 1] reject:[1]]" {
		t.Errorf("the attempts were %s", got)
	}

	letters := map[string]*client.Delivery{}
	for letter, err := range c.Admin().DeadLetters(t.Context(), "g") {
		must(t, err)
		letters[string(letter.Body)] = letter
	}
	if len(letters) != 3 || letters["fail"].Topic != "t" || letters["fail"].Attempt != 2 {
		t.Fatalf("the dead letters are %v", letters)
	}
	none, _ := c.Admin().Purge(t.Context(), "g")
	purged, _ := c.Admin().Purge(t.Context(), "g", letters["panic"].ID)
	if redriven, err := c.Admin().RedriveAll(t.Context(), "g"); none != 0 || purged != 1 || redriven != 2 || err != nil {
		t.Errorf("purged %d and %d, redrove %d, %v", none, purged, redriven, err)
	}
}

func TestASlowConsumerTakesOnlyWhatItWorksOnAndStopsWithoutSpendingAttempts(t *testing.T) {
	cluster, c := start(t, 1)
	send(t, c, slices.Repeat([]client.Message{text("job")}, 10)...)
	started := make(chan struct{}, 10)
	stop := consume(t, c, client.Subscription{Concurrency: 2}, func(ctx context.Context, _ *client.Delivery) error {
		started <- struct{}{}
		<-ctx.Done()
		return ctx.Err()
	})
	receive(t, cluster, started)
	receive(t, cluster, started)
	awaitGroup(cluster, c, 10, 2, 0)
	stop()
	for _, delivery := range cluster.Leader().Take("t", "g", 10, time.Minute) {
		if delivery.Attempt != 1 {
			t.Errorf("offset %d is at attempt %d", delivery.Offset, delivery.Attempt)
		}
	}
}

func TestLongASlowHandlerKeepsItsMessage(t *testing.T) {
	cluster, c := start(t, 1)
	id := send(t, c, text("job")).ID
	acked, got := make(chan error, 1), make(inbox)
	consume(t, c, client.Subscription{Concurrency: 1, OnAck: func(_ string, err error) { acked <- err }}, got.handle)
	cluster.Eventually(func() error {
		found, err := cluster.Leader().Admin().FindMessages(t.Context(), &apipb.FindRequest{MessageId: id})
		if fates := found.GetFound()[0].GetFates(); len(fates) == 0 || time.Until(time.UnixMilli(fates[0].GetNextVisibleMs())) < time.Hour {
			return fmt.Errorf("the lease is %v, %w", fates, err)
		}
		return nil
	})
	receive(t, cluster, got)
	must(t, receive(t, cluster, acked))
}

func TestALiteConsumerGetsOnlyItsLiteTopics(t *testing.T) {
	cluster, c := start(t, 1)
	chat := func(name, body string) client.Message { return client.Message{LiteTopic: name, Body: []byte(body)} }
	send(t, c, chat("a", "a1"), chat("b", "b1"), chat("a", "a2"))
	consumer, got := c.LiteConsumer(client.Subscription{Topic: "t", Group: "g"}), make(inbox)
	must(t, consumer.Subscribe(t.Context(), "a"))
	background(t, func(ctx context.Context) error { return consumer.Consume(ctx, got.handle) })
	want := func(body string) {
		t.Helper()
		if d := receive(t, cluster, got); string(d.Body) != body {
			t.Fatalf("got %s in place of %s", d.Body, body)
		}
	}
	want("a1")
	want("a2")
	must(t, consumer.Unsubscribe(t.Context(), "a"))
	send(t, c, chat("a", "a3"))
	must(t, consumer.Subscribe(t.Context(), "b"))
	want("b1")
}

func TestAnotherProducerDecidesAnAbandonedTransaction(t *testing.T) {
	cluster, c := start(t, 3)
	cluster.Leader().Set(&apipb.Settings{TxnCheckAfterMs: new(int64(500))})
	begin := func(body string) *client.Transaction {
		open, err := c.Begin(t.Context(), "t", text(body))
		must(t, err)
		return open
	}
	undone := begin("rolled back")
	must(t, undone.Rollback(t.Context()))
	wantKind(t, undone.Commit(t.Context()), client.ErrInvalid)
	begin("abandoned")
	must(t, c.Close())

	other, got := connect(t, client.Config{Servers: []string{cluster.Follower().Address}}), make(inbox)
	background(t, func(ctx context.Context) error {
		return other.AnswerChecks(ctx, "t", func(_ context.Context, half *client.Delivery) client.Decision {
			if string(half.Body) == "abandoned" {
				return client.Commit
			}
			return client.Undecided
		})
	})
	consume(t, other, client.Subscription{}, got.handle)
	if d := receive(t, cluster, got); string(d.Body) != "abandoned" || d.Offset != 0 {
		t.Errorf("got %+v", d)
	}
}

func TestAUserDoesOnlyWhatItsGrantsAllow(t *testing.T) {
	t.Parallel()
	cluster := nodetest.StartSecured(t, 1)
	config := client.Config{Servers: []string{cluster.Leader().Address}, TLS: cluster.TLS(), AccessKey: "shop", Secret: "wrong"}
	secret := cluster.AddUser("shop", &apipb.Grant{Right: apipb.Right_RIGHT_SEND, Topics: "t"})
	_, err := client.Connect(t.Context(), config)
	wantKind(t, err, client.ErrDenied)
	config.Secret = secret
	c := connect(t, config)
	send(t, c, text("a"))
	_, err = c.Send(t.Context(), "other", text("a"))
	wantKind(t, err, client.ErrDenied)
	wantKind(t, c.Consume(t.Context(), client.Subscription{Topic: "t", Group: "g"}, make(inbox).handle), client.ErrDenied)
	wantKind(t, c.AnswerChecks(t.Context(), "other", nil), client.ErrDenied)
}

func TestTopicsAndGroupsKeepTheirSettings(t *testing.T) {
	_, c := start(t, 1)
	admin, ctx := c.Admin(), t.Context()
	must(t, admin.CreateTopic(ctx, "t", client.TopicConfig{Type: client.FIFO, Retention: new(time.Hour)}))
	wantKind(t, admin.CreateTopic(ctx, "t", client.TopicConfig{}), client.ErrExists)
	wantKind(t, admin.UpdateTopic(ctx, "t", client.TopicConfig{Type: "queue"}), client.ErrInvalid)
	must(t, admin.UpdateTopic(ctx, "t", client.TopicConfig{KeepUnacked: new(false)}))
	must(t, admin.CreateGroup(ctx, "g", client.GroupConfig{MaxHold: new(time.Minute), StartLatest: new(true)}, "t"))
	send(t, c, client.Message{MessageGroup: "k", Body: []byte("a")})
	var seen []string
	for topic, err := range admin.Topics(ctx) {
		must(t, err)
		seen = append(seen, fmt.Sprint(topic.Name, " ", topic.Config.Type, " ", *topic.Config.Retention, *topic.Config.KeepUnacked, topic.NextOffset))
	}
	for group, err := range admin.Groups(ctx) {
		must(t, err)
		seen = append(seen, fmt.Sprint(group.Name, " ", *group.Config.MaxHold, group.Backlog))
	}
	if want := []string{"t fifo 1h0m0s false 1", "g 1m0s 1"}; !slices.Equal(seen, want) {
		t.Errorf("got %q", seen)
	}
	must(t, admin.ResetGroup(ctx, "g", "t", time.Now().Add(time.Hour)))
	if group, err := admin.Group(ctx, "g"); group.Backlog != 0 || err != nil {
		t.Errorf("after a reset past the end: %+v, %v", group, err)
	}
	must(t, errors.Join(admin.DeleteGroup(ctx, "g"), admin.DeleteTopic(ctx, "t")))
	_, err := admin.Topic(ctx, "t")
	wantKind(t, err, client.ErrNotFound)
}

func TestARunThatIsTakenBackIsNotContinued(t *testing.T) {
	cluster, c := start(t, 1)
	const stuck, count = 30, 33 // By then the consumer takes runs.
	var messages []client.Message
	for i := range count {
		messages = append(messages, client.Message{ID: strconv.Itoa(i), MessageGroup: "k", Body: []byte("m")})
	}
	send(t, c, messages...)
	release, got := make(chan struct{}), make(inbox, 2*count)
	stop := consume(t, c, client.Subscription{}, func(ctx context.Context, d *client.Delivery) error {
		if got <- d; d.Offset == stuck {
			<-release
		}
		return nil
	})
	for range stuck + 1 {
		receive(t, cluster, got)
	}
	cluster.Eventually(func() error {
		if backlog := cluster.Leader().Group("g").Backlog; backlog != count-stuck {
			return fmt.Errorf("the backlog is %d", backlog)
		}
		return nil
	})
	_, err := cluster.Leader().Admin().SkipMessage(t.Context(), &apipb.SkipRequest{Topic: "t", Group: "g", TopicOffset: stuck, MessageId: strconv.Itoa(stuck)})
	must(t, err)
	awaitGroup(cluster, c, 0, 0, 1)
	close(release)
	send(t, c, client.Message{MessageGroup: "k", Body: []byte("last")})
	awaitGroup(cluster, c, 0, 0, 1)
	if stop(); len(got) != count-stuck {
		t.Errorf("%d messages came after the skipped one, in place of %d", len(got), count-stuck)
	}
}
