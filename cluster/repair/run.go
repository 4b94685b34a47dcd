package repair

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Outcome is what Run has to tell the node that it opens.
type Outcome struct {
	// Unrepaired is the damaged files that the node must live with for now.
	Unrepaired []snapshot.File
	// These say why the node's history has just been set aside.
	Recovered, Diverged bool
}

// Run repairs a node that is not open, and returns once a call of open has succeeded. It takes
// the cheapest way that is safe:
//
//   - replay, if the last checkpoint and Raft's files are intact;
//   - fetch, if a peer has the same bytes as each damaged file of the state had;
//   - rejoin under a new identity, in every other case.
//
// A history that the cluster does not share is set aside, and never deleted.
// Meanwhile the node neither votes nor leads. It gives up nothing until a leader has
// removed its old identity, and waits for a leader as long as ctx allows. But if Raft's
// files are intact and no leader comes, the node opens with the damage that it has.
func Run(ctx context.Context, config Config, cause error, open func(Outcome) error) error {
	r := &run{Config: config, open: open, began: time.Now(), kind: "replay", pick: everyFile}
	if superseded, ok := errors.AsType[*SupersededError](cause); ok {
		r.newestEpoch, r.mustRejoin = superseded.Epoch, cause
	} else if IsDiverged(cause) {
		r.mustRejoin = cause
		r.reportDivergence(cause)
	} else {
		r.Metrics.DamageFound.Inc()
		r.Metrics.Damaged.Set(1)
	}
	if found, ok := errors.AsType[*DamageError](cause); ok {
		r.pick = sameNames(found.files)
	}
	r.Transport.Attach(newRepairMode(config), rpc.Route(r.Dir))
	for pause := r.Timeouts.Election / 2; ; pause = min(2*pause, r.Timeouts.RPC()) {
		if opened, err := r.try(ctx); opened || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

type run struct {
	Config
	open  func(Outcome) error
	began time.Time
	// stuckSince is when the node first failed to get help.
	stuckSince time.Time
	// full says that a fetch found no room, which a new identity would not cure.
	full bool
	// kind labels the repair, should the node open now.
	kind string
	pick selection
	// mustRejoin is why the node cannot go on under its identity.
	mustRejoin  error
	newestEpoch uint64
}

// try returns false and no error if it is worth trying again.
func (r *run) try(ctx context.Context) (opened bool, err error) {
	alone := len(r.Dir.Peers()) == 0
	if r.mustRejoin == nil {
		var found *DamageError
		err := r.WithReserve(func() (err error) {
			found, err = r.fetch(ctx)
			return err
		})
		switch {
		case err != nil && !Needed(err):
			return false, err
		case err != nil:
			r.mustRejoin = err
		case found == nil || alone || !r.stuckSince.IsZero() && time.Since(r.stuckSince) > 6*r.Timeouts.Stall():
			var unrepaired []snapshot.File
			if found != nil {
				unrepaired = found.files
			}
			if opened, again, err := r.reopen(unrepaired); opened || err != nil || again {
				return opened, err
			}
		case time.Since(r.began) < r.Timeouts.Election:
			// The peers may only be starting.
			return false, nil
		case r.full:
			r.noteStuck()
			return false, nil
		}
	}
	if alone {
		return false, fmt.Errorf("%w; there is no other node to repair it from", r.mustRejoin)
	}
	var next *Outcome
	err = r.WithReserve(func() (err error) {
		next, err = r.replaceIdentity(ctx)
		return err
	})
	if next == nil || err != nil {
		r.noteStuck()
		return false, err
	}
	err = r.open(*next)
	return err == nil, err
}

func (r *run) noteStuck() {
	if r.stuckSince.IsZero() {
		r.stuckSince = time.Now()
	}
}

// fetch returns the damaged files of the state that no peer could replace.
func (r *run) fetch(ctx context.Context) (*DamageError, error) {
	err := check(r.Dir, r.pick)
	found, ok := errors.AsType[*DamageError](err)
	if !ok {
		return nil, err
	}
	r.pick, r.kind = sameNames(found.files), "fetch"
	err = fetchFiles(ctx, r.Config, found.files)
	if r.full = disk.IsFull(err); err != nil {
		r.Throttled.Warn("cannot fetch a damaged file", "reason", err)
		return found, nil
	}
	return nil, nil
}

// reopen says to go again if the node failed on files that have not been checked.
func (r *run) reopen(unrepaired []snapshot.File) (opened, again bool, err error) {
	err = r.open(Outcome{Unrepaired: unrepaired})
	opened = err == nil
	switch {
	case opened && len(unrepaired) > 0:
		r.Logger.Error("running with damaged files, since no other node could help", "first", unrepaired[0].Name, "files", len(unrepaired))
	case opened:
		r.Metrics.Repairs.WithLabelValues(r.kind).Inc()
		r.Logger.Warn("repaired damage", "by", r.kind)
	case fault.CodeOf(err) == apipb.Code_DAMAGED:
		r.mustRejoin, err = err, nil
	case len(unrepaired) > 0 && len(r.Dir.Peers()) > 0:
		// A peer with these files may yet come back.
		err = nil
	case len(unrepaired) > 0:
		r.mustRejoin, err = err, nil
	default:
		if found, more := errors.AsType[*DamageError](CheckAll(r.Dir)); more {
			r.pick = sameNames(found.files)
			return false, true, nil
		}
		if Needed(err) {
			r.mustRejoin, err = err, nil
		}
	}
	return opened, false, err
}
