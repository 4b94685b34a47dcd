package broker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// usersLease is how long a node trusts the leader's word that its users are current.
// A change is acknowledged only that long after it is made. So a follower that has
// fallen behind, yet can forward calls, admits nobody who has been removed.
const usersLease = 250 * time.Millisecond

var _ access.Directory = (*Broker)(nil)

// It takes no barrier, or an idle cluster would write. A leader has applied whatever was
// acknowledged, except in the second that it can take to learn that it was replaced.
var usersIndexMethod = define("users-index", func(t *tenure, _ context.Context, _ []byte, _ *apipb.Empty) (*statepb.Result, error) {
	return &statepb.Result{Index: t.fsm.UsersIndex()}, nil
})

// usersCheck is one question to the leader, which all the calls that wait share.
type usersCheck struct {
	began time.Time
	done  chan struct{}
	err   error
}

type usersChecks struct {
	// passed is the latest to have found this node current.
	passed atomic.Pointer[usersCheck]

	mu      sync.Mutex
	running *usersCheck
}

// User returns this node's copy of a user, or nil.
func (b *Broker) User(name string) *statepb.User { return b.fsm.User(name) }

// AwaitUsers implements access.Directory.
func (b *Broker) AwaitUsers(ctx context.Context, patient bool, request access.Request) error {
	arrived := time.Now()
	if passed := b.usersChecks.passed.Load(); passed != nil && arrived.Sub(passed.began) < usersLease {
		if arrived.Sub(passed.began) > usersLease/2 {
			b.checkUsers() // Under steady use, no call then has to wait.
		}
		return nil
	}
	switch {
	case b.route.Load().known:
	case b.cluster.Identity().ClusterId == "":
		return errNoCluster // Its folder may have been emptied, while clients still call it.
	case !patient:
		return errNotLeader
	}
	bytes := 0
	if request != nil {
		bytes = request.SizeVT()
	}
	ctx, release, err := b.hold(ctx, "call", bytes)
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := context.WithDeadline(ctx, lastMoment(ctx, answerMargin))
	defer cancel()
	for last := error(nil); ; {
		check := b.checkUsers()
		select {
		case <-check.done:
		case <-ctx.Done():
			return b.givingUp(nil, last)
		}
		switch last = check.err; {
		case last == nil && arrived.Sub(check.began) < usersLease:
			return nil
		case last == nil:
		case !patient || !fault.Transient(last) || b.ctx.Err() != nil:
			return last
		}
	}
}

// checkUsers returns the check under way, and starts one if there is none.
func (b *Broker) checkUsers() *usersCheck {
	checks := &b.usersChecks
	checks.mu.Lock()
	defer checks.mu.Unlock()
	if checks.running != nil {
		return checks.running
	}
	check := &usersCheck{began: time.Now(), done: make(chan struct{})}
	checks.running = check
	go func() { // It ends with the broker's context.
		defer close(check.done)
		if check.err = b.catchUpOnUsers(); check.err == nil {
			checks.passed.Store(check)
		}
		checks.mu.Lock()
		defer checks.mu.Unlock()
		checks.running = nil
	}()
	return check
}

func (b *Broker) catchUpOnUsers() error {
	ctx, cancel := context.WithTimeout(b.ctx, 2*briefPatience)
	defer cancel()
	leaders, err := usersIndexMethod.call(ctx, b, &apipb.Empty{})
	switch fault.CodeOf(err) {
	case apipb.Code_UNSUPPORTED:
		return nil // A leader from before users has none.
	case apipb.Code_OUTCOME_UNKNOWN:
		return errNotLeader // The call that waits has not been tried.
	}
	for err == nil && b.fsm.UsersIndex() < leaders.Index {
		select {
		case <-time.After(time.Millisecond):
		case <-ctx.Done():
			return fault.New(apipb.Code_UNAVAILABLE, "this node has yet to apply the latest change to the users; try another")
		}
	}
	return err
}
