// Driver works the Go client's push consumer for the tests. lib/driver.js describes
// the exchange, of which it knows only open.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"time"

	rocketmq "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
)

type request struct {
	Call, Client                                 int
	Question                                     *int
	Op, Kind, Endpoints, Namespace, Topic, Group string
	Answer                                       string
	Cache                                        int32
}

type driver struct {
	mu        sync.Mutex
	questions []chan string
}

func main() {
	d := &driver{}
	for input := json.NewDecoder(os.Stdin); ; {
		var line request
		if input.Decode(&line) != nil {
			return
		}
		if line.Question == nil {
			go d.reply(line)
			continue
		}
		d.mu.Lock()
		d.questions[*line.Question] <- line.Answer
		d.mu.Unlock()
	}
}

func (d *driver) reply(line request) {
	reply := map[string]any{"call": line.Call}
	if err := d.open(line); err != nil {
		reply["error"] = err.Error()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	write(reply)
}

func (d *driver) open(line request) error {
	if line.Op != "open" || line.Kind != "push" {
		return fmt.Errorf("no op %s for a client of kind %s", line.Op, line.Kind)
	}
	options := []rocketmq.PushConsumerOption{
		rocketmq.WithPushAwaitDuration(5 * time.Second),
		rocketmq.WithPushSubscriptionExpressions(map[string]*rocketmq.FilterExpression{line.Topic: rocketmq.SUB_ALL}),
		rocketmq.WithPushMessageListener(&rocketmq.FuncMessageListener{Consume: func(view *rocketmq.MessageView) rocketmq.ConsumerResult {
			if d.ask(line.Client, view) == "success" {
				return rocketmq.SUCCESS
			}
			return rocketmq.FAILURE
		}}),
	}
	if line.Cache > 0 {
		options = append(options, rocketmq.WithPushMaxCacheMessageCount(line.Cache))
	}
	consumer, err := rocketmq.NewPushConsumer(&rocketmq.Config{
		Endpoint: line.Endpoints, NameSpace: line.Namespace, ConsumerGroup: line.Group, Credentials: &credentials.SessionCredentials{},
	}, options...)
	if err != nil {
		return err
	}
	return consumer.Start()
}

func (d *driver) ask(client int, view *rocketmq.MessageView) string {
	answer := make(chan string, 1)
	d.mu.Lock()
	write(map[string]any{"question": len(d.questions), "client": client, "message": map[string]any{
		"id": view.GetMessageId(), "topic": view.GetTopic(), "body": string(view.GetBody()), "attempt": view.GetDeliveryAttempt(),
	}})
	d.questions = append(d.questions, answer)
	d.mu.Unlock()
	return <-answer
}

func write(line map[string]any) {
	if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
		os.Exit(1)
	}
}
