// Package ferry runs Ferry nodes on loopback, joined as an operator would.
// One goroutine drives a Cluster; PIDs may be called from any.
package ferry

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/certs"
	"github.com/ferrymq/ferry/scripts/bench/internal/proc"
	"github.com/ferrymq/ferry/scripts/bench/internal/rmq"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
	"github.com/ferrymq/ferry/scripts/internal/launch"
)

const usualSize = 3

// Cluster is three nodes, unless it has been resized.
type Cluster struct {
	launch.Group
	dir              string
	config           Config
	size             int
	cli              launch.CLI
	proxies          []net.Listener
	nodes            []*launch.Node
	probe            launch.Probe
	operator, client rmq.Credentials
	// conn reaches the node that the last topic uses.
	conn  *grpc.ClientConn
	admin apipb.AdminClient
}

// Config says how the nodes differ from the defaults.
type Config struct {
	Binary     string
	Flags, Env []string
	Secured    bool

	peerDelay time.Duration
}

// Start returns once all nodes are voters.
func Start(ctx context.Context, dir string, config Config) (system.Cluster, error) {
	c := &Cluster{dir: dir, config: config, size: usualSize}
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) (err error) {
	var files certs.Files
	var initFlags []string
	dir, config := c.dir, c.config
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	secretFile := filepath.Join(dir, "secret")
	if config.Secured {
		if files, err = launch.LoopbackCerts(ctx, config.Binary, filepath.Join(dir, "certs")); err != nil {
			return err
		}
		config.Flags, initFlags = slices.Concat(config.Flags, []string{"--public-metrics"}), []string{"--secret-out", secretFile}
	}
	c.nodes = nil
	for i := range c.size {
		node, err := launch.NewNode(config.Binary, dir, fmt.Sprint("n", i+1))
		if err != nil {
			return err
		}
		node.Certs, node.Flags, node.Env = files, config.Flags, config.Env
		if config.peerDelay > 0 {
			proxy, err := startProxy(node.PeerAddress, config.peerDelay)
			if err != nil {
				return err
			}
			c.proxies, node.Flags = append(c.proxies, proxy), slices.Concat(node.Flags, []string{"--peer-advertise", proxy.Addr().String()})
		}
		c.nodes = append(c.nodes, node)
	}
	if c.Group, err = launch.StartCluster(ctx, c.nodes, initFlags...); err != nil {
		return err
	}
	if config.Secured {
		if c.operator, c.client, err = credentials(files, secretFile); err != nil {
			return err
		}
	}
	c.cli = launch.CLI{Binary: config.Binary, Certs: files, Servers: launch.Addresses(c.nodes)}
	c.probe = launch.NewProbe(c.client.TLS, time.Minute)
	return c.connect(0)
}

func (c *Cluster) connect(node int) error {
	conn, err := rmq.Dial(c.nodes[node].Address, c.operator.TLS)
	if err != nil {
		return err
	}
	if c.conn != nil {
		_ = c.conn.Close()
	}
	c.conn, c.admin = conn, apipb.NewAdminClient(conn)
	return nil
}

func (c *Cluster) leader(ctx context.Context) (leader int, _ error) {
	err := proc.Await(ctx, "a leader", 5*time.Second, func(ctx context.Context) error {
		status, err := c.admin.ClusterStatus(ctx, &apipb.Empty{})
		if err != nil {
			return err
		}
		for leader = range c.nodes {
			if c.nodes[leader].Name == status.Leader {
				return nil
			}
		}
		return fmt.Errorf("the leader is %q", status.Leader)
	})
	return leader, err
}

