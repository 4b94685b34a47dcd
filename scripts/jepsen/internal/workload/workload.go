// Package workload drives a cluster through RocketMQ's protocol, records each call,
// and checks the record against Ferry's promises. Several workloads may run at once
// on one cluster; the methods of one are called one after another.
package workload

import (
	"context"
	"sync"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
)

// Env is what a workload may use.
type Env struct {
	// Addresses returns the nodes' client addresses. They change during a run, and
	// any of them may be down.
	Addresses func() []string
	// CLI runs the ferry command against the cluster, and returns its standard output.
	CLI      func(ctx context.Context, args ...string) ([]byte, error)
	Recorder *history.Recorder
	Seed     uint64
	// Gate is locked to hold every client still.
	Gate *sync.RWMutex
	// Security is nil if the cluster is not secured.
	Security *wire.Security
}

// Workload is one way of using the broker, with the checks that go with it.
type Workload interface {
	Name() string
	// Setup makes its topics and groups, on a healthy cluster.
	Setup(ctx context.Context) error
	// Run works until ctx ends, whatever fails.
	Run(ctx context.Context)
	// Drain finishes all that is outstanding, on a healed cluster.
	Drain(ctx context.Context) error
	// Check judges the run's calls, of which it takes its own.
	Check(ops []history.Op, faults []history.Span) []history.Anomaly
}
