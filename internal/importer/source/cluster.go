// Package source reads a RocketMQ cluster over the remoting protocol, and knows how that stores
// timers, retries and transactions. It changes nothing there: it sends no heartbeat, commits no
// offset, and pulls as a group that every broker has. Any goroutine may use its types.
package source

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/remoting"
)

const (
	// tries is how often a request is sent to a server that is busy or has closed the connection.
	tries      = 4
	firstPause = 50 * time.Millisecond
)

// Config says how to reach a cluster.
type Config struct {
	// NameServers are HOST:PORT.
	NameServers []string
	Options     remoting.Options
	// Timeout bounds each request.
	Timeout time.Duration
}

// Cluster is the connections to a cluster's servers.
type Cluster struct {
	config Config

	mu    sync.Mutex
	conns map[string]*remoting.Conn
}

// New returns a Cluster, which connects on its first call.
func New(config Config) *Cluster {
	return &Cluster{config: config, conns: make(map[string]*remoting.Conn)}
}

// Close drops the connections.
func (c *Cluster) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns {
		_ = conn.Close() // It was only read.
	}
	clear(c.conns)
}

// brokers lists each broker's master, in order of name. It asks every name server, since one
// that has just started knows only some brokers.
func (c *Cluster) brokers(ctx context.Context) (brokers []*Broker, _ error) {
	var failures []error
	masters := make(map[string]remoting.Broker)
	for _, address := range c.config.NameServers {
		var info remoting.ClusterInfo
		reply, err := c.call(ctx, address, remoting.NewFrame(remoting.GetClusterInfo, nil))
		if err == nil {
			err = remoting.Unmarshal(reply.Body, &info)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("the name server %s: %w", address, err))
		}
		for name, broker := range info.Brokers {
			if masters[name].Addresses[0] == "" {
				masters[name] = broker
			}
		}
	}
	switch {
	case len(failures) == len(c.config.NameServers):
		return nil, errors.Join(failures...)
	case len(masters) == 0:
		return nil, errors.New("the name servers know no broker; start RocketMQ's brokers, or check --namesrv")
	}
	for _, name := range slices.Sorted(maps.Keys(masters)) {
		address := masters[name].Addresses[0]
		if address == "" {
			return nil, fmt.Errorf("broker %s has no master, and a replica may be behind; start the master", fault.Quote(name))
		}
		brokers = append(brokers, &Broker{Name: name, ClusterName: masters[name].Cluster, address: address, cluster: c})
	}
	return brokers, nil
}

// call returns a *remoting.ReplyError, beside the reply, for any code but Success.
func (c *Cluster) call(ctx context.Context, address string, request *remoting.Frame) (reply *remoting.Frame, err error) {
	for try := range tries {
		if try > 0 {
			select {
			case <-time.After(firstPause << try):
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		if reply, err = c.callOnce(ctx, address, request); err == nil && reply.Code != remoting.Success {
			err = &remoting.ReplyError{Request: request.Code, Code: reply.Code, Remark: reply.Remark}
		}
		if code := remoting.CodeOf(err); code != remoting.SystemBusy && code != remoting.FlowControl && !errors.Is(err, remoting.ErrClosed) {
			break
		}
	}
	return reply, err
}

func (c *Cluster) callOnce(ctx context.Context, address string, request *remoting.Frame) (*remoting.Frame, error) {
	bounded, cancel := context.WithTimeout(ctx, c.config.Timeout)
	defer cancel()
	conn, err := c.connect(bounded, address)
	if err != nil {
		return nil, err
	}
	reply, err := conn.Call(bounded, request)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		_ = conn.Close() // The next call starts afresh.
		return nil, fmt.Errorf("request %d got no answer in %s; allow more with --timeout", request.Code, c.config.Timeout)
	}
	return reply, err
}

func (c *Cluster) connect(ctx context.Context, address string) (*remoting.Conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if conn := c.conns[address]; conn != nil && conn.Err() == nil {
		return conn, nil
	}
	conn, err := remoting.Dial(ctx, address, c.config.Options)
	if err == nil {
		c.conns[address] = conn
	}
	return conn, err
}
