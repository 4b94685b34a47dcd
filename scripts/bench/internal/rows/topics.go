package rows

import (
	"context"
	"fmt"
	"slices"
	"syscall"

	"github.com/ferrymq/ferry/scripts/bench/internal/report"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// manyTopics times the checkpoints of a load that touches every topic between any two of them.
func manyTopics(ctx context.Context, t *Trial) error {
	const messages = 200_000
	meter, name := t.Cluster.(system.CheckpointMeter), newName("bench")
	var checkpoints []float64
	var acked int
	for _, count := range []int{t.scaled(5000), t.scaled(50_000)} {
		topic, err := t.create(ctx, system.Spec{Name: name, Spread: count})
		if err != nil {
			return err
		}
		syscall.Sync()
		countBefore, secondsBefore, err := meter.Checkpoints(ctx)
		if err != nil {
			return err
		}
		var latencies latencyRecorder
		sends := &load{inFlight: 64, batch: 1, count: messages, onAck: func(request system.Request) { latencies.since(request.Start) }}
		sends.start(ctx, topic)
		if err := t.measure(sends.acked.Load, sends.wait); err != nil {
			return err
		}
		taken, seconds, err := meter.Checkpoints(ctx)
		if err != nil {
			return err
		} else if taken == countBefore {
			return fmt.Errorf("%d sends caused no checkpoint", sends.acked.Load())
		}
		checkpoints, acked = append(checkpoints, (seconds-secondsBefore)/float64(taken-countBefore)), acked+int(sends.acked.Load())
		t.set(report.Longest, slices.Max(latencies.read()))
		t.set(report.Errors, float64(sends.failed.Load()))
	}
	t.set(report.Slowdown, checkpoints[1]/checkpoints[0])
	stored, err := meter.StoredMessages(ctx)
	if err == nil && stored < acked {
		return fmt.Errorf("%d messages were acknowledged, and the topics have %d", acked, stored)
	}
	return err
}
