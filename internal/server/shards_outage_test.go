package server_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Shard 1 is cut off while the catalog changes, and returns when the catalog has gone with shard 0.
func TestLongASecuredShardServesWithoutTheCatalog(t *testing.T) {
	t.Parallel()
	r := &catalogRig{Cluster: nodetest.StartSecured(t, 3), t: t}
	send := grant(apipb.Right_RIGHT_SEND, "*", "")
	kept, removed := r.AddUser("kept", send), r.AddUser("removed", send)
	r.Grow(6, 2)
	first, second := r.Nodes[:3], r.Nodes[3:]
	current, stale, api := second[0], second[2], first[0].Admin()
	r.Elect(first[0])
	r.ElectShard(1, current)
	retain := func(retention time.Duration) *apipb.TopicRequest {
		return &apipb.TopicRequest{Name: "t", Shard: new(uint32(1)), Config: &apipb.TopicConfig{KeepUnacked: new(false), RetentionMs: new(retention.Milliseconds())}}
	}
	within := func(timeout time.Duration) context.Context {
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		t.Cleanup(cancel)
		return ctx
	}
	r.ok(api.CreateTopic(r.Context(), retain(time.Hour)))
	r.ok(api.CreateSchedule(r.Context(), hourly("s", "t", "")))
	r.ok(api.PauseSchedule(r.Context(), &apipb.PauseScheduleRequest{Name: "s", Paused: true}))
	stale.Send("t", nodetest.Messages("old", 1)...)
	r.Verify()

	stale.Isolate()
	r.ok(api.DeleteUser(r.Context(), &apipb.Name{Name: "removed"}))
	r.AddUser("unconfirmed")
	r.Eventually(func() error {
		if current.Running.Cluster().FSM().User("unconfirmed") == nil {
			return fmt.Errorf("%s lacks the last user", current.Name)
		}
		return nil
	})
	second[0].Isolate()
	second[1].Isolate()
	r.refused(apipb.Code_UNAVAILABLE, "--secret-from")(api.RotateSecret(r.Context(), &apipb.RotateRequest{Name: "kept"}))
	r.refused(apipb.Code_OUTCOME_UNKNOWN, "shard 1")(api.DeleteUser(r.Context(), &apipb.Name{Name: "unconfirmed"}))
	r.ok(api.UpdateTopic(r.Context(), retain(1000*time.Hour)))
	for _, n := range first {
		n.Isolate()
	}
	r.Advance(2 * time.Hour)
	for _, n := range second {
		n.Heal()
	}

	sendAs := func(ctx context.Context, n *nodetest.Node, user, secret string) error {
		_, err := signed(connect(t, n.Address, r.TLS()), user, secret).send(ctx, "t", &apipb.Message{Id: user})
		return err
	}
	r.Eventually(func() error { return sendAs(within(5*time.Second), current, "kept", kept) })
	r.Eventually(func() error {
		if err := sendAs(r.Context(), current, "removed", removed); status.Code(err) != codes.Unauthenticated {
			return fmt.Errorf("a removed user got %w", err)
		}
		return nil
	})
	r.Eventually(func() error {
		if leader := r.ShardLeader(1); leader != stale {
			_, err := leader.Replica(1).Transfer(r.Context(), stale.Name)
			return fmt.Errorf("%s led shard 1: %w", leader.Name, err)
		}
		return nil
	})
	if sendAs(within(time.Second), stale, "removed", removed) == nil {
		t.Error("a node that has missed a removal admitted the user")
	}
	if _, err := current.Admin().DescribeSchedule(within(time.Second), &apipb.ScheduleName{Name: "s", User: "removed"}); !fault.Transient(err) {
		t.Errorf("a leader whose node has missed a removal answered the user with %v", err)
	}

	for _, n := range first {
		n.Heal()
	}
	r.Eventually(func() error { return sendAs(r.Context(), stale, "kept", kept) })
	r.want("the first offset under the longer retention", first[0].Topic("t").FirstOffset, 0)
}
