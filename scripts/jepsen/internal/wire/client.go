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
	// patience is each call's deadline. It outlasts an election.
	patience = 2 * time.Second
	// shunFor keeps a client from a node that failed it. It is short, since a node
	// that is cut off is the likeliest to answer wrongly.
	shunFor = 3 * time.Second
)

// Client is one client id. Each of its calls goes to a node picked at random, unless
// it is a Pusher's.
type Client struct {
	pool     *Pool
	id       string
	language string
	// loyal keeps it with one node, until that fails it.
	loyal bool

	mu      sync.Mutex
	random  *rand.Rand
	shunned map[string]time.Time
	last    *grpc.ClientConn
}

// Client returns a client with this id.
func (p *Pool) Client(id string) *Client {
	return &Client{pool: p, id: id, language: "GOLANG", random: Random(p.config.Seed, "route "+id), shunned: make(map[string]time.Time)}
}

// Random returns a source that follows from a seed and a name alone.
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

// Answered reports whether the broker judged the call, so that a repeat would tell no more.
func (r Result) Answered() bool { return r.OK() || r.Refusal != "" }

func (c *Client) pick(ctx context.Context) (*grpc.ClientConn, error) {
	nodes, err := c.pool.await(ctx)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	trusted := slices.DeleteFunc(slices.Clone(nodes), func(node *grpc.ClientConn) bool {
		return time.Since(c.shunned[node.Target()]) < shunFor
	})
	if len(trusted) > 0 {
		nodes = trusted
	}
	if !c.loyal || !slices.Contains(nodes, c.last) {
		c.last = nodes[c.random.IntN(len(nodes))]
	}
	return c.last, nil
}

func (c *Client) identify(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "x-mq-client-id", c.id, "x-mq-language", c.language)
}

// exchange is one call on one node. It returns the reply to record.
type exchange func(ctx context.Context, node *grpc.ClientConn) (any, error)

// try makes a call without recording it. The call outlives ctx, by at most
// patience, so that the end of a run leaves no outcome unknown.
func (c *Client) try(ctx context.Context, run exchange) (any, error) {
	node, err := c.pick(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c.identify(context.WithoutCancel(ctx)), patience)
	defer cancel()
	reply, err := run(ctx, node)
	if !judge(err).Answered() {
		c.mu.Lock()
		c.shunned[node.Target()] = time.Now()
		c.mu.Unlock()
	}
	if status.Code(err) == codes.DeadlineExceeded && ctx.Err() != nil {
		c.pool.discard(node)
	}
	return reply, err
}

// do makes a call and records it.
func (c *Client) do(ctx context.Context, name string, request any, run exchange) Result {
	c.pool.config.Gate.RLock()
	defer c.pool.config.Gate.RUnlock()
	recorder := c.pool.config.Recorder
	op := recorder.Invoke(c.pool.config.Workload, c.id, name, request)
	reply, err := c.try(ctx, run)
	result := judge(err)
	switch {
	case result.Refusal != "":
		reply = result.Refusal
	case err != nil:
		reply = nil
	}
	recorder.Complete(op, result.Outcome, reply, err)
	return result
}
