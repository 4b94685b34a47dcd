package client_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/internal/nodetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantKind(t *testing.T, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Errorf("got %v, which is not %q", err, kind)
	}
}

// start gives the client one address, which is a follower's if there is one.
func start(t *testing.T, nodes int) (*nodetest.Cluster, *client.Client) {
	t.Parallel()
	cluster := nodetest.Start(t, nodes)
	seed := cluster.Leader()
	if nodes > 1 {
		seed = cluster.Follower()
	}
	return cluster, connect(t, client.Config{Servers: []string{seed.Address}})
}

func connect(t *testing.T, config client.Config) *client.Client {
	config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	c, err := client.Connect(t.Context(), config)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func text(body string) client.Message { return client.Message{Body: []byte(body)} }

func send(t *testing.T, c *client.Client, messages ...client.Message) (last client.Receipt) {
	t.Helper()
	receipts, err := c.SendBatch(t.Context(), "t", messages)
	must(t, err)
	return receipts[len(receipts)-1]
}

// background runs a consumer or a checker. Its stop waits for it.
func background(t *testing.T, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := run(ctx); err != nil {
			t.Error(err)
		}
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return stop
}

func consume(t *testing.T, c *client.Client, subscription client.Subscription, handle client.Handler) (stop func()) {
	subscription.Topic, subscription.Group = "t", "g"
	return background(t, func(ctx context.Context) error { return c.Consume(ctx, subscription, handle) })
}

// inbox is a handler that passes each delivery on, and acks it.
type inbox chan *client.Delivery

func (i inbox) handle(ctx context.Context, d *client.Delivery) error {
	select {
	case i <- d:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func receive[T any](t *testing.T, cluster *nodetest.Cluster, from chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-cluster.Context().Done():
		t.Fatal("nothing came")
	}
	return value
}
