// Package ferry runs three Ferry nodes on loopback, joined as an operator would.
// One goroutine drives a Cluster; PIDs may be called from any.
package ferry

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/bench/internal/proc"
	"github.com/ferrymq/ferry/scripts/bench/internal/rmq"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

const nodes = 3

// Cluster is three nodes.
type Cluster struct {
	proc.Group
	clientPorts, httpPorts []string
	operator, client       rmq.Credentials
	// conn reaches the node that the last topic uses.
	conn  *grpc.ClientConn
	admin apipb.AdminClient
}

// Start runs binary with its defaults, but for flags, and waits until all nodes vote.
func Start(ctx context.Context, dir, binary string, flags []string, secured bool) (_ system.Cluster, err error) {
	var keys secrets
	if secured {
		keys = secrets(filepath.Join(dir, "certs"))
		if err := run(ctx, binary, "cert", "init", string(keys), "--host", "127.0.0.1"); err != nil {
			return nil, err
		}
		flags = slices.Concat(flags, keys.flags("--peer-ca", "--public-metrics"))
	}
	ports, err := proc.FreeAddresses(3 * nodes)
	if err != nil {
		return nil, err
	}
	c := &Cluster{clientPorts: ports[:nodes], httpPorts: ports[nodes : 2*nodes]}
	defer func() {
		if err != nil {
			err = c.Explain(err)
			_ = c.Close()
		}
	}()
	for i := range nodes {
		data := filepath.Join(dir, nodeName(i))
		node, err := proc.Start(data+".log", binary, append([]string{"serve", "--data", data, "--name", nodeName(i),
			"--listen", c.clientPorts[i], "--http-listen", c.httpPorts[i], "--peer-listen", ports[2*nodes+i]}, flags...)...)
		if err != nil {
			return nil, err
		}
		c.Group = append(c.Group, node)
	}
	first := []string{"init"}
	if secured {
		first = append(first, "--secret-out", keys.path(secretFile))
	}
	for _, step := range [][]string{first, {"join", c.clientPorts[1]}, {"join", c.clientPorts[2]}} {
		args := slices.Concat([]string{"cluster"}, step, []string{"--server", c.clientPorts[0], "--wait", "15s"}, keys.flags("--ca"))
		if err := run(ctx, binary, args...); err != nil {
			return nil, err
		}
	}
	if c.operator, c.client, err = keys.credentials(); err != nil {
		return nil, err
	}
	return c, c.connect(0)
}

func nodeName(i int) string { return "n" + strconv.Itoa(i+1) }

func (c *Cluster) connect(node int) error {
	conn, err := rmq.Dial(c.clientPorts[node], c.operator.TLS)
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
		for leader = range nodes {
			if nodeName(leader) == status.Leader {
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
		node = (node + 1) % nodes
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
	for _, name := range names {
		if _, err := c.admin.CreateTopic(ctx, &apipb.TopicRequest{Name: name, Config: config}); err != nil {
			return nil, fmt.Errorf("create topic %s: %w", name, err)
		}
	}
	return rmq.Open(ctx, rmq.Config{Address: c.clientPorts[node], Credentials: c.client, Names: names, ReceiveLimit: limits.Batch, CreateGroup: c.createGroup})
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
	for _, address := range c.httpPorts {
		changes, err := scrape(ctx, address, "ferry_leader_changes_total")
		if err != nil {
			return 0, err
		}
		total += changes
	}
	return total, nil
}

func scrape(ctx context.Context, address, metric string) (int, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }()
	page, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(page)) {
		if value, found := strings.CutPrefix(line, metric+" "); found {
			return strconv.Atoi(strings.TrimSpace(value))
		}
	}
	return 0, fmt.Errorf("%s/metrics has no %s", address, metric)
}

// Close kills the nodes.
func (c *Cluster) Close() error {
	if c.conn != nil {
		_ = c.conn.Close()
	}
	c.Kill()
	return nil
}
