package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// endpointsOf reads addresses that are apart by spaces.
func endpointsOf(list string) *rmqpb.Endpoints {
	endpoints := &rmqpb.Endpoints{}
	for _, text := range strings.Fields(list) {
		address, _ := parseAddress(text)
		endpoints.Addresses = append(endpoints.Addresses, address)
	}
	return endpoints
}

// render gives the scheme, then the target that the Node client would dial.
func render(endpoints *rmqpb.Endpoints) string {
	var parts []string
	for _, address := range endpoints.Addresses {
		parts = append(parts, fmt.Sprintf("%s:%d", address.Host, address.Port))
	}
	return endpoints.Scheme.String() + " " + strings.Join(parts, ",")
}

func fakeLookup(_ context.Context, _, host string) ([]netip.Addr, error) {
	var ips []netip.Addr
	for _, ip := range map[string][]string{
		"a.test": {"fd00::1", "::ffff:10.0.0.1"}, "b.test": {"10.0.0.2"}, "c.test": {"10.0.9.3", "10.0.0.3"},
		"all.test": {"10.0.0.3", "10.0.0.1", "10.0.0.2"}, "balancer.test": {"10.9.9.9"}, "self.test": {"127.0.1.1"},
	}[host] {
		ips = append(ips, netip.MustParseAddr(ip))
	}
	if ips == nil {
		return nil, errors.New("no such host")
	}
	return ips, nil
}

func using(language, version string, tls bool) client {
	return client{Library: clients.Identify(language, version), tls: tls}
}

