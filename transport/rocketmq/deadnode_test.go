package rocketmq_test

import (
	"net"
	"slices"
	"strconv"
	"testing"

	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// TestLibrariesThatCannotPassOverADeadAddress acts out the start of each, and its first
// send, while the member that a list would begin with is down.
func TestLibrariesThatCannotPassOverADeadAddress(t *testing.T) {
	cluster := nodetest.Start(t, 3)
	first := cluster.Leader().Admin().(interface{ Members() []*apipb.Member }).Members()[0]
	var entry *nodetest.Node
	for _, node := range cluster.Nodes {
		if node.Address == first.Address {
			node.Stop()
		} else {
			entry = node
		}
	}
	cluster.Leader()
	for _, library := range []struct {
		language, version string
		// dials is how many of a route's addresses it needs to be up.
		dials int
		// newest is the last type of message that it can read in a route.
		newest rmqpb.MessageType
	}{
		{"GO", "5.0.1-rc1", 3, rmqpb.MessageType_PRIORITY},
		{"RUST", "5.0.0", 3, rmqpb.MessageType_PRIORITY},
		{"DOTNET", "5.1.0", 1, rmqpb.MessageType_TRANSACTION},
		{"DOTNET", "5.2.1", 1, rmqpb.MessageType_PRIORITY},
	} {
		t.Run(library.language+" "+library.version, func(t *testing.T) {
			s := stage{cluster, t, "made-on-first-use"}
			dial := func(address string) caller {
				c := connect(t, address, insecure.NewCredentials())
				c.ctx = metadata.AppendToOutgoingContext(c.ctx, "x-mq-language", library.language, "x-mq-client-version", library.version)
				return c
			}
			c := dial(entry.Address)
			route, err := c.QueryRoute(c.ctx, &rmqpb.QueryRouteRequest{Topic: named(s.topic)})
			c.expect("route", route.GetStatus(), err, ok)
			queue := route.MessageQueues[0]
			if newest := slices.Max(queue.AcceptMessageTypes); newest > library.newest {
				t.Errorf("it would throw on %v", newest)
			}
			addresses := queue.Broker.Endpoints.Addresses
			for _, address := range addresses[:min(library.dials, len(addresses))] {
				c := dial(net.JoinHostPort(address.Host, strconv.Itoa(int(address.Port))))
				c.start(s.producing())
				c.send(ok, message(s.topic, library.language+library.version))
			}
		})
	}
}
