package mqadmin

import (
	"fmt"
	"hash/maphash"
	"maps"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// A client sends a search to each broker name at once, without saying which, and joins the results. So only
// the first name's node answers. If the client can reach no other node, all names have that node's
// address, and all copies arrive on one connection.

const (
	// copyWait is how long after a search its other copies may arrive.
	copyWait = time.Second
	// openSearches bounds what a connection remembers. Beyond it, results are repeated.
	openSearches = 1024
)

// searchCopies has a connection's searches whose copies have not all arrived.
type searchCopies struct {
	mu   sync.Mutex
	seed maphash.Seed
	open map[uint64]awaitedCopies
}

type awaitedCopies struct {
	count int
	until time.Time
}

// isFirstCopy reports whether a search that came to the first broker's address should be answered.
func isFirstCopy(call *serve.Call, wanted search, brokers []remoting.Broker) bool {
	others := 0
	for _, broker := range brokers[1:] {
		if broker.Addresses[0] == brokers[0].Addresses[0] {
			others++
		}
	}
	if others == 0 {
		return true
	}
	s := serve.StateOf(call.Conn, func() *searchCopies { return &searchCopies{seed: maphash.MakeSeed(), open: map[uint64]awaitedCopies{}} })
	key := maphash.String(s.seed, fmt.Sprintf("%q %q %q %q %d %d %d",
		wanted.after, wanted.find.Topic, wanted.find.Key, wanted.find.MessageId, wanted.fromMs, wanted.toMs, wanted.most))
	return s.admit(key, others, call.Arrived())
}

func (s *searchCopies) admit(key uint64, others int, now time.Time) (first bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.open, func(_ uint64, awaited awaitedCopies) bool { return awaited.count == 0 || now.After(awaited.until) })
	if awaited, open := s.open[key]; open {
		s.open[key] = awaitedCopies{awaited.count - 1, awaited.until}
		return false
	}
	if len(s.open) < openSearches {
		s.open[key] = awaitedCopies{others, now.Add(copyWait)}
	}
	return true
}
