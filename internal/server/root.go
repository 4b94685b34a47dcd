package server

import (
	"context"
	"sync/atomic"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// root is an instance's root replica, which changes at the split. It implements serve.Host.
type root struct {
	current atomic.Pointer[cluster.Node]
	changed chan struct{}
}

func newRoot(replica *cluster.Node) *root {
	r := &root{changed: make(chan struct{}, 1)}
	r.current.Store(replica)
	return r
}

// set is called at most once.
func (r *root) set(catalog *cluster.Node) {
	r.current.Store(catalog)
	r.changed <- struct{}{}
}

func (r *root) get() *cluster.Node { return r.current.Load() }
func (r *root) now() int64         { return r.get().Now() }
func (r *root) level() uint32      { return r.get().FSM().ClusterLevel() }

func (r *root) Identity() *apipb.Identity                        { return r.get().Identity() }
func (r *root) Leadership() cluster.Leadership                   { return r.get().Leadership() }
func (r *root) Presences(ctx context.Context) []cluster.Presence { return r.get().Presences(ctx) }
