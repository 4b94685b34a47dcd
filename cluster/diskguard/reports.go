package diskguard

import (
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// reports holds what peers last said of their disks.
type reports struct {
	mu   sync.Mutex
	byID map[string]report
}

type report struct {
	*peerpb.Disk
	at time.Time
}

func (r *reports) get(id string) report {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byID[id]
}

// NotePeer takes another node's Report.
func (g *Guard) NotePeer(id string, reported *peerpb.Disk) {
	r := &g.peers
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byID == nil {
		r.byID = map[string]report{}
	}
	r.byID[id] = report{reported, time.Now()}
}

// Peer returns another node's last report, or nil.
func (g *Guard) Peer(id string) *peerpb.Disk { return g.peers.get(id).Disk }
