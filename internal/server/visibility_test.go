package server_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func TestTotalsCoverOnlyWhatTheCallerMaySee(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 2)
	n, conn := c.Leader(), connect(t, c.Follower().Address, c.TLS())
	n.Send("payroll", nodetest.Messages("p", 20)...)
	c.Advance(24 * time.Hour)
	n.Send("orders", nodetest.Messages("o", 5)...)
	n.Ack("orders-workers", n.Take("orders", "orders-workers", 2, time.Hour)[0])
	taken := n.Take("payroll", "orders-workers", 8, time.Hour)
	n.Ack("orders-workers", taken[:3]...)
	_, err := n.Admin().DeadLetter(c.Context(), &apipb.DeadLetterRequest{Topic: "payroll", Group: "orders-workers", Handle: taken[3].Handle})
	must(t, err)
	n.Take("orders", "orders-only", 1, time.Hour)

	for name, user := range map[string]struct {
		grant *apipb.Grant
		want  string
	}{
		"reader": {grant(apipb.Right_RIGHT_CONSUME, "orders*", "orders*"), "backlog 4, in flight 1, finished 1, old false, dead 0, hidden true"},
		"team":   {grant(apipb.Right_RIGHT_ADMIN, "orders*", ""), "backlog 4, in flight 1, finished 1, old false, dead 1, hidden true"},
		"root":   {grant(apipb.Right_RIGHT_ADMIN, "*", ""), "backlog 20, in flight 5, finished 5, old true, dead 1, hidden false"},
	} {
		v := signed(conn, name, c.AddUser(name, user.grant))
		ctx := v.context(c.Context())
		described, err := v.admin().DescribeGroup(ctx, &apipb.Name{Name: "orders-workers"})
		must(t, err)
		// A caller's own word for its grants counts for nothing.
		listed, err := v.admin().ListGroups(ctx, &apipb.Page{Grants: []*apipb.Grant{grant(apipb.Right_RIGHT_ADMIN, "*", "*")}})
		must(t, err)
		groups := []*apipb.Group{described, listed.Groups[1]}
		if user.grant.Right == apipb.Right_RIGHT_ADMIN {
			updated, err := v.admin().UpdateGroup(ctx, &apipb.GroupRequest{Name: "orders-workers", Config: &apipb.GroupConfig{Fifo: new(true)}})
			must(t, err)
			groups = append(groups, updated)
		}
		for _, group := range groups {
			got := fmt.Sprintf("backlog %d, in flight %d, finished %d, old %t, dead %d, hidden %t",
				group.Backlog, group.InFlight, group.Finished, group.OldestAgeMs > time.Hour.Milliseconds(), group.DeadLetters, group.PartlyHidden)
			if got != user.want || group.PartlyHidden && strings.Contains(group.String(), "payroll") {
				t.Errorf("%s was told %s, want %s: %v", name, got, user.want, group)
			}
		}
		if whole := listed.Groups[0]; whole.PartlyHidden || whole.Backlog != 5 || len(whole.Topics) > 0 {
			t.Errorf("%s was told %v", name, whole)
		}
	}
}

func TestATieNeedsAGrantOnItsTopic(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	n := c.Leader()
	n.Send("payroll", nodetest.Messages("p", 1)...)
	team := signed(connect(t, n.Address, c.TLS()), "team", c.AddUser("team", grant(apipb.Right_RIGHT_ADMIN, "orders*", "")))
	ctx := team.context(c.Context())
	greedy := &apipb.GroupRequest{Name: "orders-a", Topics: []string{"orders", "payroll"}}
	_, creating := team.admin().CreateGroup(ctx, greedy)
	_, err := team.admin().CreateGroup(ctx, &apipb.GroupRequest{Name: "orders-a", Topics: []string{"orders"}})
	must(t, err)
	_, updating := team.admin().UpdateGroup(ctx, greedy)
	if status.Code(creating) != codes.PermissionDenied || status.Code(updating) != codes.PermissionDenied {
		t.Errorf("creating gave %v, and updating %v", creating, updating)
	}

	stream, err := rmqpb.NewMessagingServiceClient(team.conn).Telemetry(ctx)
	must(t, err)
	must(t, stream.Send(&rmqpb.TelemetryCommand{Command: &rmqpb.TelemetryCommand_Settings{Settings: &rmqpb.Settings{
		PubSub: &rmqpb.Settings_Subscription{Subscription: &rmqpb.Subscription{
			Group:         &rmqpb.Resource{Name: "orders-b"},
			Subscriptions: []*rmqpb.SubscriptionEntry{{Topic: &rmqpb.Resource{Name: "payroll"}}, {Topic: &rmqpb.Resource{Name: "orders"}}},
		}},
	}}}))
	c.Eventually(func() error {
		if readers := n.Topic("orders").Readers; len(readers) != 2 {
			return fmt.Errorf("orders is read by %v", readers)
		}
		return nil
	})
	if readers := n.Topic("payroll").Readers; len(readers) > 0 {
		t.Errorf("payroll is held by %v", readers)
	}
}

func TestAHolderIsNamedOnlyToThoseWhoMayKnowOfIt(t *testing.T) {
	t.Parallel()
	var used atomic.Int64
	c := nodetest.StartSecured(t, 2, func(_ string, tuning *cluster.Tuning) {
		tuning.DiskUsage = func() (int64, int64) { return used.Load(), volumeBytes - used.Load() }
	})
	conn := connect(t, c.Follower().Address, c.TLS())
	shop := signed(conn, "shop", c.AddUser("shop", grant(apipb.Right_RIGHT_SEND, "orders", "")))
	root := signed(conn, "root", c.AddUser("root", grant(apipb.Right_RIGHT_ADMIN, "*", "")))
	c.Leader().Send("orders", nodetest.Messages("o", 5)...)
	c.Leader().Take("orders", "auditors", 1, time.Hour)
	used.Store(overWatermark)
	c.AwaitMetric("ferry_sends_refused", 1)

	for knows, v := range map[bool]visitor{false: shop, true: root} {
		ctx := v.context(c.Context())
		topic, err := v.admin().DescribeTopic(ctx, &apipb.Name{Name: "orders"})
		must(t, err)
		if topic.PartlyHidden == knows || strings.Contains(topic.String(), "auditors") != knows {
			t.Errorf("a user who may know of the group (%t) was told %v", knows, topic)
		}
		_, refusal := v.send(c.Context(), "orders", &apipb.Message{Id: "late"})
		sent, err := rmqpb.NewMessagingServiceClient(conn).SendMessage(ctx, &rmqpb.SendMessageRequest{Messages: []*rmqpb.Message{{
			Topic: &rmqpb.Resource{Name: "orders"}, Body: []byte("x"), SystemProperties: &rmqpb.SystemProperties{MessageId: "late"},
		}}})
		must(t, err)
		for _, told := range []string{fmt.Sprint(refusal, status.Convert(refusal).Details()), sent.String()} {
			if !strings.Contains(told, "disk") || strings.Contains(told, "auditors") != knows {
				t.Errorf("a user who may know of the group (%t) was told %s", knows, told)
			}
		}
	}
}
