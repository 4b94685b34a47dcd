package replica

import (
	"context"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster/clock"
	"github.com/ferrymq/ferry/cluster/diskguard"
	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/internal/timeouts"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/proposal"
)

// core is the state that a replica's parts share: its surroundings, its storage and its role.
type core struct {
	self       *apipb.Member
	hasCluster func() bool
	life       *lifecycle.State
	peers      *rpc.Client
	clock      *clock.Clock
	disk       *diskguard.Guard
	metrics    *metrics.Set
	timeouts   timeouts.Set
	sizes      Sizes
	// throttled is for what may go wrong several times a second.
	logger, throttled hclog.Logger

	store    *raftstore.Store
	machine  StateMachine
	inFlight *proposal.Table

	// instance is nil while Raft is not running. Only the runner replaces it.
	instance atomic.Pointer[instance]
	// view is replaced only by roles.
	view atomic.Pointer[view]
	// stalled says that the disk hangs, damaged that the node runs on with damaged files,
	// standby that it can serve no call, and removed that a leader has denied that it is a member.
	stalled, damaged, standby, removed atomic.Bool
	pace                               atomic.Pointer[Pace]
}

// running returns Raft's instance, or why there is none.
func (c *core) running() (*instance, error) {
	if err := c.life.Failed(); err != nil {
		return nil, err
	}
	if running := c.instance.Load(); running != nil {
		return running, nil
	}
	if err := c.life.Err(); err != nil {
		return nil, err
	}
	if !c.hasCluster() {
		return nil, c.unavailable("is not part of a cluster yet; run `ferry cluster init` on it, or `ferry cluster join` on a member")
	}
	return nil, c.unavailable("is loading its state")
}

func (c *core) leadership() Leadership { return c.view.Load().Leadership }

// elected returns nil unless this replica has won the current term. It may not serve yet.
func (c *core) elected() *Leader { return c.view.Load().leader }

// awaitLeadership returns the first view that satisfies wanted, or false.
func (c *core) awaitLeadership(ctx context.Context, wanted func(Leadership) bool) (Leadership, bool) {
	for {
		current := c.leadership()
		if wanted(current) {
			return current, true
		}
		if c.life.Failed() != nil {
			return current, false
		}
		select {
		case <-current.Changed:
		case <-ctx.Done():
			return current, false
		case <-c.life.Context().Done():
			return current, false
		}
	}
}

func (c *core) sender() *peerpb.Sender {
	return &peerpb.Sender{Id: c.self.Id, PeerAddress: c.self.PeerAddress}
}

func (c *core) errNotLeader() error {
	if _, err := c.running(); err != nil {
		return fault.New(apipb.Code_NOT_LEADER, "%v", err)
	}
	return fault.New(apipb.Code_NOT_LEADER, "node %q is not the leader; nothing was done", c.self.Name)
}

// unavailable completes a sentence whose subject is the node.
func (c *core) unavailable(predicate string) error {
	return fault.New(apipb.Code_UNAVAILABLE, "node %q %s", c.self.Name, predicate)
}
