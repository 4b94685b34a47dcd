package broker

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Some consumers finish starting as soon as they have a route, and name their group only
// after that, often to another node. So each node notes how far the log had come at a
// client's first route query, and the leader asks for that when the client joins a
// broadcast group. The note is with the node, so it outlasts an election.

const (
	// arrivalLife is for how long a first query counts. A client that joins later has
	// been running all along, and is coming back.
	arrivalLife = 5 * time.Minute
	// mostArrivals bounds each generation of the table. A client past it starts at its join.
	mostArrivals = 100_000
)

// It takes no barrier: the leader has applied whatever it acknowledged.
var momentMethod = define("moment", func(t *tenure, _ context.Context, _ []byte, _ *apipb.Empty) (*statepb.Moment, error) {
	return t.fsm.Moment(t.cluster.Now())
})

var arrivalMethod = defineOnNode("arrival", func(_ context.Context, b *Broker, client *apipb.Name) *statepb.Join {
	return &statepb.Join{Since: b.arrivals.since(client.Name)}
})

type arrival struct {
	at     time.Time
	moment *statepb.Moment
}

// arrivals has the clients that have lately asked this node for a route, by the hash of their ids.
type arrivals struct {
	mu sync.Mutex
	// Each arrivalLife, recent becomes older. A client that asks again moves back.
	recent, older map[uint64]arrival
	turnedAt      time.Time
}

// isNew reports whether a client should be added.
func (a *arrivals) isNew(clientID string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.turnedAt) >= arrivalLife {
		a.older, a.recent, a.turnedAt = a.recent, make(map[uint64]arrival), time.Now()
	}
	key := filter.Hash(clientID)
	if first, known := a.older[key]; known && len(a.recent) < mostArrivals {
		a.recent[key] = first
	}
	_, known := a.recent[key]
	return !known && len(a.recent) < mostArrivals
}

func (a *arrivals) add(clientID string, moment *statepb.Moment) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if key := filter.Hash(clientID); a.recent[key].moment == nil {
		a.recent[key] = arrival{time.Now(), moment}
	}
}

// since returns nil unless the client is new here.
func (a *arrivals) since(clientID string) *statepb.Moment {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, generation := range []map[uint64]arrival{a.older, a.recent} {
		if first, known := generation[filter.Hash(clientID)]; known && time.Since(first.at) < arrivalLife {
			return first.moment
		}
	}
	return nil
}

// Arrive notes a client's route query. If that is its first, and it soon joins a
// broadcast group, it gets what is sent from now on.
func (b *Broker) Arrive(ctx context.Context, clientID string) {
	if clientID == "" || b.fsm.ClusterLevel() < 3 || !b.arrivals.isNew(clientID) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, briefPatience)
	defer cancel()
	moment, err := momentMethod.call(ctx, b, &apipb.Empty{})
	if err != nil {
		moment, err = b.fsm.MomentByTime(b.cluster.Now())
	}
	if err == nil {
		b.arrivals.add(clientID, moment)
	}
}

// arrivalOf returns the moment of a client's first route query to any node, or else the present one.
func (t *tenure) arrivalOf(ctx context.Context, clientID string) (*statepb.Moment, error) {
	earliest, err := t.fsm.Moment(t.cluster.Now())
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	t.onEveryNode(func(node *apipb.Member) {
		since := arrivalMethod(ctx, t.Broker, node, &apipb.Name{Name: clientID}).GetSince()
		mu.Lock()
		defer mu.Unlock()
		if since != nil && cmp.Or(cmp.Compare(since.Clock, earliest.Clock), cmp.Compare(since.Position, earliest.Position)) < 0 {
			earliest = since
		}
	})
	if ctx.Err() != nil { // Some node may not have been heard out.
		return nil, errNotLeader
	}
	return earliest, nil
}
