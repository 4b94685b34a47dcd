package replica

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
)

// Leader is a replica's leader state in one term. All that a leader holds lives here, so
// nothing left over from one term can hold up the next. After a step-down its methods fail.
type Leader struct {
	*core
	applier  *applier
	rollback *rollbackGuard

	running   *instance
	term      uint64
	disks     diskAdmission
	proposer  *proposer
	followers followers
	appenders lifecycle.Workers
	serving   atomic.Bool

	// ctx ends on step-down, and with it every call that the leader has out.
	ctx    context.Context
	cancel context.CancelFunc
}

// Context ends when the leader steps down.
func (l *Leader) Context() context.Context { return l.ctx }

// Propose replicates a command and returns what applying it gave.
//
// NOT_LEADER, OVERLOADED and DISK_FULL mean that nothing was done. After OUTCOME_UNKNOWN the
// command may still take effect. A leader that steps down goes on waiting for the true result,
// until its entry is committed or overwritten or ctx ends.
func (l *Leader) Propose(ctx context.Context, p Proposal) (result any, err error) {
	if err := l.disks.admitEarly(p); err != nil {
		return nil, err
	}
	return l.proposer.propose(ctx, p)
}

// AtRest calls do while every stamped entry has been applied, and no other is stamped.
func (l *Leader) AtRest(do func()) error {
	defer l.proposer.pause()()
	if !lifecycle.Poll(l.ctx, time.Millisecond, l.proposer.idle) {
		return l.errNotLeader()
	}
	do()
	return nil
}

// Hears reports whether a follower has answered lately.
func (l *Leader) Hears(id string) bool {
	return l.followers.get(id).heardSince(time.Now().Add(-l.timeouts.RPC()))
}

// CheckDisks starts or ends the refusal of sends. If this replica is the one that is short of
// space, it returns the voter that should lead instead.
func (l *Leader) CheckDisks() (betterLeader string, found bool) {
	survey := l.disks.survey()
	survey.UpdateSendsRefused(requestOverhead)
	return survey.BetterLeader()
}

// FreeBytes is how much more the fullest voter may store.
func (l *Leader) FreeBytes() uint64 { return l.disks.survey().FreeBytes() }

// stepDown runs on Raft's main goroutine, so it must not wait.
func (l *Leader) stepDown() {
	l.cancel()
	l.proposer.close()
}
