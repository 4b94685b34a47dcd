// Package wire is the workloads' client. It speaks RocketMQ's protocol to the cluster's current nodes, and
// records each operation in the history, as failed only if it definitely took no effect. Pools and clients are
// safe for concurrent use.
package wire

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

const (
	connectTimeout = 500 * time.Millisecond
	maxReplyBytes  = 16 << 20
)

var errNoNode = errors.New("no node takes a connection")

// Config is what a Pool needs.
type Config struct {
	// Workload names the calls in the history.
	Workload  string
	Addresses func() []string
	Recorder  *history.Recorder
	Seed      uint64
	// Gate is held for reading by each recorded call.
	Gate *sync.RWMutex
	// Security is nil for plaintext.
	Security *Security
}

// As returns the config of clients that sign as user.
func (c Config) As(user User) Config {
	security := *c.Security
	security.App, c.Security = user, &security
	return c
}

// Pool holds a connection to each node, for one workload's clients.
type Pool struct {
	config Config

	mu    sync.Mutex
	nodes map[string]*grpc.ClientConn
}

// NewPool connects to nothing until a call needs it.
func NewPool(config Config) *Pool {
	return &Pool{config: config, nodes: make(map[string]*grpc.ClientConn)}
}

// As returns a new pool, with its own connections, whose clients sign as user.
func (p *Pool) As(user User) *Pool { return NewPool(p.config.As(user)) }

// Close ends the connections. A later call makes new ones.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for address := range p.nodes {
		p.closeLocked(address)
	}
}

func (p *Pool) closeLocked(address string) {
	_ = p.nodes[address].Close()
	delete(p.nodes, address)
}

// discard closes a connection that has timed out. After a partition, TCP's retransmission backoff could keep it
// stalled for longer than the partition lasted.
func (p *Pool) discard(node *grpc.ClientConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for address, known := range p.nodes {
		if known == node {
			p.closeLocked(address)
		}
	}
}

// await returns the ready connections, and waits briefly if there is none. Calls use only ready ones, so that a
// dead node causes few indeterminate operations.
func (p *Pool) await(ctx context.Context) ([]*grpc.ClientConn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	for {
		if ready, err := p.ready(); err != nil || len(ready) > 0 {
			return ready, err
		}
		select {
		case <-ctx.Done():
			return nil, errNoNode
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (p *Pool) ready() (ready []*grpc.ClientConn, err error) {
	addresses := p.config.Addresses()
	p.mu.Lock()
	defer p.mu.Unlock()
	for address := range p.nodes {
		if !slices.Contains(addresses, address) {
			p.closeLocked(address)
		}
	}
	for _, address := range addresses {
		node := p.nodes[address]
		if node == nil {
			if node, err = p.dial(address); err != nil {
				return nil, err
			}
			p.nodes[address] = node
		}
		if node.GetState() == connectivity.Ready {
			ready = append(ready, node)
		} else {
			node.Connect()
		}
	}
	return ready, nil
}

func (p *Pool) dial(address string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address, append(p.config.Security.dialOptions(),
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 300 * time.Millisecond},
			MinConnectTimeout: 2 * time.Second,
		}))...)
}
