package server_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/views"
)

// awaitListed asks for one row a page. A busy node may miss its turn to answer.
func awaitListed(c *nodetest.Cluster, list func(*apipb.ClientsRequest) (*apipb.ClientList, error), request *apipb.ClientsRequest, want ...string) {
	c.Eventually(func() error {
		var got []string
		page := request.CloneVT()
		for more := true; more; more = page.Page != "" {
			page.Limit = 1
			reply, err := list(page.CloneVT())
			if err != nil {
				return err
			}
			for _, client := range reply.Clients {
				cells := views.NewClient(client).Cells()
				got = append(got, strings.Join(strings.Fields(fmt.Sprintln(slices.Concat(cells[:5], cells[6:8], cells[9:])...)), " "))
			}
			if page.Page = reply.NextPage; page.Page == "" && (len(reply.UnansweredNodes) > 0 || reply.PartlyHidden) {
				got = append(got, fmt.Sprint("lacks ", reply.UnansweredNodes, " hidden ", reply.PartlyHidden))
			}
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("the clients are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
		return nil
	})
}

func TestClientsAreListedWhicheverNodeTheyCall(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	c.Elect(c.Nodes[0])
	first, second, third := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	list := func(request *apipb.ClientsRequest) (*apipb.ClientList, error) {
		return first.Admin().ListClients(c.Context(), request)
	}
	first.Send("orders", nodetest.Messages("o", 9)...)

	own := apipb.NewAdminClient(connect(t, second.Address, nil))
	simple, err := own.Receive(c.Context(), &apipb.ReceiveRequest{Topic: "orders", Group: "billing", ClientId: "simple", MaxMessages: 3, InvisibleMs: time.Hour.Milliseconds()})
	must(t, err)
	first.Ack("billing", simple.Deliveries[0])
	_, err = own.Receive(c.Context(), &apipb.ReceiveRequest{Topic: "orders", Group: "audit", ClientId: "push", MaxMessages: 4, Push: true, SqlFilter: new("TRUE")})
	must(t, err)

	request, err := http.NewRequestWithContext(c.Context(), http.MethodPost, "http://"+third.HTTPAddress+"/v1/topics/orders/messages", strings.NewReader(`{"body":"x"}`))
	must(t, err)
	request.Header.Set("User-Agent", "curl/8.5.0 (extra)")
	request.Close = true
	response, err := http.DefaultTransport.RoundTrip(request)
	must(t, err)
	must(t, response.Body.Close())

	java := visitor{connect(t, third.Address, nil), map[string]string{"x-mq-language": "JAVA", "x-mq-client-version": "5.0.8"}}
	rocket := rmqpb.NewMessagingServiceClient(java.conn)
	stream, err := rocket.Telemetry(java.context(c.Context()))
	must(t, err)
	must(t, stream.Send(&rmqpb.TelemetryCommand{Command: &rmqpb.TelemetryCommand_Settings{Settings: &rmqpb.Settings{
		ClientType: new(rmqpb.ClientType_PUSH_CONSUMER), PubSub: &rmqpb.Settings_Subscription{Subscription: &rmqpb.Subscription{
			Group:         &rmqpb.Resource{Name: "billing"},
			Subscriptions: []*rmqpb.SubscriptionEntry{{Topic: &rmqpb.Resource{Name: "orders"}, Expression: &rmqpb.FilterExpression{Expression: "paid||due"}}},
		}},
	}}}))
	_, err = stream.Recv()
	must(t, err)

	grpcGo := "grpc-go " + grpc.Version
	rows := []string{
		"http@127.0.0.1 producer orders http curl 8.5.0 " + third.Name,
		"me push billing orders 0 grpc java 5.0.8 " + third.Name + " paid||due",
		"push push audit orders 4 ferry " + grpcGo + " " + second.Name + " TRUE",
		"simple simple billing orders 2 ferry " + grpcGo + " " + second.Name + " *",
	}
	awaitListed(c, list, &apipb.ClientsRequest{}, rows...)
	awaitListed(c, list, &apipb.ClientsRequest{Group: "billing"}, rows[1], rows[3])
	awaitListed(c, list, &apipb.ClientsRequest{Topic: "orders", Role: apipb.ClientRole_CLIENT_ROLE_PRODUCER}, rows[0])
	awaitListed(c, list, &apipb.ClientsRequest{Match: " IMPL "}, rows[3])
	for want, request := range map[string]*apipb.ClientsRequest{
		`group "biling" does not exist`: {Group: "biling"}, `topic "order" does not exist`: {Topic: "order"}, "is not a next_page": {Page: "x"},
	} {
		if _, err := list(request); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v got %v, want %q", request, err, want)
		}
	}

	// A client may say that it has stopped to another node than the one that it polled.
	_, err = apipb.NewAdminClient(connect(t, first.Address, nil)).Heartbeat(c.Context(), &apipb.HeartbeatRequest{Topic: "orders", Group: "audit", ClientId: "push", Leaving: true})
	must(t, err)
	_, err = rocket.NotifyClientTermination(java.context(c.Context()), &rmqpb.NotifyClientTerminationRequest{Group: &rmqpb.Resource{Name: "billing"}})
	must(t, err)
	awaitListed(c, list, &apipb.ClientsRequest{}, rows[0], rows[3])
	third.Crash()
	awaitListed(c, list, &apipb.ClientsRequest{}, rows[3], "lacks ["+third.Name+"] hidden false")
}

func TestAListOfClientsHoldsOnlyWhatTheCallersGrantsCover(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 2)
	n := c.Follower()
	conn := connect(t, n.Address, c.TLS())
	root := signed(conn, "root", c.AddUser("root", grant(apipb.Right_RIGHT_ADMIN, "*", "")))
	for _, topic := range []string{"orders", "payroll"} {
		_, err := root.admin().Send(root.context(c.Context()), &apipb.SendRequest{Topic: topic, ClientId: "sender", Messages: nodetest.Messages("m", 1)})
		must(t, err)
		for _, group := range []string{"billing", "audit"} {
			_, err = root.admin().Receive(root.context(c.Context()), &apipb.ReceiveRequest{Topic: topic, Group: group, ClientId: group, MaxMessages: 1, InvisibleMs: time.Hour.Milliseconds()})
			must(t, err)
		}
	}
	tail, hidden := " ferry grpc-go "+grpc.Version+" "+n.Name+" root", "lacks [] hidden true"
	leader := connect(t, c.Leader().Address, c.TLS())
	for name, user := range map[string]struct {
		grants  []*apipb.Grant
		request *apipb.ClientsRequest
		want    []string
	}{
		"idle":   {nil, &apipb.ClientsRequest{User: "root"}, []string{hidden}},
		"reader": {[]*apipb.Grant{grant(apipb.Right_RIGHT_CONSUME, "orders", "billing")}, &apipb.ClientsRequest{}, []string{"billing simple billing orders 1" + tail + " *", hidden}},
		"sender": {[]*apipb.Grant{grant(apipb.Right_RIGHT_SEND, "orders", "")}, &apipb.ClientsRequest{Topic: "orders"}, []string{"sender producer orders" + tail, hidden}},
		"wide": {[]*apipb.Grant{grant(apipb.Right_RIGHT_CONSUME, "*", "audit")}, &apipb.ClientsRequest{Group: "audit"},
			[]string{"audit simple audit orders 1" + tail + " *", "audit simple audit payroll 1" + tail + " *"}},
	} {
		v := signed(leader, name, c.AddUser(name, user.grants...))
		// A refused call lists nobody.
		if _, err := v.send(c.Context(), "payroll", &apipb.Message{Id: "x", Body: []byte("x")}); status.Code(err) != codes.PermissionDenied {
			t.Fatalf("%s's send got %v", name, err)
		}
		awaitListed(c, func(request *apipb.ClientsRequest) (*apipb.ClientList, error) {
			reply, err := v.admin().ListClients(v.context(c.Context()), request)
			if reply.GetNextPage() != "" && len(reply.Clients) == 0 {
				t.Errorf("%s got a page token for a row that is hidden", name)
			}
			return reply, err
		}, user.request, user.want...)
	}
	strangers, err := root.admin().ListClients(root.context(c.Context()), &apipb.ClientsRequest{Match: "ferry@"})
	if must(t, err); len(strangers.Clients) > 0 {
		t.Errorf("refused callers are listed: %v", strangers)
	}
}

