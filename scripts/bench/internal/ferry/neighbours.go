package ferry

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/bench/internal/rmq"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

const (
	// largeTopicBytes is where retention starts on the large bodies.
	largeTopicBytes  = 256 << 20
	backlogBodyBytes = 100
	// askEvery is the pause after a refusal, and between looks at a chore's progress.
	askEvery = 50 * time.Millisecond
)

// SendLarge implements system.NoisyNeighbour.
func (c *Cluster) SendLarge(ctx context.Context, topic string, senders int, acked func()) error {
	leader, err := c.leader(ctx)
	if err == nil {
		_, err = c.admin.CreateTopic(ctx, &apipb.TopicRequest{Name: topic, Config: &apipb.TopicConfig{MaxBytes: new(int64(largeTopicBytes))}})
	}
	if err != nil {
		return err
	}
	body := make([]byte, limits.BodyBytes)
	rand.Read(body)
	var running errgroup.Group
	for range senders {
		running.Go(func() error {
			conn, err := rmq.Dial(c.nodes[leader].Address, c.operator.TLS)
			if err != nil {
				return err
			}
			defer func() { _ = conn.Close() }()
			for {
				_, err := apipb.NewAdminClient(conn).Send(ctx, &apipb.SendRequest{Topic: topic, Messages: []*apipb.Message{{Id: rand.Text(), Body: body}}})
				switch {
				case ctx.Err() != nil:
					return nil
				case err == nil:
					acked()
				default: // Some are refused for want of memory. The row fails if all are.
					time.Sleep(askEvery)
				}
			}
		})
	}
	return running.Wait()
}

// Chores implements system.NoisyNeighbour.
func (c *Cluster) Chores(ctx context.Context, name string, count int) (deadLetter, redrive, expire system.Chore, _ error) {
	b := &backlog{admin: c.admin, name: name, count: count}
	if err := b.fill(ctx); err != nil {
		return deadLetter, redrive, expire, fmt.Errorf("fill %s: %w", name, err)
	}
	return system.Chore{Start: b.abandon, Finish: b.awaitDeadLetters}, system.Chore{Finish: b.redrive}, system.Chore{Start: b.endRetention, Finish: b.awaitEmpty}, nil
}

// backlog is a topic, and a group of the same name that gives each message one attempt.
type backlog struct {
	admin    apipb.AdminClient
	name     string
	count    int
	fillTook time.Duration
}

func (b *backlog) fill(ctx context.Context) error {
	_, noTopic := b.admin.CreateTopic(ctx, &apipb.TopicRequest{Name: b.name})
	_, noGroup := b.admin.CreateGroup(ctx, &apipb.GroupRequest{Name: b.name, Config: &apipb.GroupConfig{StartLatest: new(false), MaxAttempts: new(uint32(1))}})
	if err := errors.Join(noTopic, noGroup); err != nil {
		return err
	}
	began, body := time.Now(), make([]byte, backlogBodyBytes)
	for sent := 0; sent < b.count; {
		request := &apipb.SendRequest{Topic: b.name}
		for ; sent < b.count && len(request.Messages) < limits.Batch; sent++ {
			request.Messages = append(request.Messages, &apipb.Message{Id: fmt.Sprint("m", sent), Body: body})
		}
		if _, err := b.admin.Send(ctx, request); err != nil {
			return err
		}
	}
	b.fillTook = time.Since(began)
	return nil
}

// abandon leases every message until one moment, and returns at the first dead letter.
func (b *backlog) abandon(ctx context.Context) error {
	allowed := 2*time.Second + 4*b.fillTook
	ends := time.Now().Add(allowed)
	for leased := 0; leased < b.count; {
		left := time.Until(ends)
		if left < limits.ShortestInvisible {
			return fmt.Errorf("only %d of %d messages were leased in %v", leased, b.count, allowed)
		}
		got, err := b.admin.Receive(ctx, &apipb.ReceiveRequest{Topic: b.name, Group: b.name, MaxMessages: limits.Batch, InvisibleMs: left.Milliseconds()})
		if err != nil {
			return err
		}
		leased += len(got.Deliveries)
	}
	time.Sleep(time.Until(ends))
	return await(ctx, func() (bool, error) {
		group, err := b.admin.DescribeGroup(ctx, &apipb.Name{Name: b.name})
		return group.GetDeadLetters() > 0, err
	})
}

// awaitDeadLetters looks at the queue, since describing the group would be a load of its own.
func (b *backlog) awaitDeadLetters(ctx context.Context) error {
	return await(ctx, func() (bool, error) {
		queue, err := b.admin.DescribeTopic(ctx, &apipb.Name{Name: limits.DeadLetterPrefix + b.name})
		return queue.GetNextOffset() == uint64(b.count), err
	})
}

func (b *backlog) redrive(ctx context.Context) error {
	taken := 0
	for request, more := (&apipb.DeadLetterSelection{Group: b.name}), true; more; more = request.Page != "" {
		outcome, err := b.admin.RedriveDeadLetters(ctx, request)
		if err != nil {
			return err
		}
		taken, request.Page = taken+len(outcome.Taken), outcome.NextPage
	}
	if taken != b.count {
		return fmt.Errorf("%d of %d dead letters were redriven", taken, b.count)
	}
	return nil
}

func (b *backlog) endRetention(ctx context.Context) error {
	_, err := b.admin.UpdateTopic(ctx, &apipb.TopicRequest{Name: b.name, Config: &apipb.TopicConfig{RetentionMs: new(int64(1)), KeepUnacked: new(false)}})
	if err != nil {
		return err
	}
	return await(ctx, func() (bool, error) {
		topic, err := b.admin.DescribeTopic(ctx, &apipb.Name{Name: b.name})
		return topic.GetFirstOffset() > 0, err
	})
}

func (b *backlog) awaitEmpty(ctx context.Context) error {
	return await(ctx, func() (bool, error) {
		topic, err := b.admin.DescribeTopic(ctx, &apipb.Name{Name: b.name})
		return topic.GetFirstOffset() == topic.GetNextOffset(), err
	})
}

func await(ctx context.Context, done func() (bool, error)) error {
	for {
		if is, err := done(); is || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(askEvery):
		}
	}
}
