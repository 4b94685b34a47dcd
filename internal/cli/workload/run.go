package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Config describes a run of any Mode. Each reads the fields it needs.
type Config struct {
	Topic     string
	Size      int // bytes in a body
	Batch     int // messages or keys in a request
	InFlight  int // requests outstanding
	Consumers int

	// The keys are Prefix-First and the Count - 1 that follow it.
	Prefix       string
	First, Count int64
	Seed         int64
	Percent      int64 // the share that is cancelled
	Rate         int64 // timers a second

	Delay, Spread, Duration, CancelAfter time.Duration

	MaxBytes, Times, TimerEvery int64

	// These are explained on the consumer modes that read them.
	Groups, Behind, Sample, Rounds, Sends int64
	Phase, Hold                           string
	Invisible, Wait                       time.Duration
	// Keep leaves a run's own topics and groups in place.
	Keep bool

	// StallTimeout is how long a run waits for the cluster without seeing progress.
	StallTimeout time.Duration
	// Progress, if set, is called each second, and never after Run returns.
	Progress func(elapsed time.Duration, status string)
}

// A Mode is one workload, with the checks of its outcome.
type Mode func(context.Context, *runner) error

// OnTopic wraps a mode so that Topic is created first, if it does not exist.
func OnTopic(mode Mode) Mode {
	return func(ctx context.Context, r *runner) error {
		if _, err := ensureTopic(ctx, r.admin, r.Topic); err != nil {
			return err
		}
		return mode(ctx, r)
	}
}

// Run runs a mode. The report holds what was measured even if the run was cut
// short or a check failed, which the error then says.
func Run(ctx context.Context, admin apipb.AdminClient, mode Mode, config Config) (Report, error) {
	run := &runner{Config: config, admin: admin}
	before, err := admin.ClusterStatus(ctx, &apipb.Empty{})
	if err != nil {
		return nil, err
	}
	stop := background(ctx, run.showProgress)
	err = mode(ctx, run)
	_ = stop()
	if cleanupErr := run.cleanUp(context.WithoutCancel(ctx)); cleanupErr != nil {
		return run.report, errors.Join(err, cleanupErr)
	}
	if ctx.Err() != nil {
		return run.report, errors.New("the run was interrupted, so its outcome is not checked")
	}
	if err != nil {
		return run.report, err
	}
	after, err := admin.ClusterStatus(ctx, &apipb.Empty{})
	if err == nil {
		sameLeader := func(a, b *apipb.Shard) bool { return a.Leader == b.Leader }
		run.report.add("term_changed", after.Term != before.Term || !slices.EqualFunc(before.Shards, after.Shards, sameLeader))
	}
	return run.report, err
}

// A runner holds the state of one Run.
type runner struct {
	Config
	admin  apipb.AdminClient
	report Report
	status atomic.Pointer[func() string]
	owned  ownedResources
}

// setProgress selects the counter that progress reports show.
func (r *runner) setProgress(what string, done *atomic.Int64, total int64) {
	r.status.Store(new(func() string { return progress(what, done.Load(), total) }))
}

func progress(what string, done, total int64) string {
	return fmt.Sprintf("%d of %d %s", done, total, what)
}

func (r *runner) showProgress(ctx context.Context) error {
	for start, ticks := time.Now(), time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
			if status := r.status.Load(); status != nil && r.Progress != nil {
				r.Progress(time.Since(start), (*status)())
			}
		}
	}
}

func (r *runner) describe(ctx context.Context) (*apipb.Topic, error) {
	return r.admin.DescribeTopic(ctx, &apipb.Name{Name: r.Topic})
}

const sharedTopicAdvice = "if something else uses the topic, choose another --topic"

// sendSeries sends count messages of a series in batches, in a closed loop. It calls customize on
// each message before sending it.
func (r *runner) sendSeries(ctx context.Context, done, topic string, s *series, count int64, customize func(n int64, message *apipb.Message)) error {
	var sent atomic.Int64
	r.setProgress(done, &sent, count)
	requests := sync.Pool{New: func() any { return newBatch(topic, r.Batch) }}
	return inBatches(ctx, count, r.Batch, r.InFlight, func(ctx context.Context, first, size int64) error {
		request := requests.Get().(*apipb.SendRequest)
		request.Messages = request.Messages[:size]
		for i, message := range request.Messages {
			s.fill(first+int64(i), message)
			customize(first+int64(i), message)
		}
		if _, err := r.admin.Send(ctx, request); err != nil {
			return fmt.Errorf("after %d of %d were %s: %w", sent.Load(), count, done, err)
		}
		requests.Put(request)
		sent.Add(size)
		return nil
	})
}

// timeSends is sendSeries, and returns how long it took.
func (r *runner) timeSends(ctx context.Context, topic string, s *series, count int64, customize func(n int64, message *apipb.Message)) (time.Duration, error) {
	start := time.Now()
	err := r.sendSeries(ctx, "sent to "+topic, topic, s, count, customize)
	return time.Since(start), err
}

// timeBudget is a generous estimate of the time to send or receive count messages.
func timeBudget(count int64) time.Duration { return time.Duration(count/20_000) * time.Second }

func noChanges(int64, *apipb.Message) {}

func newBatch(topic string, size int) *apipb.SendRequest {
	request := &apipb.SendRequest{Topic: topic, Messages: make([]*apipb.Message, size)}
	for i := range request.Messages {
		request.Messages[i] = new(apipb.Message)
	}
	return request
}
