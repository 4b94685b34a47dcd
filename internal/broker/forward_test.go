package broker_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/server"
)

func must[Response any](response Response, err error) func(*testing.T) Response {
	return func(t *testing.T) Response {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return response
	}
}

func expectEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, not %v", what, got, want)
	}
}

func TestAFollowerServesTheCatalogAndMessages(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	n, ctx := c.Follower(), c.Context()
	b, topic, group := brokerOf(n), &apipb.Name{Name: "t"}, &apipb.Name{Name: "g"}

	n.Set(&apipb.Settings{AutoCreate: new(false)})
	expectEqual(t, "auto-create", must(b.GetSettings(ctx, &apipb.Empty{}))(t).GetAutoCreate(), false)
	expectCode(t, "a send to no topic", errorOf(b.Send(ctx, &apipb.SendRequest{Topic: "t", Messages: nodetest.Messages("m", 1)})), apipb.Code_TOPIC_NOT_FOUND)
	expectEqual(t, "the new topic", must(b.CreateTopic(ctx, &apipb.TopicRequest{Name: "t"}))(t).Name, "t")
	expectCode(t, "a second create", errorOf(b.CreateTopic(ctx, &apipb.TopicRequest{Name: "t"})), apipb.Code_ALREADY_EXISTS)
	normal := apipb.TopicType_TOPIC_TYPE_NORMAL
	must(b.UpdateTopic(ctx, &apipb.TopicRequest{Name: "t", Config: &apipb.TopicConfig{Type: &normal}}))(t)
	n.CreateGroup("g", nil)
	must(b.UpdateGroup(ctx, &apipb.GroupRequest{Name: "g", Config: &apipb.GroupConfig{MaxAttempts: new(uint32(1))}}))(t)
	// These two may fall back on the follower's own state.
	c.Verify()
	expectEqual(t, "the topic's type", must(b.TopicType(ctx, "t"))(t), normal)
	expectEqual(t, "max-attempts", must(b.GroupConfig(ctx, "g"))(t).GetMaxAttempts(), 1)

	expectEqual(t, "the second offset", n.Send("t", nodetest.Messages("m", 2)...)[1].GetOffset(), 1)
	leased := n.Take("t", "g", 2, lease)
	n.Ack("g", leased[0])
	n.ChangeInvisible("g", leased[1], 0)
	c.Eventually(func() error {
		must(b.Presence(ctx, &apipb.Presence{Group: "g", ClientId: "client"}))(t)
		if described := n.Group("g"); described.DeadLetters != 1 || !slices.Equal(described.ClientIds, []string{"client"}) {
			return fmt.Errorf("the group is %v", described)
		}
		return nil
	})
	expectBodies(t, n.DeadLetters("g"), "m1")
	expectBodies(t, n.Take("%DLQ%g", "g", 1, lease), "m1")
	expectEqual(t, "the next offset", n.Topic("t").NextOffset, 2)
	expectEqual(t, "the page after the dead letters", must(b.ListTopics(ctx, &apipb.Page{After: "%DLQ%g"}))(t).Topics[0].Name, "t")
	expectEqual(t, "the count of groups", len(must(b.ListGroups(ctx, &apipb.Page{}))(t).Groups), 1)

	must(b.DeleteGroup(ctx, group))(t)
	must(b.DeleteTopic(ctx, topic))(t)
	expectCode(t, "a deleted group", errorOf(b.DescribeGroup(ctx, group)), apipb.Code_GROUP_NOT_FOUND)
	expectEqual(t, "the count of topics", len(must(b.ListTopics(ctx, &apipb.Page{}))(t).Topics), 0)
	c.Verify()
}

func TestLongAFollowerServesMembership(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 2)
	n := c.Follower()
	b, joined := brokerOf(n), c.JoinThrough(n)
	identity := must(b.Identify(c.Context(), &apipb.Empty{}))(t)
	expectEqual(t, "the name", identity.Member.Name, n.Name)
	expectEqual(t, "the cluster after a second init", must(b.InitCluster(c.Context(), &apipb.Empty{}))(t).ClusterId, identity.ClusterId)
	expectEqual(t, "the verdict", must(b.VerifyCluster(c.Context(), &apipb.Empty{}))(t).Ok, true)
	c.Eventually(func() error {
		status := must(b.ClusterStatus(c.Context(), &apipb.Empty{}))(t)
		if len(status.Nodes) != 3 || status.Leader == "" {
			return fmt.Errorf("the status is %v", status)
		}
		return nil
	})
	// A successor that is slow to answer is refused, and the operator asks again.
	c.Eventually(func() error {
		leader, err := b.TransferLeader(c.Context(), &apipb.Name{Name: joined.Name})
		if err == nil {
			expectEqual(t, "the new leader", leader.Name, joined.Name)
		}
		return err
	})
	c.Eventually(func() error { return errorOf(b.RemoveNode(c.Context(), &apipb.Name{Name: joined.Name})) })
	joined.Stop()
	c.Verify()
	expectEqual(t, "the count of members", len(b.Members()), 2)
	expectCode(t, "removing an unknown node", errorOf(b.RemoveNode(c.Context(), &apipb.Name{Name: "unknown"})), apipb.Code_NOT_FOUND)
}

