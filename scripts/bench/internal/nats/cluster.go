// Package nats runs three JetStream servers on loopback, and drives them in their fastest way: file streams
// with three replicas, one connection to the leader, and the wire protocol of asynchronous publishing without
// the client library's futures and timers. One goroutine drives a Cluster; PIDs may be called from any.
package nats

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ferrymq/ferry/scripts/bench/internal/proc"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
	"github.com/ferrymq/ferry/scripts/internal/launch"
)

const (
	nodes = 3
	// dedupWindow is Ferry's default, and JetStream's.
	dedupWindow = 2 * time.Minute
	// bufferBytes matches the gRPC connections'.
	bufferBytes = 256 << 10
	// apiTimeout is short, because a request during an election gets no answer.
	apiTimeout = 2 * time.Second
)

// No monitoring, gateway, leaf or websocket port opens unless it is named here.
const configFormat = `server_name: %s
listen: %s
jetstream { store_dir: %q, %s }
cluster { name: bench, listen: %s, routes: [nats://%s] }
`

// Cluster is three servers.
type Cluster struct {
	launch.Group
	clientPorts []string
	last        *topic
}

// Start runs binary three times. With fsync, each write is flushed before its ack.
func Start(ctx context.Context, dir, binary string, fsync bool) (_ system.Cluster, err error) {
	ports, err := launch.FreeAddresses(2 * nodes)
	if err != nil {
		return nil, err
	}
	c, routes := &Cluster{clientPorts: ports[:nodes]}, ports[nodes:]
	defer func() {
		if err != nil {
			err = c.Explain(err)
			c.Kill()
		}
	}()
	syncing := ""
	if fsync {
		syncing = "sync_interval: always"
	}
	for i := range nodes {
		data := filepath.Join(dir, nodeName(i))
		config := fmt.Sprintf(configFormat, nodeName(i), c.clientPorts[i], data, syncing, routes[i], strings.Join(routes, ", nats://"))
		if err := os.WriteFile(data+".conf", []byte(config), 0o600); err != nil {
			return nil, err
		}
		node, err := proc.Start(data+".log", binary, "--config", data+".conf")
		if err != nil {
			return nil, err
		}
		c.Group = append(c.Group, node)
	}
	for i := range nodes {
		err := proc.Await(ctx, "JetStream on "+nodeName(i), 250*time.Millisecond, func(ctx context.Context) error {
			stream, err := c.connect(i)
			if err != nil {
				return err
			}
			defer stream.Conn().Close()
			_, err = stream.AccountInfo(ctx)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return c, nil
}

func nodeName(i int) string { return "n" + strconv.Itoa(i+1) }

// leaderOf returns the node that leads a stream or a consumer.
func leaderOf(group *jetstream.ClusterInfo) (int, error) {
	for i := range nodes {
		if group != nil && group.Leader == nodeName(i) {
			return i, nil
		}
	}
	return 0, errors.New("it has no leader")
}

func (c *Cluster) connect(node int) (jetstream.JetStream, error) {
	conn, err := nats.Connect("nats://"+c.clientPorts[node], nats.NoReconnect(), nats.WriteBufferSize(bufferBytes))
	if err != nil {
		return nil, err
	}
	return jetstream.New(conn)
}

// topic is a stream. Messages are read from the subject NAME.m, and each timer waits on NAME.at.ID.
type topic struct {
	connect func(node int) (jetstream.JetStream, error)
	spec    system.Spec
	api     jetstream.JetStream
	subject string
	// readers are the consumers' connections.
	readers []*nats.Conn
}

// Create makes a stream, and connects to its leader or to a follower.
func (c *Cluster) Create(ctx context.Context, spec system.Spec) (system.Topic, error) {
	t := &topic{connect: c.connect, spec: spec, subject: spec.Name + ".m"}
	config := jetstream.StreamConfig{
		Name: spec.Name, Subjects: []string{t.subject}, Storage: jetstream.FileStorage, Replicas: nodes,
		Duplicates: dedupWindow, AllowBatchPublish: spec.FastBatch,
	}
	if spec.Timers {
		config.Subjects = append(config.Subjects, t.timerSubject("*"))
		config.AllowMsgSchedules, config.AllowRollup = true, true
	}
	var err error
	if t.api, err = c.connect(0); err != nil {
		return nil, err
	}
	defer t.api.Conn().Close()
	err = proc.Await(ctx, "the stream "+spec.Name, apiTimeout, func(ctx context.Context) error {
		_, err := t.api.CreateStream(ctx, config)
		return err
	})
	if err != nil {
		return nil, err
	}
	node, err := t.leader(ctx)
	if err != nil {
		return nil, err
	}
	if spec.ViaFollower {
		node = (node + 1) % nodes
	}
	if t.api, err = c.connect(node); err != nil {
		return nil, err
	}
	c.last = t
	return t, nil
}

func (t *topic) timerSubject(id string) string { return t.spec.Name + ".at." + id }

func (t *topic) leader(ctx context.Context) (leader int, _ error) {
	err := proc.Await(ctx, "the leader of "+t.spec.Name, apiTimeout, func(ctx context.Context) error {
		stream, err := t.api.Stream(ctx, t.spec.Name)
		if err == nil {
			leader, err = leaderOf(stream.CachedInfo().Cluster)
		}
		return err
	})
	return leader, err
}

func (t *topic) Close() {
	t.api.Conn().Close()
	for _, conn := range t.readers {
		conn.Close()
	}
}

// KillLeader sends SIGKILL to the leader of the last stream.
func (c *Cluster) KillLeader(ctx context.Context) error {
	leader, err := c.last.leader(ctx)
	if err == nil {
		c.Group[leader].Kill()
	}
	return err
}

// PendingTimers counts a stream's messages, which are all schedules until one fires.
func (c *Cluster) PendingTimers(ctx context.Context, name string) (int, error) {
	stream, err := c.last.api.Stream(ctx, name)
	if err != nil {
		return 0, err
	}
	return int(stream.CachedInfo().State.Msgs), nil
}

// Close kills the servers.
func (c *Cluster) Close() error {
	c.Kill()
	return nil
}
