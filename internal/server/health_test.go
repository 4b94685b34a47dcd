package server_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func dialPlaintext(t *testing.T, address string) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestGRPCHealthFollowsReadiness(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	n := c.Follower()
	c.Eventually(n.Running.Ready)
	client := healthpb.NewHealthClient(dialPlaintext(t, n.Address))
	watch, err := client.Watch(c.Context(), &healthpb.HealthCheckRequest{})
	if err != nil {
		t.Fatal(err)
	}
	await := func(want healthpb.HealthCheckResponse_ServingStatus) {
		t.Helper()
		for heard := false; !heard; {
			update, err := watch.Recv()
			if err != nil {
				t.Fatalf("watching for %s: %v", want, err)
			}
			heard = update.Status == want
		}
		for _, service := range []string{"", "apache.rocketmq.v2.MessagingService", "ferry.v1.Admin"} {
			c.Eventually(func() error {
				if answer, err := client.Check(c.Context(), &healthpb.HealthCheckRequest{Service: service}); answer.GetStatus() != want {
					return fmt.Errorf("service %q is %v, not %s: %w", service, answer, want, err)
				}
				return nil
			})
		}
	}
	await(healthpb.HealthCheckResponse_SERVING)
	n.Isolate()
	await(healthpb.HealthCheckResponse_NOT_SERVING)
	n.Heal()
	await(healthpb.HealthCheckResponse_SERVING)
	if _, err := client.Check(c.Context(), &healthpb.HealthCheckRequest{Service: "other"}); status.Code(err) != codes.NotFound {
		t.Errorf("an unknown service gave %v", err)
	}

	// A watch that the stop had to cut off would end as Unavailable.
	n.Stop()
	for err = nil; err == nil; {
		_, err = watch.Recv()
	}
	if status.Code(err) != codes.Canceled {
		t.Errorf("the watch ended with %v", err)
	}
}

func TestReflectionDescribesEveryService(t *testing.T) {
	t.Parallel()
	n := start(t, loopbackConfig(t))
	stream, err := reflectionpb.NewServerReflectionClient(dialPlaintext(t, n.Address())).ServerReflectionInfo(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	ask := func(request *reflectionpb.ServerReflectionRequest) *reflectionpb.ServerReflectionResponse {
		_ = stream.Send(request) // Recv has the reason.
		response, err := stream.Recv()
		if err != nil {
			t.Fatal(err)
		}
		return response
	}
	var described []string
	listed := ask(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}})
	for _, service := range listed.GetListServicesResponse().GetService() {
		symbol := &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: service.Name}
		if answer := ask(&reflectionpb.ServerReflectionRequest{MessageRequest: symbol}); len(answer.GetFileDescriptorResponse().GetFileDescriptorProto()) == 0 {
			t.Errorf("%s has no descriptor: %v", service.Name, answer)
		}
		described = append(described, service.Name)
	}
	if !slices.Contains(described, "ferry.v1.Admin") || !slices.Contains(described, "apache.rocketmq.v2.MessagingService") {
		t.Errorf("the services are %v", described)
	}
}

func TestLongANodeCanStopOnlyWhileTheOthersAreSound(t *testing.T) {
	r := newDiskRig(t, 3)
	asked, other := r.Nodes[0], r.Nodes[2]
	expect := func(n *nodetest.Node, status int, says ...string) {
		t.Helper()
		r.Eventually(func() error { return fetch(n.HTTPAddress, "/stopz", status, says...) })
	}
	expect(asked, http.StatusOK)

	for _, used := range []int64{overWatermark, reserveSpent} {
		r.fill(used, other)
		expect(asked, http.StatusServiceUnavailable, "n1 cannot be stopped", "n3 is short of disk space")
		expect(other, http.StatusOK)
		r.fill(halfFull, other)
		expect(asked, http.StatusOK)
	}

	other.Isolate()
	expect(asked, http.StatusServiceUnavailable, "n3 is down")
	expect(other, http.StatusServiceUnavailable, "no leader")
	r.Eventually(func() error {
		if got := troubleOf(r.Cluster, other); got != apipb.Trouble_TROUBLE_LAGGING {
			return fmt.Errorf("a node with no leader says %s", got)
		}
		return nil
	})
	other.Heal()
	expect(asked, http.StatusOK)
}

func troubleOf(c *nodetest.Cluster, n *nodetest.Node) apipb.Trouble {
	return n.Running.Cluster().Status(c.Context()).Nodes[slices.Index(c.Nodes, n)].Trouble
}

func TestANodeThatRunsOnWithDamageSaysSoAndSurvivesAScrape(t *testing.T) {
	c, _ := filled(t, 1)
	n := c.Leader()
	n.Take("t", "g", 1, lease)
	c.Advance(time.Hour) // Past the dedup window, whose records every start reads.
	n.Send("other", nodetest.Messages("x", 1)...)
	n.Stop()
	spoil(t, n, indexFiles, false)
	n.Start()
	if backlog, got := n.Metric("ferry_backlog"), troubleOf(c, n); backlog != 50 || got != apipb.Trouble_TROUBLE_DAMAGED {
		t.Fatalf("the backlog is %v, and the trouble %s", backlog, got)
	}
	if age := n.Metric("ferry_group_oldest_age_seconds"); age != 0 {
		t.Fatalf("the scrape missed the damage, and gave an age of %v s", age)
	}
	c.Leader().Send("other", nodetest.Messages("y", 1)...)
}
