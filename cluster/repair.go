package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/fsm"
	store "github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Repair opens a node that Open refused, or that Config.Reopen reported, for a cause.
// It takes the cheapest way that is safe:
//
//   - replay, if the last checkpoint and Raft's files are sound;
//   - fetch, if a peer has the same bytes as each damaged file of the state had;
//   - rejoin under a new identity, in every other case.
//
// A history that the cluster does not share is set aside, and never deleted.
// Meanwhile the node neither votes nor leads. It gives up nothing until a leader has
// removed its old identity, and waits for one as long as ctx allows. But if Raft's
// files are sound and no leader comes, it opens with the damage that it has.
func Repair(ctx context.Context, config Config, cause error) (*Node, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	r := &repair{Config: config, complaints: newQuietLogger(config.Logger), began: time.Now(), kind: "replay", pick: everyFile}
	if superseded, ok := errors.AsType[*supersededError](cause); ok {
		r.newestEpoch, r.hopeless = superseded.epoch, cause
	} else if HasDiverged(cause) {
		r.hopeless = cause
		r.reportDivergence(cause)
	} else {
		r.Metrics.DamageFound.Inc()
		r.Metrics.Damaged.Set(1)
	}
	if found, ok := errors.AsType[*damageError](cause); ok {
		r.pick = sameNames(found.files)
	}
	r.Transport.Attach(convalescent{r.Dir, newContacts(r.Dir, r.complaints, r.Tuning)}, func() *peerpb.Route { return routeOf(r.Dir, r.Dir.NodeID()) })
	for pause := r.Tuning.ElectionTimeout / 2; ; pause = min(2*pause, r.Tuning.answerTimeout()) {
		if opened, err := r.try(ctx); opened != nil || err != nil {
			return opened, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause):
		}
	}
}

type repair struct {
	Config
	complaints hclog.Logger
	began      time.Time
	// stuckSince is when the node first failed to get help.
	stuckSince time.Time
	// full says that a fetch found no room, which a new identity would not cure.
	full bool
	// kind labels the repair, should the node open now.
	kind string
	pick selection
	// hopeless is why the node cannot go on under its identity.
	hopeless    error
	newestEpoch uint64
}

// try returns neither a node nor an error if it is worth trying again.
func (r *repair) try(ctx context.Context) (*Node, error) {
	alone := len(r.Dir.Peers()) == 0
	var unrepaired []fsm.File
	if r.hopeless == nil {
		var found *damageError
		err := r.withReserve(func() (err error) {
			found, err = r.fetch(ctx)
			return err
		})
		switch {
		case err != nil && !NeedsRepair(err):
			return nil, err
		case err != nil:
			r.hopeless = err
		case found == nil || alone || !r.stuckSince.IsZero() && time.Since(r.stuckSince) > 6*r.Tuning.patience():
			if found != nil {
				unrepaired = found.files
			}
			if opened, again, err := r.reopen(unrepaired); opened != nil || err != nil || again {
				return opened, err
			}
		case time.Since(r.began) < r.Tuning.ElectionTimeout:
			// The peers may only be starting.
			return nil, nil
		case r.full:
			r.stuck()
			return nil, nil
		}
	}
	if alone {
		return nil, fmt.Errorf("%w; there is no other node to repair it from", r.hopeless)
	}
	var next *opening
	err := r.withReserve(func() (err error) {
		next, err = r.succeed(ctx)
		return err
	})
	if next == nil || err != nil {
		r.stuck()
		return nil, err
	}
	return open(r.Config, *next)
}

func (r *repair) reportDivergence(cause error) {
	r.Metrics.Divergences.Inc()
	r.Logger.Error("this node's history has diverged from the cluster's; it serves nothing until it has set that aside and rejoined", "error", cause)
}

// compare looks for a divergence that damage has kept the node from meeting. Its shard
// would otherwise be deleted.
func (r *repair) compare(leaders *peerpb.History) (diverged bool, err error) {
	if _, diverged = r.Dir.Diverged(); diverged || !raftstore.ReadCommitted(raftLayout(r.Dir, r.Tuning)).Contradicts(lineageOf(leaders)) {
		return diverged, nil
	}
	cause := &divergedError{"the leader lacks entries that were committed here, and some files here are damaged"}
	r.reportDivergence(cause)
	return true, r.Dir.MarkDiverged(cause.reason)
}

func (r *repair) stuck() {
	if r.stuckSince.IsZero() {
		r.stuckSince = time.Now()
	}
}

