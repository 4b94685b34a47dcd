package repair

import (
	"time"

	"github.com/ferrymq/ferry/cluster/discovery"
	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/metrics"
)

// State is what a Monitor needs of the state machine.
type State interface {
	// Segments lists the commit log as it is now.
	Segments() []snapshot.File
	// CheckKV reads all of the key-value store.
	CheckKV() error
}

// Running is the parts of an open node that a Monitor needs.
type Running struct {
	Life      *lifecycle.State
	Replica   *replica.Replica
	State     State
	Peers     *rpc.Client
	Directory *discovery.Directory
	Suspects  *Suspects
	// ScrubEvery is the pause between two scrubs.
	ScrubEvery time.Duration
	// CanReopen says that somebody will call Run if the node stops. Without that, the node
	// runs on with its damage.
	CanReopen bool
	// Transfer hands leadership to any other voter.
	Transfer func() error
}

// Monitor looks for damage and divergence while a node runs, and stops the node for repair.
type Monitor struct {
	config Config
	node   Running
	// unrepaired is the damage that the node opened with.
	unrepaired []snapshot.File
}

// NewMonitor must come before the replica starts, so that a damaged replica does not lead.
func NewMonitor(config Config, node Running, unrepaired []snapshot.File) *Monitor {
	m := &Monitor{config, node, unrepaired}
	m.setDamaged(len(unrepaired) > 0)
	return m
}

// Start runs the monitor's loops until the node stops.
func (m *Monitor) Start() {
	m.node.Life.Go(m.scrubWhenDue)
	m.node.Life.Go(m.handleDamage)
	m.node.Life.Go(m.settleDisputes)
	m.node.Life.Go(m.finishRejoin)
}

func (m *Monitor) setDamaged(damaged bool) {
	m.node.Replica.SetDamaged(damaged)
	m.config.Metrics.Damaged.Set(metrics.OneIf(damaged))
}
