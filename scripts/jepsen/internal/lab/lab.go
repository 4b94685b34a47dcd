//go:build linux

// Package lab is the system under test: real Ferry nodes, each with its own network namespace and volume, and
// the primitives to inject faults and to observe the nodes. It works only inside Isolate, so it touches neither
// the host's network nor its mounts, and the kernel cleans up after it. Everything is safe for concurrent use,
// but only one goroutine at a time may change a node's volume or address.
package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/scripts/internal/launch"
)

// Config describes a cluster.
type Config struct {
	// Ferry is the binary, and Out the folder for the nodes' logs.
	Ferry, Out string
	Nodes      int
	// Shards is how many the cluster has once it has grown.
	Shards int
	// ServeFlags are added to each `ferry serve`.
	ServeFlags []string
	// VolumeBytes sizes each node's volume, which is kept in memory. Zero gives
	// plain folders under Out instead, on which no disk fault works.
	VolumeBytes int64
	// Secured turns on TLS and authentication.
	Secured bool
}

// Lab is one cluster and the network around it.
type Lab struct {
	// Nodes are the permanent members.
	Nodes []*Node
	// Spare is stopped and empty, for a fault to add and remove.
	Spare *Node
	// Client reconnects at once, so that its backoff does not inflate measured outages.
	Client *Client
	// Gate is locked to pause the workloads' clients.
	Gate sync.RWMutex

	// added counts the shards besides shard 0.
	added atomic.Int32
	// changes counts the writes to the catalog, so that each differs from the last.
	changes  atomic.Int64
	tls      tlsConfigs
	probe    launch.Probe
	config   Config
	sandbox  *Sandbox
	stop     context.CancelFunc
	watchers sync.WaitGroup
}

// New builds the network and the volumes. No node runs until Form.
func New(sandbox *Sandbox, config Config) (l *Lab, err error) {
	ctx, stop := context.WithCancel(context.Background())
	l = &Lab{config: config, sandbox: sandbox, stop: stop}
	if config.Secured {
		if l.tls, err = makeCerts(ctx, config); err != nil {
			stop()
			return nil, err
		}
	}
	l.Client, l.probe = l.newClient(true), launch.NewProbe(l.tls.client, httpTimeout)
	if err := makeHub(); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	for index := 1; index <= config.Nodes+1; index++ {
		node, err := l.newNode(index)
		if err != nil {
			return nil, errors.Join(err, l.Close())
		}
		if index <= config.Nodes {
			l.Nodes = append(l.Nodes, node)
		} else {
			l.Spare = node
		}
		l.watchers.Go(func() { node.watch(ctx) })
	}
	return l, nil
}

// All returns the members and the spare.
func (l *Lab) All() []*Node {
	if l.Spare == nil {
		return l.Nodes
	}
	return append(slices.Clone(l.Nodes), l.Spare)
}

// Minority is the most nodes that are fewer than half of the members.
func (l *Lab) Minority() int { return (len(l.Nodes) - 1) / 2 }

// Addresses returns the members' client addresses.
func (l *Lab) Addresses() []string { return Addresses(l.Nodes) }

// Addresses returns the nodes' client addresses.
func Addresses(nodes []*Node) []string {
	addresses := make([]string, len(nodes))
	for i, node := range nodes {
		addresses[i] = node.Address()
	}
	return addresses
}

// Without returns nodes, less those in out.
func Without(nodes []*Node, out ...*Node) []*Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(node *Node) bool { return slices.Contains(out, node) })
}

// Heal undoes what an aborted fault may have left: stopped and paused nodes, clock skew and dropped packets. No
// fault may be running.
func (l *Lab) Heal() (err error) {
	Resume(l.Nodes)
	for _, node := range l.Nodes {
		_, flushed := runTool("", node.inNamespace("nft", "flush", "ruleset")...)
		err = errors.Join(err, flushed, node.SetClock(0), node.release())
	}
	return err
}

// KeepData stops the nodes, and copies their folders to Out for a post-mortem.
func (l *Lab) KeepData() error {
	var failures []error
	for _, node := range l.Nodes {
		failures = append(failures, node.Kill())
	}
	for _, node := range l.Nodes {
		kept := filepath.Join(l.config.Out, node.Name+"-data")
		if node.volume == nil {
			failures = append(failures, os.Rename(node.Data, kept))
		} else {
			_, err := runTool("", "cp", "-a", "--sparse=always", node.Data, kept)
			failures = append(failures, err)
		}
		failures = append(failures, os.RemoveAll(filepath.Join(kept, "reserve")))
	}
	return errors.Join(failures...)
}

// Close ends the nodes and frees their volumes.
func (l *Lab) Close() error {
	l.stop()
	l.Client.Close()
	var failures []error
	for _, node := range l.All() {
		failures = append(failures, node.close())
	}
	l.watchers.Wait()
	return errors.Join(failures...)
}

// ErrCluster marks an error that the cluster caused, as opposed to the test harness.
var ErrCluster = errors.New("the cluster failed")

// Await retries attempt until it succeeds. After limit it returns ErrCluster, with the last error that was not
// caused by the deadline itself.
func Await(ctx context.Context, limit time.Duration, what string, attempt func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var last error
	for {
		err := attempt(bounded)
		if err == nil {
			return nil
		}
		if last == nil || bounded.Err() == nil {
			last = err
		}
		if Sleep(bounded, 100*time.Millisecond); ctx.Err() != nil {
			return ctx.Err()
		} else if bounded.Err() != nil {
			return fmt.Errorf("%w: waited %s for %s: %w", ErrCluster, limit, what, last)
		}
	}
}

// Within polls a condition, and reports whether it held before limit.
func Within(ctx context.Context, limit time.Duration, condition func() bool) bool {
	for deadline := time.Now().Add(limit); !condition(); Sleep(ctx, 20*time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// Sleep returns early if ctx ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
