package wire

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

const (
	// callTimeout is each call's deadline. It is longer than an election.
	callTimeout = 2 * time.Second
	// avoidFor is how long a client avoids a node after an error. It is short, since a partitioned node is the
	// likeliest to give the wrong answers that the test looks for.
	avoidFor = 3 * time.Second
)

// Client is one client id. Each call goes to a random node, except in a PushConsumer.
type Client struct {
	pool     *Pool
	id       string
	language string
	// sticky keeps the client on one node until a call to that node fails.
	sticky bool

	mu      sync.Mutex
	random  *rand.Rand
	avoided map[string]time.Time
	last    *grpc.ClientConn
}

// Client returns a client with this id.
func (p *Pool) Client(id string) *Client {
	return &Client{pool: p, id: id, language: "GOLANG", random: Random(p.config.Seed, "route "+id), avoided: make(map[string]time.Time)}
}

// Random returns a random source that depends only on a seed and a name.
func Random(seed uint64, name string) *rand.Rand {
	return rand.New(rand.NewPCG(seed, xxhash.Sum64String(name)))
}

// Result is how a call ended.
type Result struct {
	Outcome history.Outcome
	Refusal call.Refusal
}

// OK reports whether the call took effect.
func (r Result) OK() bool { return r.Outcome == history.OK }

// Answered reports whether the outcome is a definite answer from the broker, so that a retry would add nothing.
func (r Result) Answered() bool { return r.OK() || r.Refusal != "" }

func (c *Client) pick(ctx context.Context) (*grpc.ClientConn, error) {
	nodes, err := c.pool.await(ctx)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	preferred := slices.DeleteFunc(slices.Clone(nodes), func(node *grpc.ClientConn) bool {
		return time.Since(c.avoided[node.Target()]) < avoidFor
	})
	if len(preferred) > 0 {
		nodes = preferred
	}
	if !c.sticky || !slices.Contains(nodes, c.last) {
		c.last = nodes[c.random.IntN(len(nodes))]
	}
	return c.last, nil
}

func (c *Client) identify(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "x-mq-client-id", c.id, "x-mq-language", c.language)
}

// rpc is one call on one node. It returns the reply to record.
type rpc func(ctx context.Context, node *grpc.ClientConn) (any, error)

// try makes a call without recording it. Cancelling ctx does not cancel the call, so that the end of a run
// creates no indeterminate operations.
func (c *Client) try(ctx context.Context, run rpc) (any, error) {
	node, err := c.pick(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c.identify(context.WithoutCancel(ctx)), callTimeout)
	defer cancel()
	reply, err := run(ctx, node)
	if !classify(err).Answered() {
		c.mu.Lock()
		c.avoided[node.Target()] = time.Now()
		c.mu.Unlock()
	}
	if status.Code(err) == codes.DeadlineExceeded && ctx.Err() != nil {
		c.pool.discard(node)
	}
	return reply, err
}

// do makes a call and records it.
func (c *Client) do(ctx context.Context, name string, request any, run rpc) Result {
	c.pool.config.Gate.RLock()
	defer c.pool.config.Gate.RUnlock()
	recorder := c.pool.config.Recorder
	op := recorder.Invoke(c.pool.config.Workload, c.id, name, request)
	reply, err := c.try(ctx, run)
	result := classify(err)
	switch {
	case result.Refusal != "":
		reply = result.Refusal
	case err != nil:
		reply = nil
	}
	recorder.Complete(op, result.Outcome, reply, err)
	return result
}
