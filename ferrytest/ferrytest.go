// Package ferrytest runs a Ferry broker inside a Go test, with a clock that the test can move.
//
//	broker := ferrytest.Start(t)
//	c := broker.Client()
//	c.Send(ctx, "deadlines", client.Message{Body: []byte("order-42"), Delay: 30 * time.Minute})
//	broker.Advance(30 * time.Minute) // The timer has fired.
//
// The broker is a real node, on free loopback ports and in the test's temporary directory. Each has
// a clock of its own, so tests may run in parallel. Only the test's goroutine may call Client,
// Advance and Restart, since they can end the test. docs/go-client.md is the manual.
package ferrytest

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/server"
)

const (
	// timeout bounds each wait for the broker. It is long, so that a busy machine fails no test.
	timeout = time.Minute
	// segmentBytes keeps the preallocated files small.
	segmentBytes = 1 << 20
	memoryBytes  = 512 << 20
)

// Broker is a cluster of one unsecured node.
type Broker struct {
	t      testing.TB
	config server.Config
	node   *server.Node
	// ahead is how far Advance has moved the clock.
	ahead atomic.Int64
}

// Start returns a broker that serves, and stops it when the test ends. Its warnings go to the test's log.
func Start(t testing.TB) *Broker {
	t.Helper()
	const anyPort = "127.0.0.1:0"
	b := &Broker{t: t}
	b.config = server.Config{
		Dir: t.TempDir(), Name: "ferrytest", Version: "ferrytest", Listen: anyPort, PeerListen: anyPort, HTTPListen: anyPort,
		Logger: hclog.New(&hclog.LoggerOptions{Name: "ferry", Level: hclog.Warn, Output: t.Output()}),
		Fatal:  func(err error) { t.Errorf("ferrytest: the broker has failed: %v", err) },
		Tuning: cluster.Tuning{
			Clock: b.Now, SegmentBytes: segmentBytes, MemoryBytes: memoryBytes,
			// A developer's disk may be above the watermark at which a broker refuses sends.
			DiskUsage: func() (used, available int64) { return 0, 1 << 40 },
		},
	}
	t.Cleanup(b.stop)
	b.start()
	b.config.Listen, b.config.PeerListen, b.config.HTTPListen = b.node.Address(), b.node.PeerAddress(), b.node.HTTPAddress()
	return b
}

// Address is the client port, as HOST:PORT. It serves Ferry's client, the ferry command, and
// RocketMQ's clients of both protocols.
func (b *Broker) Address() string { return b.config.Listen }

// URL is the base of the HTTP API and of the console, such as http://127.0.0.1:40123.
func (b *Broker) URL() string { return "http://" + b.config.HTTPListen }

// Client returns a new client of the broker, and closes it when the test ends.
func (b *Broker) Client() *client.Client {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	c, err := client.Connect(ctx, client.Config{Servers: []string{b.Address()}, Logger: slog.New(slog.NewTextHandler(b.t.Output(), nil))})
	b.check("connect", err)
	b.t.Cleanup(func() {
		if err := c.Close(); err != nil {
			b.t.Errorf("ferrytest: a send failed, and nothing waited for it: %v", err)
		}
	})
	return c
}

// Restart stops the broker, and starts it again with its data, ports and clock.
func (b *Broker) Restart() {
	b.t.Helper()
	b.stop()
	b.start()
}

func (b *Broker) start() {
	b.t.Helper()
	node, err := server.Start(b.config)
	b.check("start", err)
	b.node = node
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	admin, err := node.AwaitAdmin(ctx)
	b.check("start", err)
	_, err = admin.InitCluster(ctx, &apipb.Empty{})
	b.check("form a cluster", err)
	// A read returns once the node leads and has applied its log.
	_, err = admin.GetSettings(ctx, &apipb.Empty{})
	b.check("start", err)
}

func (b *Broker) stop() {
	if b.node != nil {
		if err := b.node.Close(); err != nil {
			b.t.Errorf("ferrytest: cannot stop: %v", err)
		}
		b.node = nil
	}
}

func (b *Broker) check(doing string, err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("ferrytest: cannot %s: %v", doing, err)
	}
}
