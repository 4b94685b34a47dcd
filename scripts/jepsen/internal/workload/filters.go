package workload

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/oracle"
)

// filters tests one group whose consumers want different messages, as in a rolling deploy.
type filters struct {
	*base
	keys keys
}

// Nobody wants the last tag.
var filterTags = []string{"paid", "paid", "refunded", "shipped", "viewed"}

func newFilters(env Env) *filters {
	f := &filters{base: newBase(env, "filters", apipb.TopicType_TOPIC_TYPE_MIXED, 3, oracle.Needs{
		oracle.Sent: 20, oracle.Acks: 10, oracle.Overtakes: 2, oracle.Successions: 2,
	})}
	f.Filters = []call.Filter{{Tags: []string{"paid"}}, {Tags: []string{"paid", "refunded"}}, {Tags: []string{"shipped"}, SQL: true}}
	return f
}

// Setup polls with each filter, since the group knows one only from then on.
func (f *filters) Setup(ctx context.Context) error {
	if err := f.base.Setup(ctx); err != nil {
		return err
	}
	for _, filter := range f.Filters {
		if err := f.introduce(ctx, filter); err != nil {
			return err
		}
	}
	return nil
}

func (f *filters) Run(ctx context.Context) {
	f.produce(ctx, 2, 180*time.Millisecond, func(p *producer) {
		var like call.Message
		if p.chance(35) {
			like.Group = f.keys.next(p.actor)
		}
		messages := p.fresh(1+p.IntN(3), like)
		for i := range messages {
			messages[i].Tag = filterTags[p.IntN(len(filterTags))]
		}
		p.send(ctx, messages)
	})
	for i, filter := range f.Filters {
		f.tasks.Go(func() {
			a := f.actor("c", i)
			a.pace(ctx, 150*time.Millisecond, func() {
				from := f.work(a)
				from.Filter = filter
				f.consume(ctx, a, from, 8)
				// What only it wants must wait, while the others pass by.
				if a.chance(5) {
					sleep(ctx, a.between(0, 3*time.Second))
				}
			})
		})
	}
	f.tasks.Wait()
}
