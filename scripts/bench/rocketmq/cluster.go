// Package rocketmq runs Apache RocketMQ from its Maven artifacts, as five JVMs:
// a name server with the failover controller inside it, three replicas of one
// broker, and a proxy.
//
// A send is acknowledged once the master has flushed it and one of the two
// replicas has copied it into its page cache. A replica flushes by itself about
// every 10 ms, and no setting makes its answer wait for that.
//
// RocketMQ cannot bind all its ports to loopback, so Start works only in a
// network namespace that has nothing else: call Isolate first. The ports are
// fixed, so a namespace holds one cluster at a time. Linux only.
//
// A Cluster's methods are safe for concurrent use, but KillLeader and StartProxy
// must not overlap themselves or Close.
package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
)

const (
	// waitTimeout bounds each wait. It allows for five JVMs starting on two busy cores.
	waitTimeout  = 5 * time.Minute
	pollInterval = 100 * time.Millisecond

	proxyAttempts = 3
)

// Config says where and how a cluster runs.
type Config struct {
	// Dir takes every store, log and configuration file. Close leaves them.
	Dir string
	// BrokerSettings adds to, or overrides, each broker's properties.
	BrokerSettings map[string]string
	// NoProxy leaves out the proxy, which only gRPC clients need, until StartProxy.
	NoProxy bool
}

// Cluster is a running RocketMQ. Its processes die with the calling process.
type Cluster struct {
	nameServer *server
	brokers    []*server
	proxy      *server

	mu      sync.Mutex
	created []*remoting.Frame // lookups of the created topics and groups, to check the replicas with
}

// Start returns once all three brokers are in sync and any proxy listens.
// Cancelling ctx afterwards does not stop the cluster.
func Start(ctx context.Context, config Config) (*Cluster, error) {
	if err := requireIsolation(); err != nil {
		return nil, err
	}
	if config.Dir == "" {
		return nil, errors.New("rocketmq: Config.Dir is empty; name a folder for the stores and logs")
	}
	dir, err := filepath.Abs(config.Dir)
	if err != nil {
		return nil, fmt.Errorf("rocketmq: resolve %q: %w", config.Dir, err)
	}
	if listening(ctx, nameServerAddress) == nil {
		return nil, fmt.Errorf("rocketmq: %s is taken; close the other cluster first", nameServerAddress)
	}
	jars, err := fetchJars(ctx)
	if err != nil {
		return nil, err
	}

	c := &Cluster{nameServer: newNameServer(dir, jars), proxy: newProxy(dir, jars)}
	for index := range replicas {
		c.brokers = append(c.brokers, newBroker(dir, jars, index, config.BrokerSettings))
	}
	if err = c.start(ctx); err == nil && !config.NoProxy {
		err = c.StartProxy(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) error {
	if err := c.nameServer.start(); err != nil {
		return err
	}
	if err := c.awaitSuccess(ctx, "the controller", controllerAddress, syncStateRequest); err != nil {
		return err
	}
	_, err := c.startBrokers(ctx)
	return err
}

// StartProxy starts the proxy, unless it is running. It tries again if the proxy
// exits, as it does on a busy machine when one of its first requests times out.
func (c *Cluster) StartProxy(ctx context.Context) error {
	if _, running := c.proxy.pid(); running {
		return nil
	}
	// The proxy exits unless it can make its own topic at once.
	if err := c.awaitRoute(ctx, nameServerAddress, clusterName); err != nil {
		return err
	}
	for attempt := 1; ; attempt++ {
		if err := c.proxy.start(); err != nil {
			return err
		}
		err := c.await(ctx, "the proxy", func(ctx context.Context) error {
			return errors.Join(listening(ctx, proxyAddress), listening(ctx, proxyRemotingAddress))
		})
		if err == nil || c.proxy.crash() == nil || attempt == proxyAttempts {
			return err
		}
	}
}

// Endpoint is the proxy's gRPC address. It takes plaintext, and TLS with a
// self-signed certificate.
func (c *Cluster) Endpoint() string { return proxyAddress }

// NameServer is where classic clients ask for routes.
func (c *Cluster) NameServer() string { return nameServerAddress }

// Brokers is the number of replicas, counting one that KillLeader left dead.
func (c *Cluster) Brokers() int { return len(c.brokers) }

// PIDs lists the processes that are running now.
func (c *Cluster) PIDs() []int { return pidsOf(c.servers()) }

// PIDsWithoutProxy lists those that serve classic clients.
func (c *Cluster) PIDsWithoutProxy() []int {
	return pidsOf(append([]*server{c.nameServer}, c.brokers...))
}

func pidsOf(servers []*server) (pids []int) {
	for _, s := range servers {
		if pid, ok := s.pid(); ok {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Close kills every process and waits for it. It may be called again.
func (c *Cluster) Close() error {
	for _, s := range c.servers() {
		s.kill()
	}
	return nil
}

func (c *Cluster) servers() []*server {
	return append([]*server{c.proxy, c.nameServer}, c.brokers...)
}

// await repeats probe until it succeeds. It gives up early if a server crashes.
func (c *Cluster) await(ctx context.Context, what string, probe func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	for {
		err := probe(ctx)
		if err == nil {
			return nil
		}
		for _, s := range c.servers() {
			if err := s.crash(); err != nil {
				return fmt.Errorf("rocketmq: wait for %s: %w", what, err)
			}
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("rocketmq: wait for %s: %w: %w; see the logs under %s",
				what, ctx.Err(), err, filepath.Dir(c.nameServer.home))
		case <-time.After(pollInterval):
		}
	}
}

func (c *Cluster) awaitSuccess(ctx context.Context, what, address string, request *remoting.Frame) error {
	return c.await(ctx, what, func(ctx context.Context) error {
		_, err := call(ctx, address, request)
		return err
	})
}

func listening(ctx context.Context, address string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}
