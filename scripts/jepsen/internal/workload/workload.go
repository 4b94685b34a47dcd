// Package workload generates operations against a cluster through RocketMQ's protocol, records them, and passes
// the history to the checkers. Several workloads may run at once on one cluster. One workload's methods are
// called sequentially.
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
	// Shards is how many the cluster has when the workloads are set up.
	Shards int
	// Gate is locked to pause every client.
	Gate *sync.RWMutex
	// Security is nil if the cluster is not secured.
	Security *wire.Security
}

// Workload is a generator of operations, with its checkers.
type Workload interface {
	Name() string
	// Setup makes its topics and groups, on a healthy cluster.
	Setup(ctx context.Context) error
	// Run generates operations until ctx ends, despite errors.
	Run(ctx context.Context)
	// Drain finishes all that is outstanding, on a healed cluster.
	Drain(ctx context.Context) error
	// Check checks this workload's operations in the run's history.
	Check(ops []history.Op, faults []history.Span) []history.Anomaly
}
