package broker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

var errNotLeader = fault.New(apipb.Code_NOT_LEADER, "this node does not lead")

// tenure is this node's time as the leader of one term.
type tenure struct {
	*Broker
	term uint64
	// beganMs is in cluster time.
	beganMs int64
	// active ends with the tenure.
	active context.Context
	end    context.CancelFunc
	// ready is closed once handles can be signed.
	ready chan struct{}

	lines   lines
	clients *clients
	// announcing counts the batches of eviction notices under way.
	announcing atomic.Int32
	farewells  sync.Mutex
	topHolder  topHolder
}

func (b *Broker) beginTenure(term uint64) *tenure {
	t := &tenure{Broker: b, term: term, beganMs: b.cluster.Now(), ready: make(chan struct{}), clients: newClients()}
	t.active, t.end = context.WithCancel(b.ctx)
	b.running.Go(t.driveTimers)
	b.running.Go(t.doChores)
	b.running.Go(t.enforceRetention)
	b.running.Go(t.releaseLeases)
	b.running.Go(t.checkTransactions)
	return t
}

func (t *tenure) await(ctx context.Context) error {
	select {
	case <-t.ready:
		return nil
	case <-t.active.Done():
	case <-ctx.Done():
	}
	return errNotLeader
}

// decide proposes what this leader decided by itself. If that was not applied, it
// returns nil, after a pause, so that a retry does not spin.
func (t *tenure) decide(command *statepb.Command) *statepb.Result {
	command.Term = t.term
	result, err := t.cluster.Propose(t.active, command)
	if err != nil {
		if !fault.Transient(err) && fault.CodeOf(err) != apipb.Code_OVERLOADED {
			t.logger.Warn("the leader's own command failed", "error", err)
		}
		t.pause(retryPause, nil)
	}
	return result
}

// pause waits for a time or a signal, and reports whether the tenure goes on.
func (t *tenure) pause(duration time.Duration, signal <-chan struct{}) bool {
	select {
	case <-time.After(duration):
	case <-signal:
	case <-t.active.Done():
	}
	return t.active.Err() == nil
}
