// Package shop is an application that cancels unpaid orders. It is built outside Ferry's module.
package shop

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/client"
)

const topic = "deadlines"

// Order gives an order 30 minutes to be paid.
func Order(ctx context.Context, c *client.Client, id string) error {
	_, err := c.Send(ctx, topic, client.Message{Body: []byte(id), Keys: []string{id}, Delay: 30 * time.Minute})
	return err
}

// Pay fails if the order's deadline has passed.
func Pay(ctx context.Context, c *client.Client, id string) error {
	_, err := c.CancelKey(ctx, topic, id)
	return err
}

// CancelUnpaid calls cancel for each order whose deadline passes, until ctx ends.
func CancelUnpaid(ctx context.Context, c *client.Client, cancel func(id string)) error {
	return c.Consume(ctx, client.Subscription{Topic: topic, Group: "shop"}, func(_ context.Context, d *client.Delivery) error {
		cancel(string(d.Body))
		return nil
	})
}
