package rows

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/ledger"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// The shape of the batch row, and of filling a topic.
const bulkInFlight, bulkBatch = 16, 100

// nameCounter makes topic and group names unique, since RocketMQ keeps running between rows.
var nameCounter atomic.Int64

func newName(prefix string) string { return prefix + strconv.FormatInt(nameCounter.Add(1), 10) }

// topic is a topic with the record of what was sent to it.
type topic struct {
	system.Topic
	name   string
	ledger *ledger.Ledger
}

func (t *Trial) create(ctx context.Context, spec system.Spec) (*topic, error) {
	spec.Name, spec.FastBatch = cmp.Or(spec.Name, newName("bench")), t.Variant == fastBatch
	created, err := t.Cluster.Create(ctx, spec)
	if err != nil {
		return nil, err
	}
	t.topics = append(t.topics, created)
	return &topic{Topic: created, name: spec.Name, ledger: ledger.New()}, nil
}

// load is a stream of sends to one topic.
type load struct {
	inFlight, batch int
	due             func(number int) time.Time
	// count ends it after that many messages. At 0 it runs until stop.
	count int
	// interval makes the load an open loop: a request is due that often, however many are unanswered.
	interval time.Duration
	// onAck is called for each acknowledged request, from many goroutines.
	onAck func(system.Request)

	ledger  *ledger.Ledger
	began   time.Time
	stopped atomic.Bool
	ended   chan struct{}
	err     error
	// acked and issued count messages; failed and refused count requests.
	acked, issued, failed, refused atomic.Int64
	lastFailure                    atomic.Pointer[error]
	pacing                         sync.Mutex
}

// start runs the load in the background. An open loop begins now, unless began is set.
func (l *load) start(ctx context.Context, to *topic) {
	l.ledger, l.ended = to.ledger, make(chan struct{})
	if l.began.IsZero() {
		l.began = time.Now()
	}
	release := context.AfterFunc(ctx, func() { l.stopped.Store(true) })
	go func() {
		defer close(l.ended)
		defer release()
		l.err = to.Send(ctx, system.SendConfig{Ledger: l.ledger, InFlight: l.inFlight, Batch: l.batch, Due: l.due}, l)
	}()
}

func (l *load) Next() (system.Request, bool) {
	l.pacing.Lock()
	defer l.pacing.Unlock()
	issued := int(l.issued.Load())
	if l.stopped.Load() || l.count > 0 && issued >= l.count {
		return system.Request{}, false
	}
	start := time.Now()
	if l.interval > 0 {
		start = l.intended(issued)
		time.Sleep(time.Until(start))
	}
	l.issued.Add(int64(l.batch))
	return system.Request{First: l.ledger.Issue(l.batch), Start: start}, true
}

// intended returns the scheduled send time of an open loop's message.
func (l *load) intended(number int) time.Time {
	return l.began.Add(time.Duration(number/l.batch) * l.interval)
}

func (l *load) Done(request system.Request, err error) {
	switch {
	case err == nil:
		l.ledger.Ack(request.First, l.batch)
		l.acked.Add(int64(l.batch))
		if l.onAck != nil {
			l.onAck(request)
		}
		return
	case errors.Is(err, system.ErrBusy):
		l.refused.Add(1)
	}
	l.failed.Add(1)
	l.lastFailure.Store(new(err))
}

// wait returns once each request has an outcome. It fails if none was acknowledged.
func (l *load) wait() error {
	<-l.ended
	if failure := l.lastFailure.Load(); l.err == nil && failure != nil && l.acked.Load() == 0 {
		return fmt.Errorf("all %d requests failed: %w", l.failed.Load(), *failure)
	}
	return l.err
}

func (l *load) stop() error {
	l.stopped.Store(true)
	return l.wait()
}

// complete runs a load that has a count, and fails unless all of it is acknowledged.
func (l *load) complete(ctx context.Context, to *topic) error {
	l.start(ctx, to)
	if err := l.wait(); err != nil {
		return err
	}
	if failure := l.lastFailure.Load(); failure != nil {
		return fmt.Errorf("%d requests failed while filling %s: %w", l.failed.Load(), to.name, *failure)
	}
	return nil
}

func fill(ctx context.Context, to *topic, count int) error {
	return (&load{inFlight: bulkInFlight, batch: bulkBatch, count: count}).complete(ctx, to)
}

// latencyRecorder collects latencies from many goroutines.
type latencyRecorder struct {
	mu     sync.Mutex
	values []float64
}

func (s *latencyRecorder) since(start time.Time) {
	elapsed := milliseconds(time.Since(start))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values = append(s.values, elapsed)
}

// read returns a copy, in milliseconds, since a last delivery may still be adding to them.
func (s *latencyRecorder) read() []float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.values)
}
