package client_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/ferrymq/ferry/client"
)

// dial connects to FERRY_SERVER, or to the node that `ferry dev` starts.
func dial(ctx context.Context) *client.Client {
	c, err := client.Connect(ctx, client.Config{Servers: []string{cmp.Or(os.Getenv("FERRY_SERVER"), "127.0.0.1:8081")}})
	check(err)
	return c
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// An order is cancelled unless it is paid in time.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	c := dial(ctx)
	defer func() { check(c.Close()) }()

	for _, order := range []string{"order-1", "order-2"} {
		_, err := c.Send(ctx, "deadlines", client.Message{Body: []byte(order), Keys: []string{order}, Delay: 30 * time.Minute})
		check(err)
	}
	// The first is paid.
	_, err := c.CancelKey(ctx, "deadlines", "order-1")
	check(err)
	// The second is brought forward, so that the example need not wait.
	for timer, err := range c.Timers(ctx, "deadlines", "order-2") {
		check(err)
		check(c.Reschedule(ctx, "deadlines", timer.Handle, time.Now()))
	}

	check(c.Consume(ctx, client.Subscription{Topic: "deadlines", Group: "shop"}, func(_ context.Context, d *client.Delivery) error {
		fmt.Printf("cancel %s\n", d.Body)
		stop()
		return nil
	}))
}

func ExampleClient_SendAsync() {
	ctx := context.Background()
	c := dial(ctx)
	defer func() { check(c.Close()) }()

	for i := range 1000 {
		_, err := c.SendAsync(ctx, "clicks", client.Message{Body: fmt.Appendf(nil, "click %d", i)})
		check(err)
	}
	check(c.Flush(ctx))
	topic, err := c.Admin().Topic(ctx, "clicks")
	check(err)
	fmt.Println(topic.NextOffset, "clicks")
}

func ExampleClient_LiteConsumer() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	c := dial(ctx)
	defer func() { check(c.Close()) }()

	_, err := c.Send(ctx, "chats", client.Message{LiteTopic: "chat-42", Body: []byte("hello")})
	check(err)
	gateway := c.LiteConsumer(client.Subscription{Topic: "chats", Group: "gateway"})
	check(gateway.Subscribe(ctx, "chat-42"))
	check(gateway.Consume(ctx, func(_ context.Context, d *client.Delivery) error {
		fmt.Printf("%s: %s\n", d.LiteTopic, d.Body)
		stop()
		return nil
	}))
}

func ExampleClient_Begin() {
	ctx := context.Background()
	c := dial(ctx)
	defer func() { check(c.Close()) }()

	// If a process dies between Begin and Commit, the cluster asks one that still runs.
	go func() {
		_ = c.AnswerChecks(ctx, "payments", func(context.Context, *client.Delivery) client.Decision {
			return client.Undecided // Look the payment up in the database here.
		})
	}()
	transaction, err := c.Begin(ctx, "payments", client.Message{Body: []byte("paid")})
	check(err)
	// Commit the database's transaction here.
	check(transaction.Commit(ctx))
	fmt.Println("committed")
}

// A report is made every night, by whichever worker gets its message.
func ExampleAdmin_CreateSchedule() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	c := dial(ctx)
	defer func() { check(c.Close()) }()

	nightly := client.ScheduleConfig{Topic: "jobs", Cron: "30 2 * * *", Zone: "Europe/Berlin", Message: client.Message{Body: []byte("report")}}
	err := c.Admin().CreateSchedule(ctx, "nightly-report", nightly)
	if errors.Is(err, client.ErrExists) {
		err = c.Admin().UpdateSchedule(ctx, "nightly-report", nightly)
	}
	check(err)
	// It is triggered, so that the example need not wait.
	_, err = c.Admin().TriggerSchedule(ctx, "nightly-report")
	check(err)

	check(c.Consume(ctx, client.Subscription{Topic: "jobs", Group: "workers"}, func(_ context.Context, d *client.Delivery) error {
		fmt.Printf("make the %s\n", d.Body) // d.Due is the tick.
		stop()
		return nil
	}))
}
