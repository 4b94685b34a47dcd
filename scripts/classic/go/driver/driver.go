// Driver drives rocketmq-client-go for the tests. scripts/clients/lib/driver.js describes the protocol, and
// scripts/classic/lib/options.js the fields.
package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

type request struct {
	Call, Client int
	Question     *int
	Op, Answer   string

	Kind, Endpoints, Topic, Group, Instance, Namespace, AccessKey, Secret string
	Trace, Transactional, Sharded, Orderly, Broadcast, Replies            bool
	Tags, SQL, From, Timestamp                                            string
	MaxReconsumes                                                         *int32
	RetryLevel, SendRetries                                               int

	Mode, Body, Tag, Shard, Decision string
	Batch, Keys                      []string
	Properties                       map[string]string
	Again                            bool
	Flag                             int32
	DelayLevel                       int

	Broker string
	Queue  int
	Offset int64
}

func (r request) nameServers() []string { return strings.Split(r.Endpoints, ";") }

// instance keeps clients apart, as if each had its own process. By default all would share their connections.
func (r request) instance() string { return cmp.Or(r.Instance, fmt.Sprint(os.Getpid(), "-", r.Client)) }

func (r request) credentials() primitive.Credentials {
	return primitive.Credentials{AccessKey: r.AccessKey, SecretKey: r.Secret}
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
	open := map[string]func(request) (client, error){"producer": d.producer, "push": d.push, "pull": pull, "manual": pull}[line.Kind]
	if open == nil {
		return nil, fmt.Errorf("no client of kind %q", line.Kind)
	}
	opened, err := open(line)
	if err == nil {
		d.clients.Store(line.Client, opened)
	}
	return nil, err
}

// ask leaves the decision of a listener or a transaction checker to the test.
func (d *driver) ask(opening request, message *primitive.MessageExt) string {
	answer := make(chan string, 1)
	d.mu.Lock()
	write(map[string]any{"question": len(d.questions), "client": opening.Client, "message": describe(message)})
	d.questions = append(d.questions, answer)
	d.mu.Unlock()
	return <-answer
}

func describe(m *primitive.MessageExt) map[string]any {
	fields := map[string]any{
		"id": m.MsgId, "topic": m.Topic, "body": string(m.Body), "flag": m.Flag, "keys": strings.Fields(m.GetKeys()),
		"properties": m.GetProperties(), "reconsumes": m.ReconsumeTimes, "broker": m.Queue.BrokerName, "queue": m.Queue.QueueId,
		"offset": m.QueueOffset, "bornAt": m.BornTimestamp, "storedAt": m.StoreTimestamp, "transactionId": m.TransactionId,
	}
	if tag := m.GetTags(); tag != "" {
		fields["tag"] = tag
	}
	return fields
}

func write(line map[string]any) {
	if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
		os.Exit(1)
	}
}
