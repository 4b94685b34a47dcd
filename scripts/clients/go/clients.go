package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	rocketmq "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
)

func (r request) config() *rocketmq.Config {
	return &rocketmq.Config{
		Endpoint: r.Endpoints, NameSpace: r.Namespace, ConsumerGroup: r.Group,
		Credentials: &credentials.SessionCredentials{AccessKey: r.AccessKey, AccessSecret: r.Secret},
	}
}

func (r request) subscriptions() map[string]*rocketmq.FilterExpression {
	return map[string]*rocketmq.FilterExpression{r.Topic: rocketmq.SUB_ALL}
}

func (d *driver) producer(open request) (client, error) {
	resolutions := map[string]rocketmq.TransactionResolution{"commit": rocketmq.COMMIT, "rollback": rocketmq.ROLLBACK, "unknown": rocketmq.UNKNOWN}
	producer, err := rocketmq.NewProducer(open.config(), rocketmq.WithTopics(open.Topic), rocketmq.WithTransactionChecker(&rocketmq.TransactionChecker{
		Check: func(view *rocketmq.MessageView) rocketmq.TransactionResolution {
			return resolutions[d.ask(open.Client, view)]
		},
	}))
	if err != nil {
		return nil, err
	}
	var transactions sync.Map
	return func(line request) (any, error) {
		transaction, _ := transactions.Load(line.ID)
		switch line.Op {
		case "send":
			return send(producer, &transactions, line)
		case "commit":
			return nil, transaction.(rocketmq.Transaction).Commit()
		case "rollback":
			return nil, transaction.(rocketmq.Transaction).RollBack()
		case "recall":
			return producer.Recall(context.Background(), line.Topic, line.Handle)
		case "close":
			return nil, producer.GracefulStop()
		}
		return nil, fmt.Errorf("a producer has no op %s", line.Op)
	}, producer.Start()
}

func send(producer rocketmq.Producer, transactions *sync.Map, line request) (any, error) {
	message := &rocketmq.Message{Topic: line.Topic, Body: []byte(line.Body)}
	if line.MessageGroup != "" {
		message.SetMessageGroup(line.MessageGroup)
	}
	if line.Due != 0 {
		message.SetDelayTimestamp(time.UnixMilli(line.Due))
	}
	if line.Priority != nil {
		message.SetPriority(*line.Priority)
	}
	var receipts []*rocketmq.SendReceipt
	var err error
	transaction := producer.BeginTransaction()
	if line.Transactional {
		receipts, err = producer.SendWithTransaction(context.Background(), message, transaction)
	} else {
		receipts, err = producer.Send(context.Background(), message)
	}
	if err != nil {
		return nil, err
	}
	if line.Transactional {
		transactions.Store(receipts[0].MessageID, transaction)
	}
	return map[string]string{"id": receipts[0].MessageID, "handle": receipts[0].RecallHandle}, nil
}

func (*driver) simple(open request) (client, error) {
	consumer, err := rocketmq.NewSimpleConsumer(open.config(),
		rocketmq.WithSimpleAwaitDuration(time.Second), rocketmq.WithSimpleSubscriptionExpressions(open.subscriptions()))
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var received []*rocketmq.MessageView
	return func(line request) (any, error) {
		switch line.Op {
		case "receive":
			views, err := consumer.Receive(context.Background(), line.Count, time.Duration(line.Invisible)*time.Millisecond)
			mu.Lock()
			defer mu.Unlock()
			messages := make([]map[string]any, len(views))
			for i, view := range views {
				messages[i] = describe(view)
				messages[i]["receipt"], received = len(received), append(received, view)
			}
			return messages, err
		case "ack":
			mu.Lock()
			view := received[line.Receipt]
			mu.Unlock()
			return nil, consumer.Ack(context.Background(), view)
		case "close":
			return nil, consumer.GracefulStop()
		}
		return nil, fmt.Errorf("a simple consumer has no op %s", line.Op)
	}, consumer.Start()
}

func (d *driver) push(open request) (client, error) {
	options := []rocketmq.PushConsumerOption{
		rocketmq.WithPushAwaitDuration(5 * time.Second),
		rocketmq.WithPushSubscriptionExpressions(open.subscriptions()),
		rocketmq.WithPushMessageListener(&rocketmq.FuncMessageListener{Consume: func(view *rocketmq.MessageView) rocketmq.ConsumerResult {
			if d.ask(open.Client, view) == "success" {
				return rocketmq.SUCCESS
			}
			return rocketmq.FAILURE
		}}),
	}
	if open.Cache > 0 {
		options = append(options, rocketmq.WithPushMaxCacheMessageCount(open.Cache))
	}
	consumer, err := rocketmq.NewPushConsumer(open.config(), options...)
	if err != nil {
		return nil, err
	}
	return func(line request) (any, error) {
		return nil, fmt.Errorf("a push consumer has no op %s", line.Op)
	}, consumer.Start()
}
