package workload

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
)

// filters tests one group whose consumers want different messages, as in a rolling deploy.
type filters struct {
	*base
	keys keys
}

// No filter selects the last tag.
var filterTags = []string{"paid", "paid", "refunded", "shipped", "viewed"}

func newFilters(env Env) *filters {
	f := &filters{base: newBase(env, "filters", apipb.TopicType_TOPIC_TYPE_MIXED, 3, checker.Coverage{
		checker.Sent: 20, checker.Acks: 10, checker.Overtakes: 2, checker.OrderedDeliveries: 2,
	})}
	f.Filters = []call.Filter{{Tags: []string{"paid"}}, {Tags: []string{"paid", "refunded"}}, {Tags: []string{"shipped"}, SQL: true}}
	return f
}

// Setup polls with each filter, since a group learns a filter only from a poll.
func (f *filters) Setup(ctx context.Context) error {
	if err := f.base.Setup(ctx); err != nil {
		return err
	}
	for _, filter := range f.Filters {
		if err := f.firstPoll(ctx, filter); err != nil {
			return err
		}
	}
	return nil
}

func (f *filters) Run(ctx context.Context) {
	f.produce(ctx, 2, 180*time.Millisecond, func(p *producer) {
		var template call.Message
		if p.chance(35) {
			template.Group = f.keys.next(p.process)
		}
		messages := p.newMessages(1+p.IntN(3), template)
		for i := range messages {
			messages[i].Tag = filterTags[p.IntN(len(filterTags))]
		}
		p.send(ctx, messages)
	})
	for i, filter := range f.Filters {
		f.tasks.Go(func() {
			a := f.process("c", i)
			polls := 0
			a.pace(ctx, 150*time.Millisecond, func() {
				from := f.work(a)
				from.Filter = filter
				f.consume(ctx, a, from, 8)
				// Pause, so that the messages only this filter selects must wait while other consumers skip
				// them. The first pause is certain, so that a short run has one.
				if polls++; polls == 1+5*i {
					sleep(ctx, 3*time.Second)
				} else if a.chance(5) {
					sleep(ctx, a.between(0, 3*time.Second))
				}
			})
		})
	}
	f.tasks.Wait()
}
