package nats

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ferrymq/ferry/scripts/bench/internal/proc"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// prefetch is the minimum window of a consumer that acks in batches. NATS streams messages to one pull request
// where RocketMQ's protocol needs many polls, and is fastest with a deep window.
const prefetch = 4000

// Subscribe makes a pull consumer. One that acks is durable, with three replicas on disk.
func (t *topic) Subscribe(ctx context.Context, reading system.ConsumeConfig) (system.Consumer, error) {
	config := jetstream.ConsumerConfig{AckPolicy: jetstream.AckExplicitPolicy, AckWait: system.Lease, MaxAckPending: -1}
	if reading.Acks == system.AnyAcks {
		config = jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy, Replicas: 1, MemoryStorage: true}
	}
	if t.spec.Timers {
		config.FilterSubject = t.subject
	}
	var consumer jetstream.Consumer
	tries := 0
	err := proc.Await(ctx, "the consumer "+reading.Group, apiTimeout, func(ctx context.Context) (err error) {
		// A consumer with one replica may be placed on a dead server, so each of its tries has a new name.
		if config.Durable = reading.Group; config.Replicas == 1 {
			tries++
			config.Durable += "-" + strconv.Itoa(tries)
		}
		consumer, err = t.api.CreateConsumer(ctx, t.spec.Name, config)
		return err
	})
	if err != nil {
		return nil, err
	}
	node, err := t.colocate(ctx, consumer)
	if err != nil {
		return nil, err
	}
	api, err := t.connect(node)
	if err != nil {
		return nil, err
	}
	t.readers = append(t.readers, api.Conn())
	p := &puller{conn: api.Conn(), reading: reading, next: "$JS.API.CONSUMER.MSG.NEXT." + t.spec.Name + "." + config.Durable}
	return p.run, nil
}

// colocate moves a replicated consumer's leader to the stream's leader, which learns of commits first. It
// returns the consumer's node.
func (t *topic) colocate(ctx context.Context, consumer jetstream.Consumer) (node int, _ error) {
	wanted, err := t.leader(ctx)
	if err != nil {
		return 0, err
	}
	err = proc.Await(ctx, "the consumer to join the stream's leader", apiTimeout, func(ctx context.Context) error {
		info, err := consumer.Info(ctx)
		if err != nil {
			return err
		}
		if node, err = leaderOf(info.Cluster); err != nil || node == wanted || info.Config.Replicas == 1 {
			return err
		}
		reply, err := t.api.Conn().RequestWithContext(ctx, "$JS.API.CONSUMER.LEADER.STEPDOWN."+info.Stream+"."+info.Name,
			fmt.Appendf(nil, `{"placement":{"preferred":%q}}`, nodeName(wanted)))
		if err != nil {
			return err
		}
		return fmt.Errorf("%s leads it; asked to step down, %w", nodeName(node), refusal(reply))
	})
	return node, err
}

// puller keeps a window of messages pulled, and acks each one explicitly.
//
// An ack that carries a reply subject is confirmed once the consumer's Raft
// group has committed it. Acks are committed in order, so for a batch only the
// last one asks.
type puller struct {
	conn    *nats.Conn
	reading system.ConsumeConfig
	next    string

	// The rest belongs to the subscription's goroutine.
	sink                   system.Sink
	deliveries, confirms   string
	confirmEvery, received int
	// room is how many messages have left the window since the last pull.
	room int
}

func (p *puller) run(ctx context.Context, sink system.Sink) error {
	inbox := nats.NewInbox()
	p.sink, p.deliveries, p.confirms = sink, inbox+".m", inbox+".a"
	window := p.reading.Pollers * p.reading.Batch
	if p.confirmEvery = 1; p.reading.Acks != system.SingleAcks {
		p.confirmEvery, window = p.reading.Batch, max(window, prefetch)
	}
	failed := make(chan error, 1)
	subscription, err := p.conn.Subscribe(inbox+".*", func(message *nats.Msg) {
		if err := p.handle(message); err != nil {
			select {
			case failed <- err:
			default:
			}
		}
	})
	if err != nil {
		return err
	}
	defer func() { _ = subscription.Unsubscribe() }()
	if err := p.pull(window); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return nil
	case err := <-failed:
		return err
	}
}

func (p *puller) handle(message *nats.Msg) error {
	if message.Reply == "" {
		if message.Subject != p.confirms || len(message.Header) > 0 {
			return refusal(message)
		}
		p.sink.Confirmed(p.confirmEvery)
		return p.release(p.confirmEvery)
	}
	id := message.Header.Get(idHeader)
	if id == "" {
		// A fired timer loses its id, but names the subject on which it waited.
		scheduler := message.Header.Get("Nats-Scheduler")
		id = scheduler[strings.LastIndexByte(scheduler, '.')+1:]
	}
	p.sink.Received(id, message.Data)
	p.received++
	switch {
	case p.reading.Acks == system.AnyAcks:
		return p.release(1)
	case p.received%p.confirmEvery == 0:
		return p.conn.PublishRequest(message.Reply, p.confirms, nil)
	}
	return p.conn.Publish(message.Reply, nil)
}

func (p *puller) release(count int) error {
	if p.room += count; p.room < p.reading.Batch {
		return nil
	}
	count, p.room = p.room, 0
	return p.pull(count)
}

func (p *puller) pull(count int) error {
	return p.conn.PublishRequest(p.next, p.deliveries, fmt.Appendf(nil, `{"batch":%d}`, count))
}
