package broker

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// usersLease is how long a node trusts the leader's word that its copy of the users is current.
// A change to a user is acknowledged only that long after it is applied. So a follower that has
// fallen behind, yet can forward calls, admits nobody who has been removed.
const usersLease = 250 * time.Millisecond

var usersIndexCall = onLeader(forwardpb.LeaderServer.UsersIndex)

// directory implements access.Directory.
type directory struct {
	router *router
	// checks has all waiting calls share one question to the leader.
	checks singleflight.Group
	// checking spares a call that does not wait the cost of joining a check.
	checking atomic.Bool
	// leasedAt is when the latest check that found this node current began.
	leasedAt atomic.Pointer[time.Time]
	// failures moves the next check on to another shard.
	failures atomic.Uint32
}

// witness is the group that can say whether this node's users are current. While the catalog has no
// leader any shard will do, since a removal is acknowledged only once all of them have followed it.
func (d *directory) witness() *dispatcher {
	meta := d.router.meta()
	if d.router.split() && !meta.route.Load().known {
		shards := slices.DeleteFunc(d.router.everyShard(), func(shard *dispatcher) bool { return !shard.route.Load().known })
		if len(shards) > 0 {
			return shards[d.failures.Load()%uint32(len(shards))]
		}
	}
	return meta
}

func (d *directory) User(name string) *statepb.User { return d.router.catalog().User(name) }

func (d *directory) AwaitUsers(ctx context.Context, awaitLeader bool, request access.Request) error {
	arrived := time.Now()
	if leasedAt := d.leasedAt.Load(); leasedAt != nil && arrived.Sub(*leasedAt) < usersLease {
		if arrived.Sub(*leasedAt) > usersLease/2 && !d.checking.Load() {
			d.check() // Renew early, so that under steady use no call waits.
		}
		return nil
	}
	switch {
	case d.witness().route.Load().known:
	case !d.router.inCluster():
		return errNoCluster // The node's folder may have been emptied while clients still call it.
	case !awaitLeader:
		return leader.ErrNotLeader
	}
	bytes := 0
	if request != nil {
		bytes = request.SizeVT()
	}
	ctx, release, err := d.router.reserveMemory(ctx, forwardpb.Memory_MEMORY_NONE, bytes)
	if err != nil {
		return err
	}
	defer release()
	if d.router.split() && deadline.IsImpatient(ctx) {
		var stop func()
		ctx, stop = d.witness().untilOutage(ctx)
		defer stop()
	}
	ctx, cancel := context.WithDeadline(ctx, deadline.Before(ctx, deadline.ReplyMargin))
	defer cancel()
	for last := error(nil); ; {
		var checked singleflight.Result
		select {
		case checked = <-d.check():
		case <-ctx.Done():
			return d.router.meta().timeoutError(nil, last)
		}
		switch last = checked.Err; {
		case last == nil && arrived.Sub(checked.Val.(time.Time)) < usersLease:
			return nil
		case last == nil: // The check began too long before this call.
		case !awaitLeader || !fault.Transient(last) || d.router.ctx.Err() != nil:
			return last
		}
	}
}

// check joins the check in flight, or starts one. The result's value is the time at which it began.
func (d *directory) check() <-chan singleflight.Result {
	return d.checks.DoChan("", func() (any, error) {
		d.checking.Store(true)
		defer d.checking.Store(false)
		began := time.Now()
		err := d.catchUp()
		if err == nil {
			d.leasedAt.Store(&began)
		} else {
			d.failures.Add(1)
		}
		return began, err
	})
}

// catchUp waits until this node has applied the witness's latest change to a user.
func (d *directory) catchUp() error {
	ctx, cancel := context.WithTimeout(d.router.ctx, 2*shortTimeout)
	defer cancel()
	// An index counts in one group's log, and the split may come between the question and the answer.
	var root Replica
	latest, err := rerouted(ctx, d.router, func() (*statepb.Result, error) {
		if root = d.router.root(); root.ShardID() == 0 {
			return usersIndexCall.call(ctx, d.router.shard(0), &apipb.Empty{})
		}
		// A shard that has yet to catch up for the first time knows nothing of the users.
		return usersIndexCall.call(leader.WithRevision(ctx, 1), d.witness(), &apipb.Empty{})
	})
	switch fault.CodeOf(err) {
	case apipb.Code_UNSUPPORTED:
		return nil // A leader from before users has none.
	case apipb.Code_OUTCOME_UNKNOWN:
		return leader.ErrNotLeader // The client's own call has not been tried.
	}
	for err == nil && !hasUsers(root, latest) {
		select {
		case <-time.After(time.Millisecond):
		case <-ctx.Done():
			return fault.New(apipb.Code_UNAVAILABLE, "this node has yet to apply the latest change to the users; try another")
		}
	}
	return err
}

func hasUsers(root Replica, latest *statepb.Result) bool {
	sharding := root.FSM().Sharding()
	if root.ShardID() != 0 {
		return sharding.GetUsersRevision() >= latest.Revision
	}
	// Shard 0's users are final once it has the split, and it then drops them.
	return sharding != nil || root.FSM().UsersIndex() >= latest.Index
}
