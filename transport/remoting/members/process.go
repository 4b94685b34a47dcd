package members

import (
	"context"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// Two processes may have one client id, and one process renews its locks through another node
// whenever the leader changes. No request tells these cases apart. So the node asks the consumer when
// it started, and a lock records that with the connection.

const (
	// startWait leaves half of a lock's time for its commit. A later answer serves the next renewal.
	startWait = lockTimeout / 2
	// startRefresh is for how long an answer is used. A process may start a group's consumer again.
	startRefresh = 10 * time.Second
)

// connProcess is what is known of the process behind one connection.
type connProcess struct {
	connection uint64

	mu sync.Mutex
	// starts is by the client's name for a group. It has at most heartbeatConsumers.
	starts map[string]*startQuery
}

type startQuery struct {
	asked    time.Time
	answered chan struct{}
	// ms is the latest answer, or 0.
	ms atomic.Int64
}

// processOf identifies the consumer that asks for a lock or an unlock. The group is as the client names it.
func processOf(call *serve.Call, group, clientID string) *statepb.ConsumerProcess {
	p := serve.StateOf(call.Conn, func() *connProcess {
		return &connProcess{connection: rand.Uint64(), starts: make(map[string]*startQuery)}
	})
	process := &statepb.ConsumerProcess{Connection: p.connection}
	if query := p.query(call.Conn, group, clientID); query != nil {
		if query.ms.Load() == 0 {
			select {
			case <-query.answered:
			case <-time.After(time.Until(query.asked.Add(startWait))):
			case <-call.Done():
			}
		}
		process.StartedMs = query.ms.Load()
	}
	return process
}

// query asks the client, unless it has just been asked. It returns nil if too many of its groups have.
func (p *connProcess) query(conn *serve.Conn, group, clientID string) *startQuery {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := p.starts[group]
	if last != nil && time.Since(last.asked) < startRefresh {
		return last
	}
	if last == nil && len(p.starts) >= heartbeatConsumers {
		maps.DeleteFunc(p.starts, func(_ string, query *startQuery) bool { return time.Since(query.asked) >= startRefresh })
		if len(p.starts) >= heartbeatConsumers {
			return nil
		}
	}
	query := &startQuery{asked: time.Now(), answered: make(chan struct{})}
	if p.starts[group] = query; last != nil {
		query.ms.Store(last.ms.Load())
	}
	go func() {
		defer close(query.answered)
		ctx, cancel := context.WithTimeout(context.Background(), startRefresh)
		defer cancel()
		if ms, err := strconv.ParseInt(askForReport(ctx, conn, group, clientID).Properties.StartedMs, 10, 64); err == nil {
			query.ms.Store(ms)
		}
	}()
	return query
}
