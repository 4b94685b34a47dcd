package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

const (
	replyTimeout = 30 * time.Second
	// decisionProperty carries a test's decision to the listener, which is given only the message.
	decisionProperty = "decision"
)

func producerOptions(opening request) []producer.Option {
	options := []producer.Option{
		producer.WithNameServer(opening.nameServers()), producer.WithGroupName(opening.Group), producer.WithNamespace(opening.Namespace),
		producer.WithInstanceName(opening.instance() + "-producer"), producer.WithCredentials(opening.credentials()),
	}
	if opening.Sharded {
		options = append(options, producer.WithQueueSelector(producer.NewHashQueueSelector()))
	}
	if opening.SendRetries > 0 {
		options = append(options, producer.WithRetry(opening.SendRetries))
	}
	if opening.Trace {
		options = append(options, producer.WithTrace(&primitive.TraceConfig{NamesrvAddrs: opening.nameServers()}))
	}
	return options
}

func (d *driver) producer(opening request) (client, error) {
	if opening.Transactional {
		return d.transactional(opening)
	}
	p, err := rocketmq.NewProducer(producerOptions(opening)...)
	if err != nil {
		return nil, err
	}
	var last atomic.Pointer[primitive.Message]
	return func(line request) (any, error) {
		if line.Op == "close" {
			return nil, p.Shutdown()
		}
		if line.Batch != nil {
			var batch []*primitive.Message
			for _, body := range line.Batch {
				batch = append(batch, compose(line, body))
			}
			return receipt(p.SendSync(context.Background(), batch...))
		}
		message := compose(line, line.Body)
		if line.Again {
			message = last.Load()
			message.Body = []byte(line.Body)
		}
		last.Store(message)
		return send(p, line.Mode, message)
	}, p.Start()
}

func send(p rocketmq.Producer, mode string, message *primitive.Message) (any, error) {
	ctx := context.Background()
	switch mode {
	case "async":
		outcome := make(chan func() (any, error), 1)
		err := p.SendAsync(ctx, func(_ context.Context, result *primitive.SendResult, err error) {
			outcome <- func() (any, error) { return receipt(result, err) }
		}, message)
		if err != nil {
			return nil, err
		}
		return (<-outcome)()
	case "oneway":
		return nil, p.SendOneWay(ctx, message)
	case "request":
		reply, err := p.Request(ctx, replyTimeout, message)
		if err != nil {
			return nil, err
		}
		return map[string]any{"reply": string(reply.Body)}, nil
	default:
		return receipt(p.SendSync(ctx, message))
	}
}

func (d *driver) transactional(opening request) (client, error) {
	p, err := rocketmq.NewTransactionProducer(checker{d, opening}, producerOptions(opening)...)
	if err != nil {
		return nil, err
	}
	return func(line request) (any, error) {
		if line.Op == "close" {
			return nil, p.Shutdown()
		}
		message := compose(line, line.Body)
		message.WithProperty(decisionProperty, line.Decision)
		result, err := p.SendMessageInTransaction(context.Background(), message)
		if err != nil {
			return nil, err
		}
		return receipt(result.SendResult, nil)
	}, p.Start()
}

type checker struct {
	driver  *driver
	opening request
}

var states = map[string]primitive.LocalTransactionState{
	"commit": primitive.CommitMessageState, "rollback": primitive.RollbackMessageState, "unknown": primitive.UnknowState,
}

func (checker) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	return states[message.GetProperty(decisionProperty)]
}

func (c checker) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	return states[c.driver.ask(c.opening, message)]
}

func compose(line request, body string) *primitive.Message {
	message := primitive.NewMessage(line.Topic, []byte(body)).WithTag(line.Tag).WithShardingKey(line.Shard)
	message.Flag = line.Flag
	if line.Keys != nil {
		message.WithKeys(line.Keys)
	}
	if line.DelayLevel > 0 {
		message.WithDelayTimeLevel(line.DelayLevel)
	}
	for name, value := range line.Properties {
		message.WithProperty(name, value)
	}
	return message
}

func receipt(result *primitive.SendResult, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	if result.Status != primitive.SendOK {
		return nil, errors.New("the send's status is not OK")
	}
	return map[string]any{"id": result.MsgID, "offsetId": result.OffsetMsgID, "queue": result.MessageQueue.QueueId, "offset": result.QueueOffset}, nil
}