// Create makes the topics, and connects to the leader or to a follower.
func (c *Cluster) Create(ctx context.Context, spec system.Spec) (system.Topic, error) {
	node, err := c.leader(ctx)
	if err != nil {
		return nil, err
	}
	if spec.ViaFollower {
		node = (node + 1) % c.size
	}
	if err := c.connect(node); err != nil {
		return nil, err
	}
	names := []string{spec.Name}
	for i := 1; i < spec.Spread; i++ {
		names = append(names, fmt.Sprintf("%s-%d", spec.Name, i))
	}
	config := &apipb.TopicConfig{}
	if spec.MaxBytes > 0 {
		config.MaxBytes = &spec.MaxBytes
	}
	var creating errgroup.Group
	creating.SetLimit(256)
	for _, name := range names {
		creating.Go(func() error {
			_, err := c.admin.CreateTopic(ctx, &apipb.TopicRequest{Name: name, Config: config, Shards: uint32(spec.Shards)})
			if err != nil && status.Code(err) != codes.AlreadyExists {
				return fmt.Errorf("create topic %s: %w", name, err)
			}
			return nil
		})
	}
	if err := creating.Wait(); err != nil {
		return nil, err
	}
	topic := rmq.Config{Address: c.nodes[node].Address, Credentials: c.client, Names: names, ReceiveLimit: limits.Batch, CreateGroup: c.createGroup}
	if spec.OneKey {
		topic.MessageGroup, topic.CreateGroup = "key", c.createGroupForRuns
	}
	return rmq.Open(ctx, topic)
}

func (c *Cluster) createGroupForRuns(ctx context.Context, name string) error {
	_, err := c.admin.CreateGroup(ctx, &apipb.GroupRequest{Name: name, Config: &apipb.GroupConfig{OrderBatch: new(uint32(limits.Batch))}})
	return err
}

func (c *Cluster) createGroup(ctx context.Context, name string) error {
	_, err := c.admin.CreateGroup(ctx, &apipb.GroupRequest{Name: name, Config: &apipb.GroupConfig{StartLatest: new(false)}})
	return err
}

// KillLeader sends the leader SIGKILL.
func (c *Cluster) KillLeader(ctx context.Context) error {
	leader, err := c.leader(ctx)
	if err == nil {
		c.Group[leader].Kill()
	}
	return err
}

// PendingTimers counts a topic's timers.
func (c *Cluster) PendingTimers(ctx context.Context, topic string) (int, error) {
	described, err := c.admin.DescribeTopic(ctx, &apipb.Name{Name: topic})
	return int(described.GetTimersPending()), err
}

// LeaderChanges adds up ferry_leader_changes_total over the nodes.
func (c *Cluster) LeaderChanges(ctx context.Context) (total int, _ error) {
	for _, node := range c.nodes {
		changes, err := c.probe.Metric(ctx, node.HTTPAddress, "ferry_leader_changes_total")
		if err != nil {
			return 0, err
		}
		total += int(changes)
	}
	return total, nil
}

// Checkpoints implements system.CheckpointMeter.
func (c *Cluster) Checkpoints(ctx context.Context) (count int, seconds float64, _ error) {
	for _, node := range c.nodes {
		taken, noCount := c.probe.Metric(ctx, node.HTTPAddress, "ferry_checkpoint_duration_seconds_count")
		sum, noSum := c.probe.Metric(ctx, node.HTTPAddress, "ferry_checkpoint_duration_seconds_sum")
		if err := errors.Join(noCount, noSum); err != nil {
			return 0, 0, err
		}
		count, seconds = count+int(taken), seconds+sum
	}
	return count, seconds, nil
}

// StoredMessages implements system.CheckpointMeter.
func (c *Cluster) StoredMessages(ctx context.Context) (total int, _ error) {
	for page := (&apipb.Page{}); ; {
		list, err := c.admin.ListTopics(ctx, page)
		if len(list.GetTopics()) == 0 {
			return total, err
		}
		for _, topic := range list.Topics {
			total, page.After = total+int(topic.NextOffset), topic.Name
		}
	}
}

// Close kills the nodes.
func (c *Cluster) Close() error {
	if c.conn != nil {
		_ = c.conn.Close()
	}
	c.Kill()
	for _, proxy := range c.proxies {
		_ = proxy.Close()
	}
	return nil
}
