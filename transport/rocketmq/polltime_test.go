package rocketmq

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func TestAPollWithNoTimeWaitsAsLongAsItsConsumerMeans(t *testing.T) {
	const s = time.Second
	type declared struct{ wait, timeout *durationpb.Duration }
	for name, c := range map[string]struct {
		// settings is nil if they have not come to this node.
		settings       *declared
		push           bool
		deadline, want time.Duration
	}{
		"Java 5.0.3, with a long timeout": {settings: &declared{durationpb.New(10 * s), durationpb.New(10 * s)}, deadline: 20 * s, want: 10 * s},
		"Go":                              {settings: &declared{durationpb.New(5 * s), durationpb.New(3 * s)}, deadline: 8 * s, want: 5 * s},
		"Go 5.0.0, whose deadline is by its invisible time": {settings: &declared{durationpb.New(5 * s), durationpb.New(3 * s)}, deadline: 33 * s, want: 5 * s},
		"Go, waiting 90 s":                            {settings: &declared{durationpb.New(90 * s), durationpb.New(3 * s)}, deadline: 93 * s, want: 60 * s},
		"Python, waiting for no time":                 {settings: &declared{durationpb.New(0), durationpb.New(3 * s)}, deadline: 3 * s, want: 0},
		"C++ 5.0.0, which declares only its timeout":  {settings: &declared{nil, durationpb.New(5 * s)}, deadline: 35 * s, want: 30 * s},
		"an old push consumer, which adopts our time": {settings: &declared{durationpb.New(30 * s), durationpb.New(10 * s)}, push: true, deadline: 30 * s, want: 20 * s},
		"Go, after a failover":                        {deadline: 8 * s, want: 5 * s},
		"a short timeout, after a failover":           {deadline: 2 * s, want: s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				node := newFakeNode(t, &fakeBroker{})
				if c.settings != nil {
					node.start("me", &rmqpb.Settings{RequestTimeout: c.settings.timeout, PubSub: &rmqpb.Settings_Subscription{
						Subscription: &rmqpb.Subscription{Group: resource("billing"), LongPollingTimeout: c.settings.wait},
					}})
				}
				ctx, cancel := context.WithTimeout(incoming(t, "me"), c.deadline)
				defer cancel()
				poll, err := node.handler.decodeReceive(ctx, target{}, &rmqpb.ReceiveMessageRequest{BatchSize: 1, AutoRenew: c.push})
				if check(t, err); poll.WaitMs != c.want.Milliseconds() {
					t.Errorf("it waits %d ms, want %v", poll.WaitMs, c.want)
				}
			})
		})
	}
}