// withReserve lets writes draw on the reserve, as those of an open node do.
func (r *repair) withReserve(write func() error) error {
	if r.Tuning.DiskUsage != nil {
		return write()
	}
	reserve := r.Dir.Reserve()
	if err := reserve.Open(func(error) bool { return false }); err != nil {
		return err
	}
	return errors.Join(write(), reserve.Close())
}

// fetch returns the damaged files of the state that no peer could replace.
func (r *repair) fetch(ctx context.Context) (*damageError, error) {
	err := examine(r.Dir, r.pick)
	found, ok := errors.AsType[*damageError](err)
	if !ok {
		return nil, err
	}
	r.pick, r.kind = sameNames(found.files), "fetch"
	err = fetchFiles(ctx, r.Dir, r.Transport, r.Tuning, found.files)
	if r.full = store.IsFull(err); err != nil {
		r.complaints.Warn("cannot fetch a damaged file", "reason", err)
		return found, nil
	}
	return nil, nil
}

// reopen says to go again if the node failed on files that have not been examined.
func (r *repair) reopen(unrepaired []fsm.File) (opened *Node, again bool, err error) {
	opened, err = open(r.Config, opening{unrepaired: unrepaired})
	switch {
	case err == nil && len(unrepaired) > 0:
		r.Logger.Error("running with damaged files, since no other node could help", "first", unrepaired[0].Name, "files", len(unrepaired))
	case err == nil:
		r.Metrics.Repairs.WithLabelValues(r.kind).Inc()
		r.Logger.Warn("repaired damage", "by", r.kind)
	case fault.CodeOf(err) == apipb.Code_DAMAGED:
		r.hopeless, err = err, nil
	case len(unrepaired) > 0 && len(r.Dir.Peers()) > 0:
		// A peer with these files may yet come back.
		err = nil
	case len(unrepaired) > 0:
		r.hopeless, err = err, nil
	default:
		if found, more := errors.AsType[*damageError](examine(r.Dir, everyFile)); more {
			r.pick = sameNames(found.files)
			return nil, true, nil
		}
		if NeedsRepair(err) {
			r.hopeless, err = err, nil
		}
	}
	return opened, false, err
}

// succeed asks the cluster to replace the node's identity, and then empties it. It
// returns nil if no leader has agreed yet.
func (r *repair) succeed(ctx context.Context) (*opening, error) {
	member, old := r.member(), r.Dir.NodeID()
	_, epoch := r.Dir.Cluster()
	var err error
	if member.Id, err = r.Dir.Successor(); err != nil {
		return nil, err
	}
	// The leader first probes the old identity, and then the other voters.
	answer, err := askPeers(ctx, r.Dir, r.Transport, r.Tuning.patience()+2*r.Tuning.answerTimeout(), &peerpb.RejoinRequest{
		Member: member, Replaces: old, Epoch: epoch, NewestEpoch: r.newestEpoch,
	})
	if removed := fault.CodeOf(err) == apipb.Code_NOT_FOUND; removed && HasDiverged(r.hopeless) {
		return nil, fmt.Errorf("its history has diverged, and %w; keep its folder, which may hold the only copy of acknowledged messages, and start it on an empty one to join it again", err)
	} else if removed {
		return nil, fmt.Errorf("its files are damaged, and %w; to use the node again, start it on an empty folder and join it", err)
	} else if err != nil {
		r.complaints.Warn("waiting for a leader to let this node rejoin; if a majority is lost for good, run `ferry cluster recover` on a sound node", "reason", err)
		return nil, nil
	}
	next := &opening{recovered: answer.Epoch != epoch}
	if !next.recovered {
		if next.diverged, err = r.compare(answer.History); err != nil {
			return nil, fmt.Errorf("note that the history has diverged: %w", err)
		}
	}
	movedTo, err := r.Dir.Succeed(answer.Epoch, peersOf(answer.Members, member.Id))
	if err == nil {
		err = raftstore.Create(raftLayout(r.Dir, r.Tuning))
	}
	if err != nil {
		return nil, fmt.Errorf("set the node's history aside: %w", err)
	}
	r.Metrics.SetAside.Set(float64(r.Dir.CountSetAside()))
	if next.diverged {
		r.Logger.Warn("set this node's history aside; it may hold the only copy of acknowledged messages", "in", movedTo)
	} else if next.recovered {
		r.Logger.Warn("the cluster was recovered from another node; this node's history is set aside, and may hold messages that the cluster lacks", "in", movedTo)
	}
	r.Logger.Warn("rejoining as a learner, under a new identity", "old", old, "new", member.Id)
	return next, nil
}
