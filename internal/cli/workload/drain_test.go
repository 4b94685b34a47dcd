package workload

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// faultyCluster is a broker that ignores ordering, acks and subscriptions. Each group gets a
// topic's messages after corrupt has changed them. With redeliver set, it gets them again and
// again.
type faultyCluster struct {
	ackOnlyCluster
	corrupt   func([]*apipb.Message) []*apipb.Message
	redeliver bool
	backlog   uint64
	split     bool

	mu            sync.Mutex
	topics        map[string][]*apipb.Message
	offsets       map[string]int
	applied       uint64
	liveResources int
}

func (c *faultyCluster) count(change int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.liveResources += change
}

func (c *faultyCluster) CreateTopic(context.Context, *apipb.TopicRequest, ...grpc.CallOption) (*apipb.Topic, error) {
	c.count(1)
	return &apipb.Topic{}, nil
}

func (c *faultyCluster) CreateGroup(context.Context, *apipb.GroupRequest, ...grpc.CallOption) (*apipb.Group, error) {
	c.count(1)
	return &apipb.Group{}, nil
}

func (c *faultyCluster) DeleteTopic(context.Context, *apipb.Name, ...grpc.CallOption) (*apipb.Empty, error) {
	c.count(-1)
	return &apipb.Empty{}, nil
}

func (c *faultyCluster) DeleteGroup(ctx context.Context, name *apipb.Name, _ ...grpc.CallOption) (*apipb.Empty, error) {
	return c.DeleteTopic(ctx, name)
}

func (c *faultyCluster) DescribeTopic(_ context.Context, name *apipb.Name, _ ...grpc.CallOption) (*apipb.Topic, error) {
	count := uint64(len(c.topics[name.Name]))
	return &apipb.Topic{NextOffset: count, LiteTopics: count}, nil
}

func (c *faultyCluster) DescribeGroup(_ context.Context, name *apipb.Name, _ ...grpc.CallOption) (*apipb.Group, error) {
	return &apipb.Group{Backlog: c.backlog, ClientIds: []string{name.Name}}, nil
}

func (c *faultyCluster) ClusterStatus(context.Context, *apipb.Empty, ...grpc.CallOption) (*apipb.ClusterStatusResponse, error) {
	c.applied++
	if c.split {
		return &apipb.ClusterStatusResponse{Shards: []*apipb.Shard{{}, {Id: 1, Details: []*apipb.ShardReplica{{AppliedIndex: c.applied}, {}}}}}, nil
	}
	return &apipb.ClusterStatusResponse{Nodes: []*apipb.NodeStatus{{AppliedIndex: c.applied}}}, nil
}

func (c *faultyCluster) SyncLite(context.Context, *apipb.SyncLiteRequest, ...grpc.CallOption) (*apipb.Empty, error) {
	return &apipb.Empty{}, nil
}

func (c *faultyCluster) FindMessages(context.Context, *apipb.FindRequest, ...grpc.CallOption) (*apipb.FoundList, error) {
	return &apipb.FoundList{Found: []*apipb.Found{{Fates: []*apipb.Fate{{Attempt: 1}}}}}, nil
}

func (c *faultyCluster) Send(_ context.Context, request *apipb.SendRequest, _ ...grpc.CallOption) (*apipb.SendResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	messages := request.CloneVT().Messages
	if c.corrupt != nil {
		messages = c.corrupt(messages)
	}
	c.topics[request.Topic] = append(c.topics[request.Topic], messages...)
	return &apipb.SendResponse{}, nil
}

func (c *faultyCluster) Receive(ctx context.Context, request *apipb.ReceiveRequest, _ ...grpc.CallOption) (*apipb.ReceiveResponse, error) {
	if err := sleep(ctx, time.Millisecond); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	messages, offset := c.topics[request.Topic], c.offsets[request.Group]
	if len(messages) == 0 || offset >= len(messages) && !c.redeliver {
		return &apipb.ReceiveResponse{}, nil
	}
	c.offsets[request.Group]++
	return &apipb.ReceiveResponse{Deliveries: []*apipb.Delivery{{Message: messages[offset%len(messages)], Attempt: uint32(1 + offset/len(messages))}}}, nil
}

func (c *faultyCluster) Ack(context.Context, *apipb.AckRequest, ...grpc.CallOption) (*apipb.AckResponse, error) {
	return &apipb.AckResponse{Results: []*apipb.Fault{{}}}, nil
}

func TestEachConsumeModeCatchesItsFault(t *testing.T) {
	type messages = []*apipb.Message
	config := Config{
		Topic: "t", Size: 8, Batch: 10, InFlight: 1, Consumers: 1, Count: 10, Groups: 10, Behind: 10, Sample: 2, Rounds: 1, Sends: 1,
		Phase: "both", Hold: "lease", Duration: time.Second, StallTimeout: time.Second,
	}
	for _, c := range []struct {
		mode   Mode
		broker *faultyCluster
		want   string
	}{
		{Drain, &faultyCluster{corrupt: func(sent messages) messages { return sent[1:] }}, "only 9 of 10 messages came"},
		{Drain, &faultyCluster{corrupt: func(sent messages) messages { return append(sent[:1:1], sent...) }}, "message 0 of t arrived twice"},
		{Drain, &faultyCluster{corrupt: func(sent messages) messages { sent[3].Body[0]++; return sent }}, "message 3 of t arrived damaged"},
		{Drain, &faultyCluster{backlog: 1}, "a backlog of 1, not of 0"},
		{Lite, &faultyCluster{corrupt: func(sent messages) messages { return sent[1:] }}, "the topic has 9"},
		{Lite, &faultyCluster{}, "to which the run did not subscribe"},
		{Holes, &faultyCluster{backlog: 5}, "only 0 of 5 messages came"},
		{Holes, &faultyCluster{backlog: 5, redeliver: true}, "message 0 returned though it was acked"},
		{Stuck, &faultyCluster{}, "though the head of its message group was not acked"},
		{Backoff, &faultyCluster{redeliver: true}, "got 2 deliveries of 1 messages"},
		{Backoff, &faultyCluster{}, "held back in 0 groups, not in 10"},
		{Idle, &faultyCluster{}, "1 Raft entries were written"},
		{Idle, &faultyCluster{split: true}, "1 Raft entries were written"},
	} {
		synctest.Test(t, func(t *testing.T) {
			c.broker.topics, c.broker.offsets = map[string]messages{}, map[string]int{}
			if _, err := Run(t.Context(), c.broker, c.mode, config); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
			if c.broker.liveResources != 0 {
				t.Errorf("the run that gave %q left %d topics and groups", c.want, c.broker.liveResources)
			}
		})
	}
}