func TestRouteEndpoints(t *testing.T) {
	const three, names, six = "10.0.0.1:1 10.0.0.2:1 10.0.0.3:1", "a.test:1 b.test:1 c.test:1", "[fd00::1]:1 [fd00::2]:1"
	const listed = "IPv4 10.0.0.1:1,10.0.0.2:1,10.0.0.3:1"
	java, python := using("JAVA", "5.0.7", true), using("PYTHON", "5.1.2", false)
	node := using("HTTP", "1.0.8", false)
	nodeTLS := using("HTTP", "1.0.8", true)
	for _, c := range []struct {
		name, members, access string
		caller                client
		// want holds each queue's endpoints, apart by " | ".
		want string
	}{
		{"a member's address", three, "10.0.0.2:1", java, listed},
		{"the same through another member", three, "10.0.0.3:1", python, listed},
		{"a list of members", three, "10.0.0.3:1 10.0.0.1:1", java, listed},
		{"a member's name", three, "b.test:1", java, listed},
		{"members with names", names, "b.test:1", java, listed},
		{"the IP that worked stands for its member", names, "10.0.9.3:1", java, "IPv4 10.0.0.1:1,10.0.0.2:1,10.0.9.3:1"},
		{"IPv6", six, "[fd00::2]:1", java, "IPv6 fd00::1:1,fd00::2:1"},

		{"a mapped port", three, "10.0.0.1:9", java, "IPv4 10.0.0.1:9"},
		{"a mapped host", three, "192.0.2.1:1", java, "IPv4 192.0.2.1:1"},
		{"two mappings", three, "192.0.2.1:1 192.0.2.2:1", java, "IPv4 192.0.2.1:1,192.0.2.2:1"},
		{"a load balancer", three, "balancer.test:1", node, "DOMAIN_NAME balancer.test:1"},
		{"a name only the client knows", three, "unknown.test:1", java, "DOMAIN_NAME unknown.test:1"},
		{"a name for all members", three, "all.test:1", java, "DOMAIN_NAME all.test:1"},
		{"wildcard members", "0.0.0.0:1 [::]:1 :1", "0.0.0.0:1", java, "IPv4 0.0.0.0:1"},
		{"no members yet", "", "10.0.0.1:1", node, "IPv4 10.0.0.1:1"},
		{"one member", "10.0.0.1:1", "10.0.0.1:1", node, "IPv4 10.0.0.1:1"},
		{"our own name is loopback here", "self.test:1 b.test:1", "self.test:1", client{Library: java.Library, remote: true}, "DOMAIN_NAME self.test:1"},
		{"members out of reach are left out", "0.0.0.0:1 10.0.0.1:1 127.0.0.1:1 [fd00::9]:1 unknown.test:1 junk 10.0.0.2:1", "10.0.0.2:1", java, "IPv4 10.0.0.1:1,10.0.0.2:1"},
		{"a link-local zone is ours alone", "[fe80::1%eth0]:1 [fe80::2%eth0]:1", "[fe80::1%eth0]:1", java, "IPv6 fe80::1%eth0:1"},
		{"a client that verifies certificates", three, "10.0.0.1:1", using("PYTHON", "5.1.2", true), "IPv4 10.0.0.1:1"},

		{"Node", three, "10.0.0.2:1", node, "IPv4 ipv4:10.0.0.1:1,10.0.0.2:1,10.0.0.3:1 | IPv4 ipv4:10.0.0.2:1,10.0.0.3:1,10.0.0.1:1 | IPv4 ipv4:10.0.0.3:1,10.0.0.1:1,10.0.0.2:1"},
		{"Node on IPv6", six, "a.test:1", node, "IPv6 ipv6:[fd00::1]:1,[fd00::2]:1 | IPv6 ipv6:[fd00::2]:1,[fd00::1]:1"},
		{"Node, TLS to an IP", three, "10.0.0.2:1", nodeTLS, "IPv4 ipv4:10.0.0.2:1,10.0.0.3:1,10.0.0.1:1"},
		{"Node, TLS to a name", three, "b.test:1", nodeTLS, "DOMAIN_NAME b.test:1"},
		{"an untried Node version", three, "10.0.0.2:1", using("HTTP", "1.0.9", false), "IPv4 10.0.0.2:1"},

		{"Go", three, "10.0.0.2:1", using("GO", "5.1.4", true), listed},
		{"Go that stalls on a dead address", three, "10.0.0.2:1", using("GO", "5.0.1-rc1", true), "IPv4 10.0.0.2:1"},
		{"Rust, which keeps calling one", three, "10.0.0.2:1", using("RUST", "5.0.0", false), "IPv4 10.0.0.2:1"},
		{"C#, which uses only the first", three, "10.0.0.2:1", using("DOTNET", "5.1.0", false), "IPv4 10.0.0.2:1"},
		{"an unknown library", three, "10.0.0.2:1", using("", "", false), "IPv4 10.0.0.2:1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := newHandler(t.Context(), Config{Streams: NewStreams(), Broker: &fakeBroker{members: strings.Fields(c.members)}})
			h.endpoints.names = newNameCache(t.Context(), fakeLookup)
			access, err := accessPoint(endpointsOf(c.access), "")
			check(t, err)
			var got []string
			for _, endpoints := range h.endpoints.endpointsFor(t.Context(), c.caller, access) {
				got = append(got, render(endpoints))
			}
			if got := strings.Join(got, " | "); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestAccessPoint(t *testing.T) {
	for _, c := range []struct{ name, requested, authority, want string }{
		{"none, so the one dialled", "", "a.test:1", "DOMAIN_NAME a.test:1"},
		{"several names, so the one dialled", "a.test:1 b.test:1", "b.test:1", "DOMAIN_NAME b.test:1"},
		{"two families, so the first", "10.0.0.1:1 [fd00::1]:1", "", "IPv4 10.0.0.1:1"},
		{"none at all", "", "", ""},
		{"no host", ":1", "", ""},
		{"no port", "a.test:0", "", ""},
		{"a long host", strings.Repeat("h", hostBytes+1) + ":1", "", ""},
		{"no port, so the one dialled", "a.test:0", "a.test:1", "DOMAIN_NAME a.test:1"},
		{"one of two has no port", "10.0.0.1:0 10.0.0.2:1", "", "IPv4 10.0.0.2:1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			got, err := accessPoint(endpointsOf(c.requested), c.authority)
			if c.want == "" {
				if err == nil || statusCode(err) != rmqpb.Code_ILLEGAL_ACCESS_POINT {
					t.Errorf("got %v and error %v, want ILLEGAL_ACCESS_POINT", got, err)
				}
				return
			}
			check(t, err)
			if render(got) != c.want {
				t.Errorf("got %s, want %s", render(got), c.want)
			}
		})
	}
}

func TestRouteAndAssignment(t *testing.T) {
	client := serve(t, &fakeBroker{topicType: apipb.TopicType_TOPIC_TYPE_FIFO, members: []string{"127.0.0.1:1", "127.0.0.1:2"}})
	ctx := callContext(t, languageHeader, "HTTP", versionHeader, "1.0.8")
	topic, access := &rmqpb.Resource{ResourceNamespace: "echoed", Name: "orders"}, endpointsOf("127.0.0.1:2")
	route, err := client.QueryRoute(ctx, &rmqpb.QueryRouteRequest{Topic: topic, Endpoints: access})
	check(t, err)
	expectCode(t, route.Status, rmqpb.Code_OK)
	assigned, err := client.QueryAssignment(ctx, &rmqpb.QueryAssignmentRequest{Topic: topic, Group: resource("billing"), Endpoints: access})
	check(t, err)
	expectCode(t, assigned.Status, rmqpb.Code_OK)
	if len(route.MessageQueues) != 2 || len(assigned.Assignments) != 2 {
		t.Fatalf("got route %v and assignments %v, want two queues in each", route, assigned)
	}
	for i, queue := range route.MessageQueues {
		expectEqual(t, queue, &rmqpb.MessageQueue{
			Topic: topic, Permission: rmqpb.Permission_READ_WRITE, AcceptMessageTypes: []rmqpb.MessageType{rmqpb.MessageType_FIFO},
			Broker: &rmqpb.Broker{Name: fmt.Sprint("ferry-", i), Endpoints: &rmqpb.Endpoints{
				Scheme:    rmqpb.AddressScheme_IPv4,
				Addresses: []*rmqpb.Address{{Host: "ipv4:127.0.0.1", Port: int32(1 + i)}, {Host: "127.0.0.1", Port: int32(2 - i)}},
			}},
		})
		expectEqual(t, assigned.Assignments[i].MessageQueue, queue)
	}
}

func TestRouteWithNoAccessPoint(t *testing.T) {
	client := serve(t, &fakeBroker{})
	route, err := client.QueryRoute(callContext(t), &rmqpb.QueryRouteRequest{Topic: resource("orders")})
	check(t, err)
	expectCode(t, route.Status, rmqpb.Code_OK)
	if got := render(route.MessageQueues[0].Broker.Endpoints); got != "IPv4 "+client.address {
		t.Errorf("got %s, want the address dialled, %s", got, client.address)
	}
}

func TestRouteToNothing(t *testing.T) {
	client := serve(t, &fakeBroker{
		err:       fault.New(apipb.Code_TOPIC_NOT_FOUND, "none"),
		groupErrs: []error{fault.New(apipb.Code_GROUP_NOT_FOUND, "none")},
	})
	route, err := client.QueryRoute(callContext(t), &rmqpb.QueryRouteRequest{})
	check(t, err)
	expectCode(t, route.Status, rmqpb.Code_TOPIC_NOT_FOUND)
	for _, want := range []rmqpb.Code{rmqpb.Code_CONSUMER_GROUP_NOT_FOUND, rmqpb.Code_TOPIC_NOT_FOUND} {
		assigned, err := client.QueryAssignment(callContext(t), &rmqpb.QueryAssignmentRequest{})
		check(t, err)
		expectCode(t, assigned.Status, want)
	}
}

func TestATopicAcceptsItsOwnTypeAndAMixedOneAll(t *testing.T) {
	mixed := typesOf(apipb.TopicType_TOPIC_TYPE_MIXED)
	for number, name := range apipb.TopicType_name {
		if topicType := apipb.TopicType(number); topicType != apipb.TopicType_TOPIC_TYPE_MIXED {
			got := typesOf(topicType)
			if len(got) != 1 || "TOPIC_TYPE_"+got[0].String() != name || !slices.Contains(mixed, got[0]) {
				t.Errorf("%s accepts %v, and a mixed topic %v", name, got, mixed)
			}
		}
	}
}

func TestOnlyNodeMayLabelAPriorityMessageNormal(t *testing.T) {
	client := serve(t, &fakeBroker{topicType: apipb.TopicType_TOPIC_TYPE_PRIORITY})
	for language, want := range map[string][]rmqpb.MessageType{
		"JAVA": {rmqpb.MessageType_PRIORITY},
		"HTTP": {rmqpb.MessageType_PRIORITY, rmqpb.MessageType_NORMAL},
	} {
		response, err := client.QueryRoute(callContext(t, languageHeader, language, versionHeader, "5.2.0"), &rmqpb.QueryRouteRequest{Topic: resource("orders")})
		check(t, err)
		if got := response.MessageQueues[0].AcceptMessageTypes; !slices.Equal(got, want) {
			t.Errorf("%s may send %v, want %v", language, got, want)
		}
	}
}

// Java and C# map each type of a route to an enum of their own, and throw on one that it lacks.
func TestARouteListsOnlyTheTypesThatTheLibraryKnows(t *testing.T) {
	const four = "NORMAL FIFO DELAY TRANSACTION"
	for _, c := range []struct {
		language, version string
		topic             apipb.TopicType
		want              string
		// checks says that the client may refuse a send by the route.
		checks bool
	}{
		{"JAVA", "5.0.7", apipb.TopicType_TOPIC_TYPE_MIXED, four, false},
		{"JAVA", "5.0.7", apipb.TopicType_TOPIC_TYPE_PRIORITY, "", false},
		{"JAVA", "5.1.0", apipb.TopicType_TOPIC_TYPE_MIXED, four + " LITE", false},
		{"JAVA", "5.2.0", apipb.TopicType_TOPIC_TYPE_MIXED, four + " LITE PRIORITY", true},
		{"DOTNET", "5.1.0", apipb.TopicType_TOPIC_TYPE_MIXED, four, false},
		{"DOTNET", "5.2.1", apipb.TopicType_TOPIC_TYPE_MIXED, four + " LITE PRIORITY", true},
		{"DART", "1.0.0", apipb.TopicType_TOPIC_TYPE_LITE, "", false},
	} {
		client, ctx := serve(t, &fakeBroker{topicType: c.topic}), callContext(t, languageHeader, c.language, versionHeader, c.version)
		route, err := client.QueryRoute(ctx, &rmqpb.QueryRouteRequest{Topic: resource("orders")})
		check(t, err)
		assigned, err := client.QueryAssignment(ctx, &rmqpb.QueryAssignmentRequest{Topic: resource("orders"), Group: resource("billing")})
		check(t, err)
		for _, queue := range []*rmqpb.MessageQueue{route.MessageQueues[0], assigned.Assignments[0].MessageQueue} {
			if got := strings.Trim(fmt.Sprint(queue.AcceptMessageTypes), "[]"); got != c.want {
				t.Errorf("%s %s is told %q, want %q", c.language, c.version, got, c.want)
			}
		}
		settings := &rmqpb.Settings{}
		completeProducer(settings, clients.Identify(c.language, c.version).Traits)
		if got := settings.GetPublishing().ValidateMessageType; got != c.checks {
			t.Errorf("%s %s is told to check types: %t", c.language, c.version, got)
		}
	}
}
