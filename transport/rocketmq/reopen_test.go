package rocketmq

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

var (
	oldGo  = []string{languageHeader, "GO", versionHeader, "5.0.1-rc1"}
	newGo  = []string{languageHeader, "GO", versionHeader, "5.1.4"}
	python = []string{languageHeader, "PYTHON", versionHeader, "5.1.2"}
	rust   = []string{languageHeader, "RUST", versionHeader, "5.0.0"}
)

func (b *fakeBroker) ShortestUptime(context.Context) (time.Duration, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return time.Since(b.lastStart), !b.lastStart.IsZero()
}

// restarted says when the last member came up. The zero time means that one is down.
func (b *fakeBroker) restarted(at time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lastStart = at
}

func (n *fakeNode) transact(clientID string, headers ...string) {
	n.t.Helper()
	response, err := n.handler.EndTransaction(incoming(n.t, clientID, headers...), &rmqpb.EndTransactionRequest{Topic: resource("orders"), TransactionId: "txn"})
	check(n.t, err)
	expectCode(n.t, response.Status, rmqpb.Code_OK)
}

func (n *fakeNode) beat(clientType rmqpb.ClientType, headers []string) *rmqpb.Status {
	n.t.Helper()
	response, err := n.handler.Heartbeat(incoming(n.t, "me", headers...), &rmqpb.HeartbeatRequest{ClientType: clientType})
	check(n.t, err)
	return response.Status
}

func TestAnOldGoProducerWithNoStreamHasItsHeartbeatRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode(t, &fakeBroker{})
		expectCode(t, node.beat(rmqpb.ClientType_PRODUCER, oldGo), rmqpb.Code_UNRECOGNIZED_CLIENT_TYPE)
		expectCode(t, node.beat(rmqpb.ClientType_SIMPLE_CONSUMER, oldGo), rmqpb.Code_OK)
		for _, other := range [][]string{newGo, python, rust, nil} {
			expectCode(t, node.beat(rmqpb.ClientType_PRODUCER, other), rmqpb.Code_OK)
		}
		node.open("me", oldGo...)
		expectCode(t, node.beat(rmqpb.ClientType_PRODUCER, oldGo), rmqpb.Code_OK)
	})
}

func TestAPythonProducerWithNoStreamGetsNewEndpointsInEveryOtherRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode(t, &fakeBroker{})
		expectPrompt := func(want bool) {
			t.Helper()
			time.Sleep(30 * time.Second)
			route, err := node.handler.QueryRoute(incoming(t, "me", python...), &rmqpb.QueryRouteRequest{Topic: resource("orders"), Endpoints: endpointsOf("all.test:1")})
			check(t, err)
			queues := route.MessageQueues
			if got := len(queues) == 2 && queues[1].Permission == rmqpb.Permission_NONE; got != want || render(queues[0].Broker.Endpoints) != "DOMAIN_NAME all.test:1" {
				t.Fatalf("got %v, want a prompt: %t", queues, want)
			}
		}
		expectPrompt(false) // It is starting.
		for _, want := range []bool{true, false, true, false} {
			node.beat(rmqpb.ClientType_PRODUCER, python)
			expectPrompt(want)
		}
		node.beat(rmqpb.ClientType_PRODUCER, python)
		node.open("me", python...)
		expectPrompt(false)
	})
}

func TestRespell(t *testing.T) {
	local := &net.TCPAddr{IP: net.ParseIP("10.0.0.2"), Port: 1}
	for known, want := range map[string]string{
		"10.0.0.1:1 10.0.0.2:1": "10.0.0.2:1", "192.0.2.1:9": "192.0.2.1:9", "[fd00::1]:1": "[fd00::1]:1",
		"all.test:1": "ALL.TEST:1", "ALL.TEST:1": "all.test:1",
	} {
		endpoints, err := accessPoint(endpointsOf(known), "")
		check(t, err)
		if got := render(aliasEndpoints(endpoints, local)); got != "DOMAIN_NAME "+want {
			t.Errorf("%s became %s, want %s", known, got, want)
		}
	}
}

func TestAGoProducerThatTransactsIsMadeToOpenSpareStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode(t, &fakeBroker{topicType: apipb.TopicType_TOPIC_TYPE_NORMAL, lastStart: time.Now().Add(-time.Hour)})
		main, java := node.open("me", newGo...), node.start("java", producer())
		main.settle(producerSettings(rmqpb.Language_GOLANG))
		expectQuestion := func(when string, want bool) {
			t.Helper()
			time.Sleep(time.Minute)
			if got := main.read().GetVerifyMessageCommand() != nil; got != want || main.read() != nil || java.read() != nil {
				t.Fatalf("%s, it was asked: %t", when, got)
			}
		}
		expectQuestion("before any transaction", false)
		node.transact("me", newGo...)
		node.transact("java", languageHeader, "JAVA")
		expectQuestion("after its first", true)

		standby := node.open("me", newGo...)
		node.transact("me", newGo...)
		expectQuestion("after its second", false)
		node.broker.restarted(time.Time{})
		expectQuestion("while a node is down", false)
		node.broker.restarted(time.Now())
		expectQuestion("once that is back", true)
		if standby.read() != nil {
			t.Error("a spare stream was asked too")
		}
		time.Sleep(standbyRefreshEvery - 90*time.Second)
		expectQuestion("when it may have closed them as idle", true)

		main.drop()
		node.broker.topicType = apipb.TopicType_TOPIC_TYPE_MIXED
		main = node.open("me", newGo...)
		main.settle(producerSettings(rmqpb.Language_GOLANG))
		expectQuestion("on naming a topic that takes transactions", true)
	})
}

func TestARustProducerThatCannotBeCheckedIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode(t, &fakeBroker{})
		total := problemCounter()
		node.handler.problems = newProblemReporter(node.handler.logger, total)
		stream := node.open("me", rust...)
		node.transact("me", rust...)
		expectCount(t, total, 0, "rust", "5.0.0", "no_transaction_checks")
		stream.drop()
		node.transact("me", rust...)
		expectCount(t, total, 1, "rust", "5.0.0", "no_transaction_checks")
	})
}

func problemCounter() *prometheus.CounterVec {
	return prometheus.NewCounterVec(prometheus.CounterOpts{Name: "problems_total"}, []string{"language", "version", "problem"})
}

func expectCount(t *testing.T, total *prometheus.CounterVec, want float64, labels ...string) {
	t.Helper()
	var metric dto.Metric
	check(t, total.WithLabelValues(labels...).Write(&metric))
	if got := metric.Counter.GetValue(); got != want {
		t.Errorf("%q counts %v, want %v", labels, got, want)
	}
}
