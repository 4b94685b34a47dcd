package broker

import (
	"context"
	"sync/atomic"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// link is this node's place in its cluster, which the router and all dispatchers share.
type link struct {
	// ctx ends when the broker is closed.
	ctx       context.Context
	forwarder Forwarder
	memory    *memory.Budget
	nodes     *nodeClient
	current   atomic.Pointer[Replica]
}

// root is this node's replica of the group that has the members: shard 0, and after the split the catalog.
func (l *link) root() Replica { return *l.current.Load() }

// catalog is this node's copy of the members, users, settings, topics and groups. It may lag.
func (l *link) catalog() *fsm.FSM { return l.root().FSM() }

// split reports whether this node routes by a catalog. It never becomes false again.
func (l *link) split() bool { return l.root().ShardID() == shardid.Catalog }

func (l *link) inCluster() bool { return l.root().Identity().ClusterId != "" }

// reserveMemory enters a call in the node's memory budget, unless its transport has done so.
func (l *link) reserveMemory(ctx context.Context, class forwardpb.Memory, requestBytes int) (_ context.Context, release func(), err error) {
	call, release := memory.CallOf(ctx), func() {}
	if call == nil {
		call, err = l.memory.Begin(ctx, nil, requestBytes)
		ctx, release = call, call.End
	}
	switch class {
	case forwardpb.Memory_MEMORY_LONG_POLL:
		if call.ExpectBulk(); err == nil {
			err = call.Linger()
		}
	case forwardpb.Memory_MEMORY_PAGE, forwardpb.Memory_MEMORY_MESSAGES:
		call.ExpectBulk()
	}
	if err != nil {
		release()
	}
	return ctx, release, err
}
