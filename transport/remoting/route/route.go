// Package route is the name server: it tells classic clients which nodes to call.
//
// A route has up to three broker names, and every node serves every queue, whatever name a
// call gives. The first name has all the queues that consumers read, and points at the leader.
// The others point at other nodes, and have the same queues for writing only. So a producer has
// another name to try when a node dies, and a hash over all its queues still picks one queue id.
// The queues of a topic's shards are numbered as one run, which package queuemap defines.
//
// A split cluster has a name for each node. Its first name also lists every node as a slave, so
// that a pull's reply can send the queue's next pull to its shard's leader. A shard cannot have
// readable names of its own: clients keep offsets under a queue's name, and older ones do not send it.
//
// A Router is safe for concurrent use.
package route

import (
	"context"
	"maps"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// unsplitNames is the most names of a cluster that is not split, where more would share no work.
const unsplitNames = 3

// nameAt never changes, since applications and recall handles keep the names.
func nameAt(place int) string {
	if place == 0 {
		return serve.BrokerName
	}
	return serve.BrokerName + "-" + strconv.Itoa(place)
}

// SlaveID is the id under the first name of the node with a peer address. It is never the master's, 0.
func SlaveID(peerAddress string) int64 { return int64(xxhash.Sum64String(peerAddress)>>34) + 1 }

// Router answers route queries.
type Router struct {
	env serve.Env
	// only is the one address to give, or "".
	only  string
	nodes *nodeCache
}

// New returns a Router. If only is not empty, routes give that address alone.
func New(env serve.Env, only string) *Router {
	return &Router{env: env, only: only, nodes: newNodeCache(env)}
}

// Register adds the handler.
func (r *Router) Register(table serve.Table) {
	table.Add(serve.Handler{Name: "GetRoute", Serve: r.route}, remoting.GetRoute)
}

func (r *Router) route(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	topic := call.Namespace.Topic(fields.Text("topic"))
	if err := fields.Err(); err != nil {
		return nil, err
	}
	queues, err := r.queuesOf(call, topic)
	if err != nil {
		return nil, err
	}
	brokers, distinct, slaves := r.brokers(call, call.Conn)
	maps.Copy(brokers[0].Addresses, slaves)
	if call.Request.Language == "JAVA" && len(brokers) > 1 {
		for _, broker := range brokers {
			for id, address := range broker.Addresses {
				broker.Addresses[id] = respell(address)
			}
		}
	}
	route := remoting.Route{Brokers: brokers}
	// Java tries only to avoid the name that has just failed, so no node may have two.
	for i, broker := range brokers[:distinct] {
		listed := remoting.RouteQueues{Broker: broker.Name, Write: queues, Perm: remoting.PermWrite}
		// A producer that borrows this route takes its count from the read queues.
		if i == 0 || topic == remoting.DefaultTopic {
			listed.Read = queues
		}
		if i == 0 {
			listed.Perm |= remoting.PermRead
		}
		route.Queues = append(route.Queues, listed)
	}
	return serve.ReplyJSON(route)
}

// respell writes an address's port with a leading zero, so that Java has separate connections to a node as
// broker and as name server. Java leaves a name server only if it has no open connection to that address.
// A frozen process still accepts them, and each send would open one again, so no new route would ever come.
func respell(address string) string {
	port := strings.LastIndexByte(address, ':') + 1
	return address[:port] + "0" + address[port:]
}

// queuesOf answers for any name that first use would create, and creates nothing.
func (r *Router) queuesOf(call *serve.Call, topic string) (int32, error) {
	if group, retries := strings.CutPrefix(topic, remoting.RetryPrefix); retries {
		_, err := call.AdmitLocal(access.Any().Group(group))
		if err == nil {
			_, err = r.env.Broker.GroupConfig(call, group)
		}
		if err != nil {
			return 0, asMissingTopic(err)
		}
		parts, err := r.env.Broker.Parts(call, "")
		return int32(parts), err
	}
	switch topic {
	case serve.ReplyTopic:
		return 1, nil
	case remoting.DefaultTopic:
		// A producer hides why it got no route. With this one it sends, and shows why that is refused.
		// It must not borrow these queues merely because no leader could tell its topic's.
		_, err := r.env.Broker.Parts(call, topic)
		return limits.DefaultQueues, err
	case remoting.TraceTopic:
	default:
		if _, err := call.AdmitLocal(access.Any().Topic(topic)); err != nil {
			return 0, err
		}
	}
	queues, err := r.env.Broker.QueueCount(call, topic)
	return int32(queues), err
}

// asMissingTopic turns a missing group into the one refusal that clients expect of a name server.
func asMissingTopic(err error) error {
	if serve.CodeOf(err) == remoting.GroupNotFound {
		return serve.Refuse(remoting.TopicNotFound, "%v", err)
	}
	return err
}

// Brokers returns the broker names and their addresses, for the client of a connection. The first
// few, at least one, are distinct nodes. Any others repeat one, since a client may still use their names.
func (r *Router) Brokers(ctx context.Context, conn *serve.Conn) (brokers []remoting.Broker, distinct int) {
	brokers, distinct, _ = r.brokers(ctx, conn)
	return brokers, distinct
}

// brokers also returns the first name's slaves, which tools need not see.
func (r *Router) brokers(ctx context.Context, conn *serve.Conn) (brokers []remoting.Broker, distinct int, slaves map[int64]string) {
	addresses, count := []string{r.only}, 1
	if r.only == "" {
		// With no leader a call ends before a probe does, and that is when an old view misleads.
		view, local, remote := r.nodes.get(context.WithoutCancel(ctx)), addressOf(conn.LocalAddr()), addressOf(conn.RemoteAddr())
		if addresses, count = view.addresses(local, remote), len(view.nodes); !view.split {
			count = min(count, unsplitNames)
		} else if len(addresses) > 1 {
			slaves = view.slaves(local, remote)
		}
	}
	for i := range max(1, count) {
		address := addresses[min(i, len(addresses)-1)]
		brokers = append(brokers, remoting.Broker{Cluster: serve.ClusterName, Name: nameAt(i), Addresses: map[int64]string{0: address}})
	}
	return brokers, min(len(addresses), len(brokers)), slaves
}

// HasAlternative reports whether routes can send this node's clients to others that can do without it.
func (r *Router) HasAlternative(ctx context.Context) bool {
	return r.only == "" && r.nodes.get(ctx).hasAlternative()
}

// CouldHaveAlternative reports whether HasAlternative would hold if every other node answered.
func (r *Router) CouldHaveAlternative(ctx context.Context) bool {
	const fewestVoters = 3
	return r.only == "" && len(r.nodes.get(ctx).where(func(node cluster.Presence) bool { return node.Voter })) >= fewestVoters
}
