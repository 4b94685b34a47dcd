// Package importer copies a live RocketMQ cluster into Ferry: topics, groups, unconsumed messages,
// timers, retries and dead letters.
//
// It works in passes. A pass surveys the source, and brings each topic up to that survey, so
// passes can follow a cluster that is still in use. The importer keeps no file. Each call to Ferry
// stores messages together with the topic's position in the source's queue, and only if that
// position is the expected one. So a run can be killed, repeated, or run twice at once.
//
// An Importer is for one goroutine. Its memory follows the number of queues, not of messages.
package importer

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/ferrymq/ferry/internal/importer/source"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// parallelQueues is how many of the source's queues are read at once.
	parallelQueues = 8
	// restarts bounds how often a pass starts again because another run has overtaken it.
	restarts = 20
)

// Config is what an Importer needs.
type Config struct {
	Source *source.Cluster
	Ferry  apipb.AdminClient
	// Name tells the source from others whose brokers have the same names. It may be empty.
	Name string
	// Topics limits the import to some topics, and the groups that read them. Empty means all.
	Topics []string
	// DryRun writes nothing.
	DryRun bool
	// Progress, if set, is told how many of the source's records a pass has read, and of how
	// many. Several goroutines call it at once.
	Progress func(done, total int64)
}

// Importer is one run of an import.
type Importer struct {
	config Config
	tally  *tally
	target *target
	// cursors has how far this run has read each queue that feeds several topics.
	cursors map[string]*scanCursor
	// last is the plan of the last pass, if that succeeded.
	last *plan
}

// New returns an Importer, which does nothing until Pass.
func New(config Config) *Importer {
	if config.DryRun {
		config.Ferry = dryRun{config.Ferry}
	}
	im := &Importer{config: config, tally: &tally{}}
	im.forget()
	return im
}

// forget drops all that the run has learnt of Ferry.
func (im *Importer) forget() {
	im.target, im.cursors, im.last = newTarget(im.config.Ferry, im.tally), make(map[string]*scanCursor), nil
}

// Pass brings Ferry up to what the source holds now. After an error, another pass resumes.
func (im *Importer) Pass(ctx context.Context) (err error) {
	for range restarts {
		if err = im.pass(ctx); err != nil {
			im.forget()
		}
		if !errors.Is(err, errOvertaken) {
			break
		}
	}
	return err
}

// A job copies one queue of the source.
type job interface {
	// remaining is how many records copy will read.
	remaining() uint64
	copy(ctx context.Context, read func(records uint64)) error
}

func (im *Importer) pass(ctx context.Context) error {
	scope := newScope(im.config.Topics)
	brokers, err := im.config.Source.Survey(ctx, scope.needsQueues)
	if err != nil {
		return err
	}
	plan, err := newPlan(im.config.Name, brokers, scope)
	if err == nil {
		err = im.target.prepare(ctx, plan)
	}
	if err != nil {
		return err
	}
	queues := im.queueJobs(plan)
	if err := inParallel(ctx, queues, func(ctx context.Context, queue *queueJob) error { return queue.open(ctx) }); err != nil {
		return err
	}
	im.target.opened()

	// Timers and waiting retries go first, so that Ferry knows their copies when it meets them.
	phases := [][]job{im.scheduleJobs(plan), im.retryJobs(plan)}
	for _, queue := range queues {
		phases[1] = append(phases[1], queue)
	}
	read := im.progress(phases)
	for _, jobs := range phases {
		if err := inParallel(ctx, jobs, func(ctx context.Context, next job) error { return next.copy(ctx, read) }); err != nil {
			return err
		}
	}
	im.last = plan
	return nil
}

func (im *Importer) progress(phases [][]job) (read func(records uint64)) {
	if im.config.Progress == nil {
		return func(uint64) {}
	}
	var (
		total int64
		done  atomic.Int64
	)
	for _, jobs := range phases {
		for _, next := range jobs {
			total += int64(next.remaining())
		}
	}
	return func(records uint64) { im.config.Progress(done.Add(int64(records)), total) }
}

func inParallel[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelQueues)
	for _, item := range items {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return do(ctx, item)
		})
	}
	return group.Wait()
}
