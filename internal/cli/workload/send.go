// Package workload generates load on a cluster, measures it and verifies the outcome. A run stops
// by itself. It keeps no messages in memory, only a few bits or a handle for each. Runs share no
// state.
package workload

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// SendConfig describes a run, which ends at Count or Duration, whichever comes
// first. Zero means no such limit.
type SendConfig struct {
	Topic    string
	Size     int // bytes in a body
	InFlight int // requests outstanding
	Batch    int // messages in a request
	Count    int64
	Duration time.Duration
	// Progress, if set, is called each second, and never after Send returns.
	Progress func(acked int64, elapsed time.Duration)
}

// SendResult counts messages. Its latencies are of whole acknowledged requests.
type SendResult struct {
	Acked, Failed int64
	// Errors counts the failed messages by cause.
	Errors     map[apipb.Code]int64
	FirstError error
	Elapsed    time.Duration

	Latency Latency

	// Stored is how much the topic grew. It is unknown if CheckError is set.
	Stored     int64
	CheckError error
}

// Verify returns an error unless the topic grew by what was acknowledged. A
// failed send may have been stored or not.
func (r *SendResult) Verify() error {
	switch {
	case r.CheckError != nil:
		return fmt.Errorf("cannot check what was stored: %w", r.CheckError)
	case r.Stored < r.Acked:
		return fmt.Errorf("%d messages were acknowledged, but the topic grew by only %d", r.Acked, r.Stored)
	case r.Stored > r.Acked+r.Failed:
		return fmt.Errorf("%d messages were sent, but the topic grew by %d; %s", r.Acked+r.Failed, r.Stored, sharedTopicAdvice)
	}
	return nil
}

// Send runs a closed loop: each sender waits for one reply before its next
// request. If ctx ends, the run stops early, and is still checked.
func Send(ctx context.Context, admin apipb.AdminClient, config SendConfig) (*SendResult, error) {
	before, err := ensureTopic(ctx, admin, config.Topic)
	if err != nil {
		return nil, err
	}
	run := &sendRun{config: config, admin: admin, ids: adminclient.NewIDs(), errors: map[apipb.Code]int64{}}
	run.randomData = make([]byte, randomBytes+config.Size)
	rand.Read(run.randomData)
	result := run.measure(ctx)

	after, err := admin.DescribeTopic(context.WithoutCancel(ctx), &apipb.Name{Name: config.Topic})
	if result.CheckError = err; err == nil {
		result.Stored = int64(after.NextOffset - before.NextOffset)
	}
	return result, nil
}

func ensureTopic(ctx context.Context, admin apipb.AdminClient, name string) (*apipb.Topic, error) {
	topic, err := admin.DescribeTopic(ctx, &apipb.Name{Name: name})
	if fault.CodeOf(err) == apipb.Code_TOPIC_NOT_FOUND {
		return admin.CreateTopic(ctx, &apipb.TopicRequest{Name: name, Config: &apipb.TopicConfig{}})
	}
	return topic, err
}

// Bodies are slices of this much random data, so they cost nothing to make and do not compress.
const randomBytes = 1 << 20

type sendRun struct {
	config     SendConfig
	admin      apipb.AdminClient
	ids        *adminclient.IDs
	randomData []byte

	claimed, acked atomic.Int64
	stopped        atomic.Bool
	latency        histogram

	mu         sync.Mutex
	errors     map[apipb.Code]int64
	firstError error
}

func (r *sendRun) measure(ctx context.Context) *SendResult {
	stop := func() { r.stopped.Store(true) }
	defer context.AfterFunc(ctx, stop)()
	start := time.Now()
	if r.config.Duration > 0 {
		defer time.AfterFunc(r.config.Duration, stop).Stop()
	}
	var senders sync.WaitGroup
	for range r.config.InFlight {
		// Let requests in flight finish, so that their outcome is known.
		senders.Go(func() { r.sendUntilDone(context.WithoutCancel(ctx)) })
	}
	r.await(&senders, start)

	result := &SendResult{
		Elapsed: time.Since(start), Acked: r.acked.Load(), Errors: r.errors, FirstError: r.firstError,
		Latency: r.latency.summary(),
	}
	for _, count := range r.errors {
		result.Failed += count
	}
	return result
}

func (r *sendRun) await(senders *sync.WaitGroup, start time.Time) {
	done := make(chan struct{})
	go func() { senders.Wait(); close(done) }()
	for ticks := time.Tick(time.Second); ; {
		select {
		case <-done:
			return
		case <-ticks:
			if r.config.Progress != nil {
				r.config.Progress(r.acked.Load(), time.Since(start))
			}
		}
	}
}

func (r *sendRun) sendUntilDone(ctx context.Context) {
	request := newBatch(r.config.Topic, r.config.Batch)
	messages := request.Messages
	for !r.stopped.Load() {
		count := int64(len(messages))
		first := r.claimed.Add(count) - count
		if r.config.Count > 0 {
			if count = min(count, r.config.Count-first); count <= 0 {
				return
			}
		}
		request.Messages = messages[:count]
		began := time.Now()
		for i, message := range request.Messages {
			window := (first + int64(i)) * int64(r.config.Size+1) % randomBytes
			message.Id, message.Body, message.BornMs = r.ids.Next(), r.randomData[window:][:r.config.Size], began.UnixMilli()
		}
		if _, err := r.admin.Send(ctx, request); err != nil {
			r.fail(count, err)
			continue
		}
		r.latency.record(time.Since(began))
		r.acked.Add(count)
	}
}

// fail records an error, and ends the run unless the cluster is only overloaded. The client has
// already retried for its whole timeout, so more requests would fail the same way.
func (r *sendRun) fail(count int64, err error) {
	code := fault.CodeOf(err)
	if code != apipb.Code_OVERLOADED {
		r.stopped.Store(true)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.errors[code] += count
	if r.firstError == nil {
		r.firstError = err
	}
}