func TestHeldMessagesAreCountedOnDiskAndInABroadcastGroup(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	n := c.Leader()
	n.CreateGroup("caches", &apipb.GroupConfig{Broadcast: new(true)})
	poll := func(topic, group, id string, count uint32, lease time.Duration) {
		_, err := apipb.NewAdminClient(connect(t, n.Address, nil)).Receive(c.Context(),
			&apipb.ReceiveRequest{Topic: topic, Group: group, ClientId: id, MaxMessages: count, InvisibleMs: lease.Milliseconds()})
		must(t, err)
	}
	held := func(group string) []string {
		list, err := n.Admin().ListClients(c.Context(), &apipb.ClientsRequest{Group: group})
		must(t, err)
		return views.Each(list.Clients, func(client *apipb.Client) string {
			return fmt.Sprint(client.ClientId, " ", views.NewClient(client).Cells()[4])
		})
	}
	n.Send("orders", nodetest.Messages("o", 20)...)
	poll("orders", "billing", "late", 4, time.Minute)
	poll("orders", "billing", "slow", 3, time.Hour)
	for i := range 9 {
		n.Send("bulk", nodetest.Messages(fmt.Sprint("b", i, "-"), 1000)...)
		poll("bulk", "loader", "greedy", 1000, time.Hour)
	}
	n.Stop() // That writes the leases to disk.
	n.Start()
	c.Leader()
	poll("orders", "billing", "late", 1, time.Hour)
	poll("orders", "billing", "slow", 2, time.Hour)
	poll("bulk", "loader", "greedy", 1, time.Hour)
	c.Advance(2 * time.Minute)
	poll("news", "caches", "one", 1, time.Hour)
	poll("news", "caches", "two", 1, time.Hour)
	n.Send("news", nodetest.Messages("n", 5)...)
	poll("news", "caches", "one", 5, time.Hour)
	c.Eventually(func() error {
		got := strings.Join(slices.Concat(held("billing"), held("caches"), held("loader")), ", ")
		if want := "late 1, slow 5, one 5, two 0, greedy 8193 or more"; got != want {
			return fmt.Errorf("the consumers hold %q, want %q", got, want)
		}
		return nil
	})
}
