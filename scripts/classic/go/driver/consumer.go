package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

const (
	pollTime  = 500 * time.Millisecond
	pullBatch = 32
)

var starts = map[string]consumer.ConsumeFromWhere{
	"first": consumer.ConsumeFromFirstOffset, "last": consumer.ConsumeFromLastOffset, "timestamp": consumer.ConsumeFromTimestamp,
}

func consumerOptions(opening request) []consumer.Option {
	options := []consumer.Option{
		consumer.WithNameServer(opening.nameServers()), consumer.WithGroupName(opening.Group), consumer.WithNamespace(opening.Namespace),
		consumer.WithInstance(opening.instance()), consumer.WithCredentials(opening.credentials()), consumer.WithConsumerOrder(opening.Orderly),
	}
	if opening.Broadcast {
		options = append(options, consumer.WithConsumerModel(consumer.BroadCasting))
	}
	if opening.From != "" {
		options = append(options, consumer.WithConsumeFromWhere(starts[opening.From]))
	}
	if opening.Timestamp != "" {
		options = append(options, consumer.WithConsumeTimestamp(opening.Timestamp))
	}
	if opening.MaxReconsumes != nil {
		options = append(options, consumer.WithMaxReconsumeTimes(*opening.MaxReconsumes))
	}
	if opening.Trace {
		options = append(options, consumer.WithTrace(&primitive.TraceConfig{NamesrvAddrs: opening.nameServers()}))
	}
	return options
}

func selector(opening request) consumer.MessageSelector {
	if opening.SQL != "" {
		return consumer.MessageSelector{Type: consumer.SQL92, Expression: opening.SQL}
	}
	if opening.Tags != "" {
		return consumer.MessageSelector{Type: consumer.TAG, Expression: opening.Tags}
	}
	return consumer.MessageSelector{}
}

func (d *driver) push(opening request) (client, error) {
	c, err := rocketmq.NewPushConsumer(consumerOptions(opening)...)
	if err != nil {
		return nil, err
	}
	var replier rocketmq.Producer
	if opening.Replies {
		if replier, err = rocketmq.NewProducer(producerOptions(opening)...); err != nil {
			return nil, err
		}
		if err := replier.Start(); err != nil {
			return nil, err
		}
	}
	err = c.Subscribe(opening.Topic, selector(opening), func(ctx context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		switch answer := d.ask(opening, messages[0]); {
		case replier != nil:
			if err := reply(replier, messages[0], answer); err != nil {
				log.Print(err)
			}
			return consumer.ConsumeSuccess, nil
		case answer == "success":
			return consumer.ConsumeSuccess, nil
		case opening.Orderly:
			return consumer.SuspendCurrentQueueAMoment, nil
		}
		if concurrently, ok := primitive.GetConcurrentlyCtx(ctx); ok {
			concurrently.DelayLevelWhenNextConsume = opening.RetryLevel
		}
		return consumer.ConsumeRetryLater, nil
	})
	if err != nil {
		return nil, err
	}
	return func(request) (any, error) {
		if replier != nil {
			return nil, errors.Join(c.Shutdown(), replier.Shutdown())
		}
		return nil, c.Shutdown()
	}, c.Start()
}

func reply(replier rocketmq.Producer, to *primitive.MessageExt, body string) error {
	message, err := consumer.CreateReplyMessage(to, nil)
	if err != nil {
		return err
	}
	message.Body = []byte(body) // CreateReplyMessage would read it as properties
	_, err = replier.SendSync(context.Background(), message)
	return err
}

func pull(opening request) (client, error) {
	c, err := rocketmq.NewPullConsumer(consumerOptions(opening)...)
	if err != nil {
		return nil, err
	}
	if err := c.Subscribe(opening.Topic, selector(opening)); err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var polled []*consumer.ConsumeRequest
	return func(line request) (any, error) {
		mu.Lock()
		defer mu.Unlock()
		ctx := context.Background()
		switch line.Op {
		case "poll":
			batch, err := c.Poll(ctx, pollTime)
			if consumer.IsNoNewMsgError(err) {
				return describeAll(nil), nil
			} else if err != nil {
				return nil, err
			}
			polled = append(polled, batch)
			return describeAll(batch.GetMsgList()), nil
		case "commit", "fail":
			result := map[string]consumer.ConsumeResult{"commit": consumer.ConsumeSuccess, "fail": consumer.ConsumeRetryLater}[line.Op]
			for _, batch := range polled {
				c.ACK(ctx, batch, result)
			}
			polled = nil
			return nil, c.PersistOffset(ctx, opening.Topic)
		case "pullFrom":
			result, err := c.PullFrom(ctx, &primitive.MessageQueue{Topic: line.Topic, BrokerName: line.Broker, QueueId: line.Queue}, line.Offset, pullBatch)
			if err != nil {
				return nil, err
			}
			return describeAll(result.GetMessageExts()), nil
		case "close":
			return nil, c.Shutdown()
		}
		return nil, fmt.Errorf("no op %q", line.Op)
	}, c.Start()
}

func describeAll(messages []*primitive.MessageExt) []map[string]any {
	all := []map[string]any{}
	for _, message := range messages {
		all = append(all, describe(message))
	}
	return all
}