func TestLongCallsAreHeldThroughElectionsAndTakeEffectOnce(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	via := c.Follower()
	b, stop, done := brokerOf(via), make(chan struct{}), make(chan error, 1)
	// A create that ran twice would be refused, and a lease would skip a message.
	round := func(ctx context.Context, name string) error {
		if _, err := b.CreateTopic(ctx, &apipb.TopicRequest{Name: name}); err != nil {
			return err
		}
		if _, err := b.Send(ctx, &apipb.SendRequest{Topic: "t", Messages: nodetest.Messages(name, 2)}); err != nil {
			return err
		}
		for _, want := range []string{name + "0", name + "1"} {
			response, err := b.Receive(ctx, pollOf("", nodetest.Timeout/2))
			if got := nodetest.Bodies(response.GetDeliveries()); err != nil || !slices.Equal(got, []string{want}) {
				return fmt.Errorf("received %v, not %s: %w", got, want, err)
			}
		}
		return nil
	}
	rounds := 0
	go func() {
		for ; ; rounds++ {
			ctx, cancel := context.WithTimeout(context.Background(), nodetest.Timeout)
			err := round(ctx, fmt.Sprintf("r%d-", rounds))
			cancel()
			select {
			case <-stop:
			default:
				if err == nil {
					continue
				}
			}
			done <- err
			return
		}
	}()

	for range 2 {
		for _, victim := range c.Nodes {
			if victim != via {
				c.Elect(victim)
				victim.Isolate()
				c.Leader()
				victim.Heal()
			}
		}
	}
	close(stop)
	if err := <-done; err != nil {
		t.Fatalf("round %d: %v", rounds, err)
	}
	expectEqual(t, "the count of messages", via.Topic("t").NextOffset, uint64(2*(rounds+1)))
	c.Verify()
}

func TestAForwardedCallWhoseAnswerWasLostGetsItFromTheNextLeader(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	c.Leader().Send("t", nodetest.Messages("m", 2)...)
	poll := must(pollOf("", 0).MarshalVT())(t)
	serve := func(requestID byte) (response *apipb.ReceiveResponse) {
		c.Eventually(func() error {
			reply, err := brokerOf(c.Leader()).Serve(c.Context(), "receive", append(slices.Repeat([]byte{requestID}, 16), poll...))
			response = &apipb.ReceiveResponse{}
			return errors.Join(err, response.UnmarshalVT(reply))
		})
		return response
	}
	lost := serve(1)
	expectBodies(t, lost.Deliveries, "m0")
	c.Leader().Crash()
	repeated := serve(1)
	expectBodies(t, repeated.Deliveries, "m0")
	expectEqual(t, "the repeat's handle", repeated.Deliveries[0].Handle, lost.Deliveries[0].Handle)
	expectBodies(t, serve(2).Deliveries, "m1")
}

func TestLongWithNoMajorityACallSaysWhetherItMayLand(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	n := c.Leader()
	n.Send("t", nodetest.Messages("before", 1)...)
	send := func(prefix string) error {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		return errorOf(n.Admin().Send(ctx, &apipb.SendRequest{Topic: prefix, Messages: nodetest.Messages(prefix, 1)}))
	}
	others := slices.DeleteFunc(slices.Clone(c.Nodes), func(other *nodetest.Node) bool { return other == n })
	n.Isolate()
	racing := make(chan error, 1)
	go func() { racing <- send("racing") }()
	for _, other := range others {
		other.Isolate()
	}
	racingErr := <-racing
	c.Eventually(func() error {
		if n.Running.Cluster().Leadership().LeaderID != "" {
			return errors.New("the node still knows a leader")
		}
		return nil
	})

	err := send("refused")
	expectCode(t, "a send with no leader", err, apipb.Code_UNAVAILABLE)
	if !strings.Contains(fmt.Sprint(err), "majority") {
		t.Errorf("the error does not give the way out: %v", err)
	}
	// A client must be able to start, and keep its connection, meanwhile.
	must(brokerOf(n).TopicType(c.Context(), "t"))(t)
	must(brokerOf(n).Presence(c.Context(), &apipb.Presence{Group: "g", ClientId: "client"}))(t)

	// With one follower back, only the old leader's longer log can win.
	n.Heal()
	others[0].Heal()
	exists := func(topic string) error {
		return errorOf(n.Admin().DescribeTopic(c.Context(), &apipb.Name{Name: topic}))
	}
	expectCode(t, "the refused send's topic", exists("refused"), apipb.Code_TOPIC_NOT_FOUND)
	if fault.CodeOf(racingErr) != apipb.Code_OUTCOME_UNKNOWN {
		expectCode(t, "a send as the majority went", racingErr, apipb.Code_UNAVAILABLE)
		expectCode(t, "the topic of a send that no leader took", exists("racing"), apipb.Code_TOPIC_NOT_FOUND)
	}
}

func TestANodeInNoClusterSaysHowToMakeOne(t *testing.T) {
	t.Parallel()
	n := must(server.Start(server.Config{Dir: t.TempDir(), Name: "waiting", Listen: "127.0.0.1:0", PeerListen: "127.0.0.1:0"}))(t)
	defer func() { must(0, n.Close())(t) }()
	ctx, admin := t.Context(), n.Admin()
	for call, err := range map[string]error{
		"send":    errorOf(admin.Send(ctx, &apipb.SendRequest{Topic: "t", Messages: nodetest.Messages("m", 1)})),
		"receive": errorOf(admin.Receive(ctx, pollOf("", time.Minute))),
		"list":    errorOf(admin.ListTopics(ctx, &apipb.Page{})),
		"verify":  errorOf(admin.VerifyCluster(ctx, &apipb.Empty{})),
	} {
		if expectCode(t, call, err, apipb.Code_UNAVAILABLE); !strings.Contains(fmt.Sprint(err), "ferry cluster init") {
			t.Errorf("%s does not give the way out: %v", call, err)
		}
	}
}
