package mqadmin_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func expectRemark(t *testing.T, reply *remoting.Frame, text string) {
	t.Helper()
	if reply.Code == remoting.Success || !strings.Contains(reply.Remark, text) {
		t.Fatalf("got code %d and %q, want a refusal with %q", reply.Code, reply.Remark, text)
	}
}

// read makes a call that has no body, and decodes its reply's.
func read[T any](client *remotingtest.Client, code int, pairs ...string) (body T) {
	client.JSON(client.Must(code, nil, pairs...), &body)
	return body
}

func topicFields(name, queues string, more ...string) []string {
	return append([]string{"topic", name, "readQueueNums", queues, "writeQueueNums", queues}, more...)
}

func searchFields(topic, key string, more ...string) []string {
	return append([]string{"topic", topic, "key", key, "maxNum", "64", "beginTimestamp", "0", "endTimestamp", "9223372036854775807"}, more...)
}

// heartbeat makes a client a producer of the group shop, and a push consumer of a topic.
func heartbeat(client *remotingtest.Client, id, group, topic string, pairs ...string) {
	client.Must(remoting.Heartbeat, fmt.Sprintf(`{"clientID":%q,"producerDataSet":[{"groupName":"shop"}],"consumerDataSet":[{"groupName":%q,
		"consumeType":"CONSUME_PASSIVELY","messageModel":"CLUSTERING","consumeFromWhere":"CONSUME_FROM_FIRST_OFFSET",
		"subscriptionDataSet":[{"topic":%q,"subString":"*","expressionType":"TAG"}]}]}`, id, group, topic), pairs...)
}

type names struct {
	Topics []string `json:"topicList"`
	Groups []string `json:"groupList"`
}

type offsets struct {
	Table remoting.QueueMap[map[string]int64] `json:"offsetTable"`
}

// lags gives, for each topic, what mqadmin adds up to its Diff Total.
func (o offsets) lags() map[string]int64 {
	lags := map[string]int64{}
	for queue, row := range o.Table {
		lags[queue.Topic] += row["brokerOffset"] - row["consumerOffset"]
	}
	return lags
}

type connections struct {
	Set []struct {
		ID      string `json:"clientId"`
		Address string `json:"clientAddr"`
	} `json:"connectionSet"`
	Subscriptions map[string]any `json:"subscriptionTable"`
}

func (c connections) ids() (ids []string) {
	for _, connection := range c.Set {
		ids = append(ids, connection.ID)
	}
	return ids
}

func bodies(messages []remoting.Message) (all []string) {
	for _, message := range messages {
		all = append(all, string(message.Body))
	}
	return all
}
