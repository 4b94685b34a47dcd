package members_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

type object = map[string]any

// pushing is a clustering push consumer's part of a heartbeat. A topic may be given as topic:tags.
func pushing(group string, topics ...string) object {
	subscriptions := []object{{"topic": remoting.RetryPrefix + group, "subString": "*", "expressionType": "TAG"}}
	for _, topic := range topics {
		topic, tags, _ := strings.Cut(topic, ":")
		subscriptions = append(subscriptions, object{"topic": topic, "subString": tags, "expressionType": "TAG"})
	}
	return object{
		"groupName": group, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING", "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET",
		"subscriptionDataSet": subscriptions,
	}
}

func with(consumer object, name string, value any) object {
	consumer[name] = value
	return consumer
}

func broadcasting(group string, topics ...string) object {
	return with(pushing(group, topics...), "messageModel", "BROADCASTING")
}

func heartbeat(id string, consumers ...object) object {
	return object{"clientID": id, "producerDataSet": []object{{"groupName": "CLIENT_INNER_PRODUCER"}}, "consumerDataSet": consumers}
}

// process is a client with a connection to each of some nodes.
type process struct {
	id        string
	startedMs int64
	conns     []*remotingtest.Client
}

var lastStart atomic.Int64

func start(t *testing.T, nodes []*nodetest.Node, id string, consumers ...object) *process {
	t.Helper()
	p := &process{id: id, startedMs: lastStart.Add(1)}
	for _, node := range nodes {
		p.dial(t, node).Must(remoting.Heartbeat, heartbeat(id, consumers...))
	}
	return p
}

func (p *process) dial(t *testing.T, node *nodetest.Node) *remotingtest.Client {
	conn := remotingtest.Dial(t, node)
	conn.Report(object{"properties": object{"PROP_CONSUMER_START_TIMESTAMP": fmt.Sprint(p.startedMs)}})
	p.conns = append(p.conns, conn)
	return conn
}

func (p *process) kill() {
	for _, conn := range p.conns {
		conn.Close()
	}
}

func peers(conn *remotingtest.Client, group string, fields ...string) string {
	var body struct {
		IDs []string `json:"consumerIdList"`
	}
	conn.JSON(conn.Must(remoting.GetConsumerList, nil, append(fields, "consumerGroup", group)...), &body)
	return strings.Join(body.IDs, " ")
}

// awaitPeers asks only when it is told to, as a client does between its own rebalances.
func awaitPeers(t *testing.T, conn *remotingtest.Client, group, want string) {
	t.Helper()
	for got := "?"; got != want; got = peers(conn, group) {
		if told := conn.Await(remoting.ConsumersChanged).Fields.Get("consumerGroup"); told != group {
			t.Fatalf("the notice is for group %q", told)
		}
	}
}

func locking(id, group, topic string, ids ...int32) object {
	var queues []remoting.Queue
	for _, queue := range ids {
		queues = append(queues, remoting.Queue{Broker: "ferry", Topic: topic, ID: queue})
	}
	return object{"consumerGroup": group, "clientId": id, "mqSet": queues}
}

// lock returns the ids of the queues that were granted. A client gives a lock only a second, and
// then asks again.
func lock(t *testing.T, c *nodetest.Cluster, conn *remotingtest.Client, request object, fields ...string) (granted []int32) {
	t.Helper()
	var reply *remoting.Frame
	c.Eventually(func() error {
		if reply = conn.Call(remoting.LockQueues, request, fields...); reply.Code == remoting.Unavailable {
			return fmt.Errorf("lock: %s", reply.Remark)
		}
		return nil
	})
	want(t, "the lock's code and remark", fmt.Sprint(reply.Code, reply.Remark), "0")
	var body struct {
		Queues []remoting.Queue `json:"lockOKMQSet"`
	}
	conn.JSON(reply, &body)
	for _, queue := range body.Queues {
		if granted = append(granted, queue.ID); !slices.Contains(request["mqSet"].([]remoting.Queue), queue) {
			t.Fatalf("%v was granted, and not asked for", queue)
		}
	}
	return granted
}

func want(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantRemark(t *testing.T, reply *remoting.Frame, part string) {
	t.Helper()
	if !strings.Contains(reply.Remark, part) {
		t.Fatalf("the remark %q lacks %q", reply.Remark, part)
	}
}

// awaitConflict waits for a conflict to show in the metric, the log and the group's description.
func awaitConflict(t *testing.T, c *nodetest.Cluster, group, kind string) {
	t.Helper()
	c.Eventually(func() error {
		leader := c.Leader()
		described := slices.ContainsFunc(leader.Group(group).Classic.GetConflicts(), func(conflict *apipb.Conflict) bool {
			return conflict.Kind.String() == "CONFLICT_KIND_"+strings.ToUpper(kind) && conflict.Message != ""
		})
		counted, logged := leader.Metric("ferry_classic_conflicts", kind), len(c.Logged("group="+group+" kind="+kind))
		if !described || counted != 1 || logged == 0 {
			return fmt.Errorf("conflict %s: described %t, counted %v, logged %d times", kind, described, counted, logged)
		}
		return nil
	})
}

func wantZero(value float64) error {
	if value != 0 {
		return fmt.Errorf("a metric is off by %v", value)
	}
	return nil
}
