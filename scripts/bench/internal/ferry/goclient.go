package ferry

import (
	"context"
	"fmt"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// GoClient implements system.GoClientServer.
func (c *Cluster) GoClient() system.Cluster { return goCluster{c} }

type goCluster struct{ *Cluster }

// Create gives the client one node's address, and leaves it to find the leader.
func (c goCluster) Create(ctx context.Context, spec system.Spec) (system.Topic, error) {
	connected, err := client.Connect(ctx, client.Config{
		Servers: []string{c.nodes[c.size-1].Address}, TLS: c.client.TLS, AccessKey: c.client.Key, Secret: c.client.Secret,
	})
	if err != nil {
		return nil, err
	}
	topic := goTopic{connected, spec.Name}
	if err := connected.Admin().CreateTopic(ctx, spec.Name, client.TopicConfig{Shards: uint32(spec.Shards)}); err != nil {
		topic.Close()
		return nil, fmt.Errorf("create topic %s: %w", spec.Name, err)
	}
	return topic, nil
}

type goTopic struct {
	client *client.Client
	name   string
}

// Send gives the client one message a call from one goroutine, as the NATS generator does.
func (t goTopic) Send(ctx context.Context, sending system.SendConfig, feed system.Feed) error {
	type sent struct {
		request system.Request
		last    client.Pending
	}
	window, unanswered, answered := make(chan struct{}, sending.InFlight), make(chan sent, sending.InFlight), make(chan struct{})
	go func() {
		defer close(answered)
		for s := range unanswered {
			_, err := s.last.Wait(ctx)
			feed.Done(s.request, err)
			<-window
		}
	}()
	defer func() { <-answered }()
	defer close(unanswered)
	for {
		window <- struct{}{}
		request, more := feed.Next()
		if !more {
			return t.client.Flush(ctx)
		}
		s := sent{request: request}
		for number := request.First; number < request.First+sending.Batch; number++ {
			var err error
			if s.last, err = t.client.SendAsync(ctx, t.name, client.Message{ID: sending.Ledger.ID(number), Body: sending.Ledger.Body(number)}); err != nil {
				return err
			}
		}
		unanswered <- s
	}
}

// Subscribe uses only the Group of reading, and the client's defaults.
func (t goTopic) Subscribe(ctx context.Context, reading system.ConsumeConfig) (system.Consumer, error) {
	if err := t.client.Admin().CreateGroup(ctx, reading.Group, client.GroupConfig{}); err != nil {
		return nil, fmt.Errorf("create group %s: %w", reading.Group, err)
	}
	return func(ctx context.Context, sink system.Sink) error {
		onAck := func(_ string, err error) {
			if err == nil {
				sink.Confirmed(1)
			}
		}
		return t.client.Consume(ctx, client.Subscription{Topic: t.name, Group: reading.Group, OnAck: onAck}, func(_ context.Context, d *client.Delivery) error {
			sink.Received(d.ID, d.Body)
			return nil
		})
	}, nil
}

func (t goTopic) Close() { _ = t.client.Close() } // Send has reported any failure.
