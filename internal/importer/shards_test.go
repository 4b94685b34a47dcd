package importer_test

import (
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/importer"
	"github.com/ferrymq/ferry/internal/importer/sourcetest"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestLongAnImportIntoShards(t *testing.T) {
	t.Parallel()
	r := rigOn(t, nodetest.StartSharded(t, 1, 2))
	r.broker.CreateTopic("refunds", sourcetest.Topic{Queues: 1})
	r.broker.Commit("billing", "refunds", 0, 0)
	topics := []string{"orders", "refunds"}
	for shard, topic := range topics {
		_, err := r.admin.CreateTopic(r.Context(), &apipb.TopicRequest{Name: topic, Shard: new(uint32(shard))})
		r.must(err)
		for _, body := range []string{"dead", "retried", "unread"} {
			r.broker.Send(message(topic, 0, body))
		}
		r.broker.Send(message(topic, 0, "timer", "TIMER_DELAY_SEC", "120"))
		r.broker.Consume("billing", topic, 0, 1, failWith(-1))
		r.broker.Consume("billing", topic, 0, 1, failWith(5))
	}
	r.wantCopied(r.importAll(), &apipb.ImportCounts{Messages: 2, Timers: 2, Retries: 2, DeadLetters: 2})

	// Each dead letter is on its topic's shard, and so can be redriven.
	_, err := r.admin.RedriveDeadLetters(r.Context(), &apipb.DeadLetterSelection{Group: "billing"})
	r.must(err)
	r.Advance(6 * time.Minute)
	r.broker.Fire(0)
	r.wantCopied(r.importAll(), &apipb.ImportCounts{})
	for _, topic := range topics {
		r.awaitTimers(topic, 0)
		r.wantOwed(topic, "billing", "dead#1 retried#2 timer#1 unread#1")
	}

	r.broker.CreateTopic("hot", sourcetest.Topic{Queues: 1})
	_, err = r.admin.CreateTopic(r.Context(), &apipb.TopicRequest{Name: "hot", Shards: 2})
	r.must(err)
	for _, dryRun := range []bool{true, false} {
		if err := r.importer(importer.Config{DryRun: dryRun}).Pass(r.Context()); err == nil || !strings.Contains(err.Error(), `topic "hot" has 2 shards`) {
			t.Errorf("an import into a topic of two shards gave %v", err)
		}
	}
}
