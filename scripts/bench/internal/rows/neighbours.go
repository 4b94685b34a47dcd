package rows

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/report"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// trickle times an open loop of 500 single sends a second, for as long as during runs.
func (t *Trial) trickle(ctx context.Context, to *topic, during func() error) error {
	var latencies latencyRecorder
	sends := &load{inFlight: 1000, batch: 1, interval: 2 * time.Millisecond, onAck: func(request system.Request) { latencies.since(request.Start) }}
	sends.start(ctx, to)
	err := during()
	if err := errors.Join(sends.stop(), err); err != nil {
		return err
	}
	t.set(report.Errors, t.sample.Figures[report.Errors]+float64(sends.failed.Load()))
	return t.setLatencies(latencies.read())
}

// calm creates a topic, and gives a figure of its trickle on an idle cluster.
func (t *Trial) calm(ctx context.Context, figure string) (_ *topic, milliseconds float64, _ error) {
	topic, err := t.create(ctx, system.Spec{})
	if err == nil {
		milliseconds, err = t.calmOn(ctx, topic, figure)
	}
	return topic, milliseconds, err
}

func (t *Trial) calmOn(ctx context.Context, topic *topic, figure string) (milliseconds float64, err error) {
	for _, duration := range []time.Duration{t.warmUp(), t.Duration} {
		if err == nil {
			err = t.trickle(ctx, topic, func() error { return sleep(ctx, duration) })
		}
	}
	t.set(report.Calm, t.sample.Figures[figure])
	return t.sample.Figures[figure], err
}

// largeBodies times small sends beside a flood of the largest ones.
func largeBodies(ctx context.Context, t *Trial) error {
	neighbour, is := t.Cluster.(system.NoisyNeighbour)
	if !is {
		return system.Unsupported("it has no large senders")
	}
	topic, calm, err := t.calm(ctx, report.P99)
	if err != nil {
		return err
	}
	before, err := neighbour.LeaderChanges(ctx)
	if err != nil {
		return err
	}
	var acked atomic.Int64
	flooding, stop := context.WithCancel(ctx)
	flooded := make(chan error, 1)
	go func() { flooded <- neighbour.SendLarge(flooding, newName("large"), 64, func() { acked.Add(1) }) }()
	if err = sleep(ctx, t.Duration/2); err == nil {
		err = t.trickle(ctx, topic, func() error { return t.measure(acked.Load, func() error { return sleep(ctx, 2*t.Duration) }) })
	}
	stop()
	if err := errors.Join(<-flooded, err); err != nil {
		return err
	}
	after, err := neighbour.LeaderChanges(ctx)
	if err != nil {
		return err
	}
	t.set(report.Slowdown, t.sample.Figures[report.P99]/calm)
	t.set(report.Elections, float64(after-before))
	return t.readBack(ctx, topic)
}

// background times sends while another topic's backlog is dead-lettered, redriven and expired.
func background(ctx context.Context, t *Trial) error {
	const patience = 20 * time.Minute
	neighbour, is := t.Cluster.(system.NoisyNeighbour)
	if !is {
		return system.Unsupported("it has no dead letters to move")
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	topic, calm, err := t.calm(ctx, report.P50)
	if err != nil {
		return err
	}
	deadLetter, redrive, expire, err := neighbour.Chores(ctx, newName("backlog"), t.scaled(1_000_000))
	if err != nil {
		return err
	}
	for _, chore := range []struct {
		system.Chore
		name string
	}{{deadLetter, "dead_letter"}, {redrive, "redrive"}, {expire, "expire"}} {
		if chore.Start != nil {
			err = chore.Start(ctx)
		}
		began := time.Now()
		if err == nil {
			// A short chore still gets a few sends.
			err = t.trickle(ctx, topic, func() error { return errors.Join(chore.Finish(ctx), sleep(ctx, 10*time.Millisecond)) })
		}
		if err != nil {
			return fmt.Errorf("%s: %w", chore.name, err)
		}
		t.set(chore.name+"_seconds", time.Since(began).Seconds())
		t.set(chore.name+"_"+report.P50, t.sample.Figures[report.P50])
		t.set(chore.name+"_"+report.P99, t.sample.Figures[report.P99])
		t.set(report.Slowdown, max(t.sample.Figures[report.Slowdown], t.sample.Figures[report.P50]/calm))
	}
	delete(t.sample.Figures, report.P50)
	delete(t.sample.Figures, report.P99)
	return t.readBack(ctx, topic)
}
