package cluster

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/cluster/clock"
	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/repair"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

const skewPeriod = 250 * time.Millisecond

// health is what a node reports of itself, to its peers and in its metrics.
type health struct {
	*host
	shard  *Shard
	former *former
	wall   func() time.Time
	opened time.Time
	// leaving is set ahead of a planned stop.
	leaving atomic.Bool
}

func (h *health) ready() error {
	if h.dir.Rejoining() {
		return fault.New(apipb.Code_UNAVAILABLE, "node %q gave up its history, and is rejoining as a learner", h.self.Name)
	}
	if err := h.former.errWaiting(); err != nil {
		return err
	}
	return h.shard.replica.Ready()
}

// trouble says what keeps the node from doing its part in a quorum. A cause comes before the
// lag that it leads to. It waits for nothing.
func (h *health) trouble() apipb.Trouble {
	switch state := h.shard.replica.Health(); {
	case h.life.Stopping() || h.leaving.Load():
		return apipb.Trouble_TROUBLE_STOPPING
	case state.Diverged:
		return apipb.Trouble_TROUBLE_DIVERGED
	case state.Damaged:
		return apipb.Trouble_TROUBLE_DAMAGED
	case h.disk.Full(h.shard.watermarkPercent()):
		return apipb.Trouble_TROUBLE_DISK_FULL
	case state.DiskHung:
		return apipb.Trouble_TROUBLE_DISK_HUNG
	case h.ready() != nil:
		return apipb.Trouble_TROUBLE_LAGGING
	}
	return apipb.Trouble_TROUBLE_NONE
}

func (h *health) probe(ctx context.Context, request *peerpb.ProbeRequest) (*peerpb.ProbeResponse, error) {
	if err := h.life.Failed(); err != nil {
		return repair.ProbeStopped(h.dir, h.wall(), request, err)
	}
	if err := h.life.Err(); err != nil {
		return nil, err
	}
	// The file system is asked first, so that the replica's clock reading is not delayed.
	free, err := h.dir.DiskFree()
	if err != nil {
		h.throttled.Error("cannot measure the free disk space", "error", err)
	}
	answer, err := h.shard.replica.Handler().Probe(ctx, request)
	if err != nil {
		return nil, err
	}
	answer.Member, answer.Epoch, answer.UptimeMs = h.self.CloneVT(), h.epoch(), time.Since(h.opened).Milliseconds()
	answer.DiskFree, answer.Trouble = free, h.trouble()
	if request.ForStatus {
		answer.SetAside, answer.Console = uint32(h.dir.CountSetAside()), h.console
	}
	return answer, nil
}

// watchClock reports how far this node's clock is from the voters'.
func (h *health) watchClock() {
	lifecycle.Poll(h.life.Context(), skewPeriod, func() bool {
		skew := h.shard.replica.ClockSkew()
		h.metrics.ClockSkew.Set(skew.Seconds())
		if skew.Abs() > clock.Tolerance {
			h.throttled.Error("this node's clock is wrong, so it goes by the other voters'; check its time service", "skew", skew, "tolerance", clock.Tolerance)
		}
		return false
	})
}

// countSetAside follows the operator, who deletes the histories in set-aside/.
func (h *health) countSetAside() {
	for h.life.Sleep(2*h.timeouts.Election) && h.life.Failed() == nil {
		h.metrics.SetAside.Set(float64(h.dir.CountSetAside()))
	}
}
