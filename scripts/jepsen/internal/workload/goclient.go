package workload

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/clientcheck"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

const (
	goClientTimeout = 5 * time.Second
	// goClientHold ends the leases of a consumer that could not leave, so that the drain need not wait.
	goClientHold = 3 * time.Second
)

var errPlanned = errors.New("a planned failure")

// goClient tests Ferry's own client: pipelined sends, and handlers that fail in the middle of runs. Each
// client lives for some seconds, and then another takes its place.
type goClient struct {
	*base
	env Env
}

func newGoClient(env Env) *goClient {
	g := &goClient{newBase(env, "go-client", apipb.TopicType_TOPIC_TYPE_MIXED, readerAttempts, nil), env}
	g.group.BackoffMs, g.group.MaxHoldMs = []int64{pushBackoff.Milliseconds()}, new(goClientHold.Milliseconds())
	return g
}

func (g *goClient) Setup(ctx context.Context) error {
	_, err := g.createTopic(ctx, g.Topic, g.topic)
	return errors.Join(err, g.createGroup(ctx, g.Group, g.group, g.Topic), g.createGroup(ctx, g.Audit, g.group, g.Topic))
}

// withClient does nothing if no node answers.
func (g *goClient) withClient(ctx context.Context, use func(*client.Client)) {
	config := client.Config{Servers: g.env.Addresses(), Timeout: goClientTimeout, Logger: slog.New(slog.DiscardHandler)}
	if secured := g.env.Security; secured != nil {
		config.TLS, config.AccessKey, config.Secret = secured.TLS, secured.App.Key, secured.App.Secret
	}
	if c, err := client.Connect(ctx, config); err == nil {
		use(c)
		_ = c.Close() // Each send's outcome is in the history.
	}
}

func (g *goClient) Run(ctx context.Context) {
	lives := func(live func(ctx context.Context, a process, c *client.Client, name string)) func(process) {
		return func(a process) {
			for life := 0; sleep(ctx, drainPause); life++ {
				lasting, end := context.WithTimeout(ctx, a.between(3*time.Second, 20*time.Second))
				g.withClient(lasting, func(c *client.Client) { live(lasting, a, c, fmt.Sprint(a.name, ".", life)) })
				end()
			}
		}
	}
	g.start("p", 2, lives(func(ctx context.Context, a process, c *client.Client, name string) {
		sent := 0
		a.pace(ctx, 300*time.Millisecond, func() { sent += g.burst(a, c, name, sent) })
	}))
	g.start("c", 2, lives(func(ctx context.Context, _ process, c *client.Client, name string) { g.consume(ctx, c, name) }))
	g.tasks.Wait()
}

// burst spreads its sends over some milliseconds, so that several batches are in flight.
func (g *goClient) burst(a process, c *client.Client, name string, first int) (count int) {
	g.env.Gate.RLock()
	defer g.env.Gate.RUnlock()
	var outcomes sync.WaitGroup
	defer outcomes.Wait()
	ctx, count := context.Background(), 4+a.IntN(12)
	for number := first; number < first+count; number++ {
		message := client.Message{ID: fmt.Sprint(name, "-", number), Body: []byte("m")}
		if a.chance(70) {
			message.MessageGroup = fmt.Sprint("k", a.IntN(3))
		}
		op := g.env.Recorder.Invoke(g.Workload, name, clientcheck.Send, clientcheck.Message{ID: message.ID, Key: message.MessageGroup})
		pending, err := c.SendAsync(ctx, g.Topic, message)
		outcomes.Go(func() {
			var receipt client.Receipt
			if err == nil {
				receipt, err = pending.Wait(ctx)
			}
			switch {
			case err == nil:
				g.env.Recorder.Complete(op, history.OK, clientcheck.Place{Shard: uint32(receipt.Shard), Offset: receipt.Offset}, nil)
			case errors.Is(err, client.ErrOutcomeUnknown):
				g.env.Recorder.Complete(op, history.Unknown, nil, err)
			default:
				g.env.Recorder.Complete(op, history.Failed, nil, err)
			}
		})
		time.Sleep(a.between(0, 3*time.Millisecond))
	}
	return count
}

func seen(d *client.Delivery) clientcheck.Message {
	return clientcheck.Message{ID: d.ID, Key: d.MessageGroup}
}

// consume leaves a refused subscription to the next life, and to the check for unfinished messages.
func (g *goClient) consume(ctx context.Context, c *client.Client, name string) {
	_ = c.Consume(ctx, client.Subscription{Topic: g.Topic, Group: g.Group, Concurrency: 4}, func(_ context.Context, d *client.Delivery) error {
		op := g.env.Recorder.Invoke(g.Workload, name, clientcheck.Handle, seen(d))
		time.Sleep(time.Duration(d.Offset%3) * time.Millisecond)
		if d.Offset%17 == 5 && d.Attempt == 1 {
			g.env.Recorder.Complete(op, history.Failed, nil, errPlanned)
			return errPlanned
		}
		g.env.Recorder.Complete(op, history.OK, nil, nil)
		return nil
	})
}

func (g *goClient) Drain(ctx context.Context) error {
	defer g.pool.Close()
	a := g.process("drain", 0)
	return runStages(ctx,
		g.finish(a, g.Group, func(ctx context.Context, c *client.Client) { g.consume(ctx, c, a.name) }),
		g.finish(a, g.Audit, func(ctx context.Context, c *client.Client) {
			_ = c.Consume(ctx, client.Subscription{Topic: g.Topic, Group: g.Audit}, func(_ context.Context, d *client.Delivery) error {
				op := g.env.Recorder.Invoke(g.Workload, a.name, clientcheck.Read, seen(d))
				g.env.Recorder.Complete(op, history.OK, clientcheck.Place{Shard: uint32(d.Shard), Offset: d.Offset}, nil)
				return nil
			})
		}))
}

// finish is a stage that runs a consumer until its group has no backlog.
func (g *goClient) finish(a process, group string, consume func(context.Context, *client.Client)) func(context.Context) error {
	return func(ctx context.Context) error {
		ctx, stop := context.WithCancel(ctx)
		var consuming sync.WaitGroup
		defer consuming.Wait()
		defer stop()
		consuming.Go(func() {
			for sleep(ctx, drainPause) {
				g.withClient(ctx, func(c *client.Client) { consume(ctx, c) })
			}
		})
		return until(ctx, "group "+group+" to finish", func() bool { return a.Empty(ctx, call.Count{Of: call.Backlog, Topic: g.Topic, Group: group}) })
	}
}

func (g *goClient) Check(ops []history.Op, _ []history.Span) []history.Anomaly {
	return clientcheck.All(g.Workload, ops)
}
