package rmq

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

const (
	// pollTime is the shortest that RocketMQ allows.
	pollTime = 5 * time.Second
	// heartbeatEvery is the official clients' period.
	heartbeatEvery = 10 * time.Second
)

var everything = &rmqpb.FilterExpression{Type: rmqpb.FilterType_TAG, Expression: "*"}

// group is a simple consumer with several polls at once.
type group struct {
	*Topic
	reading  system.ConsumeConfig
	resource *rmqpb.Resource
	sink     system.Sink
}

// Subscribe makes a group. Where the server caps a poll, more pollers hold the same number of messages.
func (t *Topic) Subscribe(ctx context.Context, reading system.ConsumeConfig) (system.Consumer, error) {
	if err := t.config.CreateGroup(ctx, reading.Group); err != nil {
		return nil, fmt.Errorf("create group %s: %w", reading.Group, err)
	}
	if limit := t.config.ReceiveLimit; reading.Batch > limit {
		reading.Pollers, reading.Batch = reading.Pollers*reading.Batch/limit, limit
	}
	reading.Pollers = max(reading.Pollers, len(t.config.Names))
	return func(ctx context.Context, sink system.Sink) error {
		g := &group{Topic: t, reading: reading, resource: &rmqpb.Resource{Name: reading.Group}, sink: sink}
		if err := g.run(ctx); ctx.Err() == nil {
			return err
		}
		return nil
	}, nil
}

func (g *group) run(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(g.asNewClient(ctx))
	defer fail(nil)
	if err := g.sendSettings(ctx); err != nil {
		return fmt.Errorf("send settings: %w", err)
	}
	var workers sync.WaitGroup
	workers.Go(func() { g.heartbeat(ctx) })
	for i := range g.reading.Pollers {
		workers.Go(func() { fail(g.poll(ctx, g.queues[i%len(g.queues)])) })
	}
	workers.Wait()
	return context.Cause(ctx)
}

// sendSettings opens a Telemetry stream until ctx ends. RocketMQ serves no poll without one.
func (g *group) sendSettings(ctx context.Context) error {
	stream, err := g.service.Telemetry(ctx)
	if err != nil {
		return err
	}
	subscription := &rmqpb.Subscription{Group: g.resource, LongPollingTimeout: durationpb.New(pollTime)}
	for _, name := range g.config.Names {
		subscription.Subscriptions = append(subscription.Subscriptions, &rmqpb.SubscriptionEntry{Topic: &rmqpb.Resource{Name: name}, Expression: everything})
	}
	err = stream.Send(&rmqpb.TelemetryCommand{Command: &rmqpb.TelemetryCommand_Settings{Settings: &rmqpb.Settings{
		ClientType: rmqpb.ClientType_SIMPLE_CONSUMER.Enum(), AccessPoint: g.endpoints, RequestTimeout: durationpb.New(3 * time.Second),
		UserAgent: &rmqpb.UA{Language: rmqpb.Language_GOLANG, Version: "5.1.4", Platform: "linux", Hostname: "bench"},
		PubSub:    &rmqpb.Settings_Subscription{Subscription: subscription},
	}}})
	if err != nil {
		return err
	}
	answer, err := stream.Recv()
	return outcome(answer.GetStatus(), err)
}

func (g *group) heartbeat(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(heartbeatEvery):
			// A lost heartbeat matters only if polls then fail, and those are reported.
			_, _ = g.service.Heartbeat(ctx, &rmqpb.HeartbeatRequest{Group: g.resource, ClientType: rmqpb.ClientType_SIMPLE_CONSUMER})
		}
	}
}

// poll receives and acks until a call fails. Both servers serve the whole topic from any one queue.
func (g *group) poll(ctx context.Context, queue *rmqpb.MessageQueue) error {
	request := &rmqpb.ReceiveMessageRequest{
		Group: g.resource, MessageQueue: queue, FilterExpression: everything, BatchSize: int32(g.reading.Batch),
		InvisibleDuration: durationpb.New(system.Lease), LongPollingTimeout: durationpb.New(pollTime),
	}
	ack := func(entries []*rmqpb.AckMessageEntry) error { return g.ack(ctx, queue.Topic, entries) }
	if g.reading.Acks == system.SingleAcks {
		var stop func()
		ack, stop = oneByOne(g.reading.Batch, ack)
		defer stop()
	}
	var entries []*rmqpb.AckMessageEntry
	for {
		var err error
		entries, err = g.receive(ctx, request, entries[:0])
		if errors.Is(err, system.ErrBusy) {
			time.Sleep(20 * time.Millisecond) // As the Java client does.
			continue
		}
		if err != nil {
			return fmt.Errorf("receive: %w", err)
		}
		if len(entries) == 0 {
			continue
		}
		if err := ack(entries); err != nil {
			return fmt.Errorf("ack: %w", err)
		}
	}
}

func (g *group) receive(ctx context.Context, request *rmqpb.ReceiveMessageRequest, entries []*rmqpb.AckMessageEntry) ([]*rmqpb.AckMessageEntry, error) {
	ctx, cancel := context.WithTimeout(ctx, pollTime+system.SendTimeout)
	defer cancel()
	stream, err := g.service.ReceiveMessage(ctx, request)
	if err != nil {
		return entries, err
	}
	var status *rmqpb.Status
	var response rmqpb.ReceiveMessageResponse
	for {
		response.Content = nil
		switch err := stream.RecvMsg(&response); {
		case errors.Is(err, io.EOF) && status.GetCode() == rmqpb.Code_MESSAGE_NOT_FOUND:
			return entries, nil
		case errors.Is(err, io.EOF):
			return entries, outcome(status, nil)
		case err != nil:
			return entries, err
		case response.GetStatus() != nil:
			status = response.GetStatus()
		case response.GetMessage() != nil:
			properties := response.GetMessage().GetSystemProperties()
			g.sink.Received(properties.GetMessageId(), response.GetMessage().Body)
			entries = append(entries, &rmqpb.AckMessageEntry{MessageId: properties.GetMessageId(), ReceiptHandle: properties.GetReceiptHandle()})
		}
	}
}

func (g *group) ack(ctx context.Context, topic *rmqpb.Resource, entries []*rmqpb.AckMessageEntry) error {
	ctx, cancel := context.WithTimeout(ctx, system.SendTimeout)
	defer cancel()
	err := withRetries(func() (*rmqpb.Status, error) {
		response, err := g.service.AckMessage(ctx, &rmqpb.AckMessageRequest{Group: g.resource, Topic: topic, Entries: entries})
		for _, entry := range response.GetEntries() {
			if entry.GetStatus().GetCode() != rmqpb.Code_OK {
				return entry.GetStatus(), err
			}
		}
		return response.GetStatus(), err
	})
	if err != nil {
		return err
	}
	g.sink.Confirmed(len(entries))
	return nil
}

// oneByOne splits an ack of up to width entries into concurrent single acks. It reuses its goroutines until
// stop, since each new one would have to grow its stack.
func oneByOne(width int, ack func([]*rmqpb.AckMessageEntry) error) (_ func([]*rmqpb.AckMessageEntry) error, stop func()) {
	work, results := make(chan []*rmqpb.AckMessageEntry, width), make(chan error, width)
	for range width {
		go func() {
			for entry := range work {
				results <- ack(entry)
			}
		}()
	}
	return func(entries []*rmqpb.AckMessageEntry) (failure error) {
		for i := range entries {
			work <- entries[i : i+1]
		}
		for range entries {
			if err := <-results; err != nil {
				failure = err
			}
		}
		return failure
	}, func() { close(work) }
}
