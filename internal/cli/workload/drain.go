package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Drain fills a topic with Count messages, and then receives and acks them all.
func Drain(ctx context.Context, r *runner) error {
	return r.withGroup(ctx, func(group string) error {
		s := newSeries(r.Size)
		filling, err := r.timeSends(ctx, r.Topic, s, r.Count, noChanges)
		if err != nil {
			return err
		}
		d := &drain{topic: r.Topic, group: group, series: s, numbers: r.Count, want: r.Count}
		err = r.drain(ctx, d)
		r.report.add("sent", r.Count)
		r.report.add("sent_per_second", perSecond(r.Count, filling))
		r.report.add("received", d.settled.Load())
		r.report.addThroughput(d.settled.Load(), d.elapsed)
		r.report.add("receive_ms", d.receives.summary())
		r.report.add("ack_ms", d.acks.summary())
		if err != nil {
			return err
		}
		return r.checkBacklog(ctx, group, 0)
	})
}

// A drain runs consumers in a closed loop of receive, verify and ack.
type drain struct {
	topic, group string
	// clientID is shared by all the consumers. If it is empty, each has its own.
	clientID  string
	invisible time.Duration

	// Valid messages are those of series numbered below numbers. The drain ends after want of
	// them.
	series        *series
	numbers, want int64
	// check, if set, returns an error for a message that must not arrive.
	check func(n int64, delivery *apipb.Delivery) error
	// holds, if set, selects the messages to leave unacked.
	holds func(n int64) bool
	// extraWait is added to the run's stall timeout.
	extraWait time.Duration

	seen, done bitset
	// settled counts the messages that were acked or are held.
	settled        atomic.Int64
	receives, acks histogram
	elapsed        time.Duration
}

var errDrained = errors.New("all have come")

// drain returns once the wanted messages are settled, or at the first invalid message.
func (r *runner) drain(ctx context.Context, d *drain) error {
	d.seen, d.done = newBitset(d.numbers), newBitset(d.numbers)
	r.setProgress("received from "+d.topic, &d.settled, d.want)
	var clients atomic.Int64
	consume := func(ctx context.Context) error {
		request := &apipb.ReceiveRequest{
			Topic: d.topic, Group: d.group, ClientId: cmp.Or(d.clientID, key(d.group, clients.Add(1))),
			MaxMessages: uint32(r.Batch), InvisibleMs: cmp.Or(d.invisible, invisible).Milliseconds(), WaitMs: pollWait.Milliseconds(),
		}
		for d.settled.Load() < d.want {
			if err := d.receiveAndAck(ctx, r.admin, request); err != nil {
				return err
			}
		}
		return errDrained
	}
	start := time.Now()
	err := runConcurrently(ctx, append(repeatTask(r.Consumers, consume), func(ctx context.Context) error { return d.watch(ctx, r.StallTimeout+d.extraWait) })...)
	if d.elapsed = time.Since(start); errors.Is(err, errDrained) {
		return nil
	}
	return err
}

func (d *drain) receiveAndAck(ctx context.Context, admin apipb.AdminClient, request *apipb.ReceiveRequest) error {
	began := time.Now()
	reply, err := admin.Receive(ctx, request)
	if err != nil {
		return fmt.Errorf("a receive failed: %w", err)
	}
	if len(reply.Deliveries) > 0 {
		d.receives.record(time.Since(began))
	}
	var (
		numbers []int64
		ack     = &apipb.AckRequest{Topic: d.topic, Group: d.group}
	)
	for _, delivery := range reply.Deliveries {
		switch n, err := d.verify(delivery); {
		case err != nil:
			return err
		case d.holds != nil && d.holds(n):
			d.settle(n)
		default:
			numbers, ack.Handles = append(numbers, n), append(ack.Handles, delivery.Handle)
		}
	}
	if len(numbers) == 0 {
		return nil
	}
	began = time.Now()
	outcome, err := admin.Ack(ctx, ack)
	if err != nil {
		return fmt.Errorf("an ack failed: %w", err)
	}
	d.acks.record(time.Since(began))
	for i, result := range outcome.Results {
		// A rejected ack came too late, and its message will be redelivered.
		if fault.Decode(result) == nil {
			d.settle(numbers[i])
		}
	}
	return nil
}

// verify checks a delivery, and returns its number in the series.
func (d *drain) verify(delivery *apipb.Delivery) (int64, error) {
	n, ours := d.series.number(delivery.Message)
	switch {
	case !ours || n >= d.numbers:
		return 0, fmt.Errorf("message %s is not one that this run sent; %s", fault.Quote(delivery.Message.GetId()), sharedTopicAdvice)
	case !d.series.intact(n, delivery.Message):
		return 0, fmt.Errorf("message %d of %s arrived damaged", n, d.topic)
	case !d.seen.add(n) && delivery.Attempt == 1:
		return 0, fmt.Errorf("message %d of %s arrived twice", n, d.topic)
	case d.check != nil:
		return n, d.check(n, delivery)
	}
	return n, nil
}

func (d *drain) settle(n int64) {
	if d.done.add(n) {
		d.settled.Add(1)
	}
}

func (d *drain) watch(ctx context.Context, stallTimeout time.Duration) error {
	for lastProgress, settled := time.Now(), int64(0); time.Since(lastProgress) <= stallTimeout; {
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
		if now := d.settled.Load(); now != settled {
			lastProgress, settled = time.Now(), now
		}
	}
	return fmt.Errorf("only %d of %d messages came from %s, and no more did for %v", d.settled.Load(), d.want, d.topic, stallTimeout)
}

// checkBacklog verifies that a group's backlog is exactly want.
func (r *runner) checkBacklog(ctx context.Context, name string, want int64) error {
	group, err := r.admin.DescribeGroup(ctx, &apipb.Name{Name: name})
	if err == nil && int64(group.Backlog) != want {
		return fmt.Errorf("the group %s has a backlog of %d, not of %d", name, group.Backlog, want)
	}
	return err
}
