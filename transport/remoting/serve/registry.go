package serve

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
)

// Registry has a node's connections. One stays until its last call has ended. The zero value is empty.
type Registry struct {
	mu    sync.RWMutex
	conns map[*Conn]struct{}
}

var lastID atomic.Uint64

func (r *Registry) add(conn *Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.conns == nil {
		r.conns = make(map[*Conn]struct{})
	}
	r.conns[conn] = struct{}{}
}

func (r *Registry) remove(conn *Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.conns, conn)
}

// Where lists the connections that a function picks, newest first.
func (r *Registry) Where(pick func(*Conn) bool) (picked []*Conn) {
	r.mu.RLock()
	for conn := range r.conns {
		if pick(conn) {
			picked = append(picked, conn)
		}
	}
	r.mu.RUnlock()
	slices.SortFunc(picked, func(a, b *Conn) int { return cmp.Compare(b.ID, a.ID) })
	return picked
}

// All lists every connection.
func (r *Registry) All() []*Conn { return r.Where(func(*Conn) bool { return true }) }

// OfClient lists the connections whose heartbeats gave an id. Any user can claim any id.
func (r *Registry) OfClient(id string) []*Conn {
	return r.Where(func(conn *Conn) bool { return id != "" && conn.Client().ID == id })
}

// OfProducers lists the connections in a producer group.
func (r *Registry) OfProducers(group string) []*Conn {
	return r.Where(func(conn *Conn) bool { return slices.Contains(conn.Client().Producers, group) })
}

// OfConsumers lists the connections in a consumer group.
func (r *Registry) OfConsumers(group string) []*Conn {
	return r.Where(func(conn *Conn) bool { return slices.Contains(conn.Client().Consumers, group) })
}
