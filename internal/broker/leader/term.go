package leader

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/handle"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// retryPause keeps a loop whose command failed from spinning.
const retryPause = 20 * time.Millisecond

// term is what the parts of a Leader share: the shard, and the lifetime of one Raft term.
// It is immutable.
type term struct {
	number uint64
	// startedMs is in cluster time.
	startedMs int64
	// active ends with the term.
	active context.Context
	// clockSteps interrupts every sleep.
	clockSteps *clockSteps

	shard   Shard
	fsm     *fsm.FSM
	catalog func() *fsm.FSM
	nodes   Nodes
	logger  hclog.Logger
}

// proposeOwn proposes a command that the leader decided by itself, which has no effect in
// another term. If the command was not applied, proposeOwn pauses and returns nil.
func (t *term) proposeOwn(command *statepb.Command) *statepb.Result {
	command.Term = t.number
	result, err := t.shard.Propose(t.active, command)
	if err != nil {
		if !fault.Transient(err) && fault.CodeOf(err) != apipb.Code_OVERLOADED {
			t.logger.Warn("the leader's own command failed", "error", err)
		}
		t.sleep(retryPause, nil)
	}
	return result
}

// proposeUntilFinished repeats a command that does a bounded part of its work each time.
func (t *term) proposeUntilFinished(ctx context.Context, command *statepb.Command) (*statepb.Result, error) {
	for {
		if result, err := t.shard.Propose(ctx, command); err != nil || !result.Unfinished {
			return result, err
		}
	}
}

// barrier commits an empty command.
func (t *term) barrier(ctx context.Context) error {
	_, err := t.shard.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Barrier{Barrier: &statepb.Barrier{}}})
	return err
}

// sleep waits for a duration or a signal, and reports whether the term goes on.
func (t *term) sleep(duration time.Duration, signal <-chan struct{}) bool {
	select {
	case <-time.After(duration):
	case <-signal:
	case <-t.clockSteps.next():
	case <-t.active.Done():
	}
	return t.active.Err() == nil
}

// shardID is 0 until the split.
func (t *term) shardID() uint32 { return t.fsm.Sharding().GetShard() }

// signer signs and checks handles. A timer's handle has no group, and a transaction's
// has no topic either.
func (t *term) signer(topic, group string) handle.Signer {
	return handle.NewSigner(t.fsm.HandleKey(), t.shardID(), topic, group)
}

// onEveryNode calls each member concurrently, and waits for them all.
func (t *term) onEveryNode(call func(node *apipb.Member)) {
	var calls sync.WaitGroup
	for _, node := range t.catalog().Members() {
		calls.Go(func() { call(node) })
	}
	calls.Wait()
}
