package broker

import (
	"context"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Some consumers finish starting as soon as they have a route, and name their group only
// after that, often to another node. So each node notes how far the log had come at a
// client's first route query, and the leader asks for that when the client joins a
// broadcast group. The note is kept on the node, so it outlasts an election.

const (
	// arrivalTTL is how long a first query counts. A client that joins later has been
	// running all along, and is reconnecting.
	arrivalTTL = 5 * time.Minute
	// maxArrivals bounds each generation of the table. A client beyond it starts at its join.
	maxArrivals = 100_000
)

var momentCall = onLeader(forwardpb.LeaderServer.Moment)

// Arrive notes a client's route query. If the query is the client's first, and the client soon
// joins a broadcast group, it gets what is sent from now on.
func (b *Broker) Arrive(ctx context.Context, clientID string) {
	if clientID == "" || b.router.catalog().ClusterLevel() < 3 || !b.arrivals.isNew(clientID) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	found, _ := rerouted(ctx, b.router, func() (moments, error) { return momentsNow(ctx, b.router) })
	if len(found) > 0 {
		b.arrivals.add(clientID, found)
	}
}

// moments is by shard. Each has its own log and lease clock, so a moment means nothing in another.
type moments map[uint32]*statepb.Moment

// momentsNow leaves out a shard whose leader does not answer, unless this node has a replica of it.
func momentsNow(ctx context.Context, r *router) (moments, error) {
	shards, found := r.everyShard(), make(moments)
	answers, errs := onResponsive(ctx, shards, shortTimeout, func(ctx context.Context, _ int, shard *dispatcher) (*statepb.Moment, error) {
		return momentCall.call(ctx, shard, &apipb.Empty{})
	})
	for i, shard := range shards {
		moment, err := answers[i], errs[i]
		if hosted := shard.hosted.Load(); err != nil && hosted != nil {
			moment, err = hosted.FSM().Plan().MomentByTime(hosted.Now())
		}
		if err == nil {
			found[shard.id] = moment
		}
	}
	return found, errs[0]
}

type arrival struct {
	at      time.Time
	moments moments
}

// arrivals has the clients that recently asked this node for a route, by the hash of their ids.
type arrivals struct {
	mu sync.Mutex
	// After each arrivalTTL, recent becomes older. A client that asks again moves back to recent.
	recent, older map[uint64]arrival
	rotatedAt     time.Time
}

// isNew reports whether a client should be added.
func (a *arrivals) isNew(clientID string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.rotatedAt) >= arrivalTTL {
		a.older, a.recent, a.rotatedAt = a.recent, make(map[uint64]arrival), time.Now()
	}
	key := filter.Hash(clientID)
	if first, known := a.older[key]; known && len(a.recent) < maxArrivals {
		a.recent[key] = first
	}
	_, known := a.recent[key]
	return !known && len(a.recent) < maxArrivals
}

func (a *arrivals) add(clientID string, found moments) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if key := filter.Hash(clientID); a.recent[key].moments == nil {
		a.recent[key] = arrival{time.Now(), found}
	}
}

// since returns nil unless the client's first query was within arrivalTTL.
func (a *arrivals) since(clientID string) moments {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, generation := range []map[uint64]arrival{a.older, a.recent} {
		if first, known := generation[filter.Hash(clientID)]; known && time.Since(first.at) < arrivalTTL {
			return first.moments
		}
	}
	return nil
}
