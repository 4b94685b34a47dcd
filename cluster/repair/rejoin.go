package repair

import (
	"context"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/cluster/discovery"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// replaceIdentity asks the cluster to replace the node's identity, and then empties the node.
// It returns nil if no leader has agreed yet.
func (r *run) replaceIdentity(ctx context.Context) (_ *Outcome, err error) {
	successor, old := r.Self.CloneVT(), r.Dir.NodeID()
	_, epoch := r.Dir.Cluster()
	if successor.Id, err = r.Dir.Successor(); err != nil {
		return nil, err
	}
	// The leader first probes the old identity, and then the other voters.
	answer, err := AskToRejoin(ctx, r.Config, r.Timeouts.Stall()+2*r.Timeouts.RPC(), &peerpb.RejoinRequest{
		Member: successor, Replaces: old, Epoch: epoch, NewestEpoch: r.newestEpoch,
	})
	if removed := fault.CodeOf(err) == apipb.Code_NOT_FOUND; removed && IsDiverged(r.mustRejoin) {
		return nil, fmt.Errorf("its history has diverged, and %w; keep its folder, which may hold the only copy of acknowledged messages, and start it on an empty one to join it again", err)
	} else if removed {
		return nil, fmt.Errorf("its files are damaged, and %w; to use the node again, start it on an empty folder and join it", err)
	} else if err != nil {
		r.Throttled.Warn("waiting for a leader to let this node rejoin; if a majority is lost for good, run `ferry cluster recover` on a sound node", "reason", err)
		return nil, nil
	}
	next := &Outcome{Recovered: answer.Epoch != epoch}
	if !next.Recovered {
		if next.Diverged, err = r.compareHistory(answer.History); err != nil {
			return nil, fmt.Errorf("note that the history has diverged: %w", err)
		}
	}
	movedTo, err := r.Dir.Succeed(answer.Epoch, discovery.PeersOf(answer.Members, successor.Id))
	if err == nil {
		err = raftstore.Create(r.raftFiles())
	}
	if err != nil {
		return nil, fmt.Errorf("set the node's history aside: %w", err)
	}
	r.Metrics.SetAside.Set(float64(r.Dir.CountSetAside()))
	if next.Diverged {
		r.Logger.Warn("set this node's history aside; it may hold the only copy of acknowledged messages", "in", movedTo)
	} else if next.Recovered {
		r.Logger.Warn("the cluster was recovered from another node; this node's history is set aside, and may hold messages that the cluster lacks", "in", movedTo)
	}
	r.Logger.Warn("rejoining as a learner, under a new identity", "old", old, "new", successor.Id)
	return next, nil
}

// compareHistory looks for a divergence that damage has kept the node from noticing. Its shard
// would otherwise be deleted.
func (r *run) compareHistory(leaders *peerpb.History) (diverged bool, err error) {
	if _, diverged = r.Dir.Diverged(); diverged || !raftstore.ReadCommitted(r.raftFiles()).Contradicts(replica.LineageOf(leaders)) {
		return diverged, nil
	}
	cause := &DivergedError{"the leader lacks entries that were committed here, and some files here are damaged"}
	r.reportDivergence(cause)
	return true, r.Dir.MarkDiverged(cause.Reason)
}

func (r *run) reportDivergence(cause error) {
	r.Metrics.Divergences.Inc()
	r.Logger.Error("this node's history has diverged from the cluster's; it serves nothing until it has set that aside and rejoined", "error", cause)
}

// finishRejoin has a node that started again empty made a learner, and then a voter.
func (m *Monitor) finishRejoin() {
	c, life := m.config, m.node.Life
	_, epoch := c.Dir.Cluster()
	for pause := time.Duration(0); c.Dir.Rejoining() && life.Sleep(pause) && life.Failed() == nil; pause = c.Timeouts.Election {
		answer, err := AskToRejoin(life.Context(), c, c.Timeouts.Stall(), &peerpb.RejoinRequest{Member: c.Self, Epoch: epoch})
		switch {
		case err == nil && answer.Epoch != epoch:
			m.node.Peers.OtherEpoch(answer.Epoch)
		case err == nil:
			if err = c.Dir.Rejoined(); err == nil {
				c.Metrics.Repairs.WithLabelValues("rejoin").Inc()
				c.Logger.Warn("this node is whole again", "votes", m.node.Replica.Servers().Voters().Has(c.Self.Id))
			}
		case fault.CodeOf(err) == apipb.Code_NOT_FOUND:
			c.Logger.Warn("this node was removed while it was rejoining")
			err = c.Dir.Rejoined()
		}
		if err != nil && life.Context().Err() == nil {
			c.Throttled.Info("this node has not rejoined yet", "reason", err)
		}
	}
}

// AskToRejoin calls every peer, and returns the first answer. Failing that, it prefers a
// leader's refusal to the error of a peer that is down.
func AskToRejoin(ctx context.Context, config Config, timeout time.Duration, request *peerpb.RejoinRequest) (*peerpb.RejoinResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	type outcome struct {
		answer *peerpb.RejoinResponse
		err    error
	}
	others := config.Peers()
	outcomes := make(chan outcome, len(others))
	for _, other := range others {
		go func() {
			answer, err := config.Transport.Peer(other.ID, other.Address).Rejoin(ctx, request.CloneVT())
			outcomes <- outcome{answer, err}
		}()
	}
	failure := fault.New(apipb.Code_UNAVAILABLE, "this node knows no other")
	for i := range others {
		switch got := <-outcomes; {
		case got.err == nil:
			return got.answer, nil
		case i == 0 || !fault.Transient(got.err):
			failure = got.err
		}
	}
	return nil, failure
}
