// Driver drives the Go client for the tests. lib/driver.js describes the protocol.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"sync"

	rocketmq "github.com/apache/rocketmq-clients/golang/v5"
)

type request struct {
	Call, Client, Receipt                        int
	Question                                     *int
	Op, Kind, Endpoints, Namespace, Topic, Group string
	AccessKey, Secret                            string
	Answer, Body, MessageGroup, ID, Handle       string
	Cache, Count                                 int32
	Priority                                     *int32
	Due, Invisible                               int64
	Transactional                                bool
}

// client is a producer or a consumer, which takes the ops after open.
type client func(request) (any, error)

type driver struct {
	clients sync.Map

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
	result, err := d.run(line)
	reply := map[string]any{"call": line.Call, "result": result}
	if err != nil {
		reply["error"] = err.Error()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	write(reply)
}

func (d *driver) run(line request) (any, error) {
	if opened, ok := d.clients.Load(line.Client); ok {
		return opened.(client)(line)
	}
	open := map[string]func(request) (client, error){"producer": d.producer, "simple": d.simple, "push": d.push}[line.Kind]
	if open == nil {
		return nil, fmt.Errorf("no client of kind %s", line.Kind)
	}
	opened, err := open(line)
	if err == nil {
		d.clients.Store(line.Client, opened)
	}
	return nil, err
}

func (d *driver) ask(client int, view *rocketmq.MessageView) string {
	answer := make(chan string, 1)
	d.mu.Lock()
	write(map[string]any{"question": len(d.questions), "client": client, "message": describe(view)})
	d.questions = append(d.questions, answer)
	d.mu.Unlock()
	return <-answer
}

func describe(view *rocketmq.MessageView) map[string]any {
	return map[string]any{"id": view.GetMessageId(), "topic": view.GetTopic(), "body": string(view.GetBody()), "attempt": view.GetDeliveryAttempt()}
}

func write(line map[string]any) {
	if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
		os.Exit(1)
	}
}
