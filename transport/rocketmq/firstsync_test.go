package rocketmq

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func TestJavasLiteConsumerGetsItsAssignmentAfterItsFirstSync(t *testing.T) {
	const never, deadline = time.Hour, 3 * time.Second
	for name, c := range map[string]struct {
		language     string
		kind         rmqpb.ClientType
		syncAt, want time.Duration
	}{
		"a slow sync":     {"JAVA", rmqpb.ClientType_LITE_PUSH_CONSUMER, 2 * time.Second, time.Second + afterSync},
		"a quick one":     {"JAVA", rmqpb.ClientType_LITE_PUSH_CONSUMER, 0, 0},
		"none":            {"JAVA", rmqpb.ClientType_LITE_PUSH_CONSUMER, never, deadline - 3*afterSync},
		"another kind":    {"JAVA", rmqpb.ClientType_PUSH_CONSUMER, never, 0},
		"another library": {"PYTHON", rmqpb.ClientType_LITE_PUSH_CONSUMER, never, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				node, ctx := newFakeNode(t, &fakeBroker{}), incoming(t, "me", languageHeader, c.language, versionHeader, "5.2.2")
				node.start("me", consumerSettings(c.kind, "web"))
				defer time.AfterFunc(c.syncAt, func() { _, _ = node.handler.SyncLiteSubscription(ctx, &rmqpb.SyncLiteSubscriptionRequest{}) }).Stop()
				time.Sleep(time.Second)

				call, cancel := context.WithTimeout(ctx, deadline)
				defer cancel()
				asked := time.Now()
				assigned, err := node.handler.QueryAssignment(call, &rmqpb.QueryAssignmentRequest{Topic: resource("chat"), Group: resource("web"), Endpoints: endpointsOf("a.test:1")})
				if took := time.Since(asked); err != nil || len(assigned.Assignments) != 1 || took != c.want {
					t.Errorf("got %v, %v after %v, want an assignment after %v", assigned, err, took, c.want)
				}
			})
		})
	}
}
