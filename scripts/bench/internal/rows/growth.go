package rows

import (
	"context"
	"syscall"

	"github.com/ferrymq/ferry/scripts/bench/internal/report"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// tenfold measures at one size and then at ten times that, on the same cluster.
func (t *Trial) tenfold(size int, measure func(size int) error) error {
	if err := measure(size); err != nil {
		return err
	}
	baseline := t.sample.Figures[report.Rate]
	if err := measure(10 * size); err != nil {
		return err
	}
	t.set(report.Baseline, baseline)
	t.set(report.Kept, t.sample.Figures[report.Rate]/baseline)
	return nil
}

// moreData sends to a topic that already holds some messages.
func moreData(ctx context.Context, t *Trial) error {
	topic, err := t.create(ctx, system.Spec{})
	if err != nil {
		return err
	}
	err = t.tenfold(t.scaled(50_000), func(stored int) error {
		if lacking := stored - topic.ledger.Unread(); lacking > 0 {
			if err := fill(ctx, topic, lacking); err != nil {
				return err
			}
		}
		syscall.Sync()
		return t.saturate(ctx, topic, &load{inFlight: 256, batch: 1})
	})
	if err != nil {
		return err
	}
	return t.readBack(ctx, topic)
}

// moreTopics sends to many topics in turn.
func moreTopics(ctx context.Context, t *Trial) error {
	var topics []*topic
	err := t.tenfold(100, func(count int) error {
		topic, err := t.create(ctx, system.Spec{Spread: count})
		if err != nil {
			return err
		}
		topics = append(topics, topic)
		syscall.Sync()
		return t.saturate(ctx, topic, &load{inFlight: 256, batch: 1})
	})
	if err != nil {
		return err
	}
	return t.readBack(ctx, topics...)
}

// moreGroups has many groups drain one topic at once, a poller each, for the same deliveries in all.
func moreGroups(ctx context.Context, t *Trial) error {
	return t.tenfold(16, func(groups int) error {
		return t.drain(ctx, system.ConsumeConfig{Pollers: 1, Batch: 100, Acks: system.BatchAcks}, groups, t.scaled(320_000/groups))
	})
}
