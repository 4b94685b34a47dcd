package broker

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/internal/stats"
)

// dispatcher follows one Raft group's leadership, so that calls can find its leader. While this
// node leads, the dispatcher runs the leader.Leader of that term.
type dispatcher struct {
	*link
	id    uint32
	route atomic.Pointer[route]
	// hosted is nil while this node has no open replica of the group.
	hosted atomic.Pointer[hostedReplica]

	// mu orders the changes of route, which has two sources.
	mu sync.Mutex
	// own is what this node's replica knows. While it names no leader, heard is what another node knows.
	own, heard *forwardpb.LeaderHint
	leading    *leader.Leader
	outage     outage

	unanswered unansweredReporter
	skipped    skippedPolls
}

// hostedReplica is an open replica, and what the broker keeps beside it.
type hostedReplica struct {
	Replica
	board *stats.Board
}

// route is where a group's calls go now. It is immutable.
type route struct {
	// leaderID and leaderAddress are of the last known leader, which has gone unless known is set.
	// The id is the replica's, and is its node's only in the root group.
	leaderID, leaderAddress string
	known                   bool
	// firstHand says that this node's own replica names the leader, and self that it names itself.
	firstHand, self bool
	// local is set while this node leads.
	local *leader.Leader
	// replaced ends when another node is known to lead, and not before: until then a
	// forwarded call has no better place to wait.
	replaced context.Context
	replace  context.CancelFunc
	// down ends when the group has had no leader for longer than an election takes.
	down context.Context
	// changed is closed when there is a newer route.
	changed chan struct{}
}

func newDispatcher(link *link, id uint32) *dispatcher {
	d := &dispatcher{link: link, id: id}
	d.unanswered.shard = d
	d.route.Store(&route{replace: func() {}, down: d.outage.follow(false, false), changed: make(chan struct{})})
	return d
}

// update changes a source of the route, and publishes the route that follows.
func (d *dispatcher) update(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	old, hint := d.route.Load(), d.own
	next := *old
	if next.firstHand = hint.GetReplicaId() != ""; next.firstHand {
		d.heard = nil
	} else {
		hint = d.heard
	}
	next.changed, next.known, next.local = make(chan struct{}), hint.GetReplicaId() != "", d.leading
	moved := next.known && (hint.ReplicaId != old.leaderID || hint.PeerAddress != old.leaderAddress)
	if moved {
		next.leaderID, next.leaderAddress = hint.ReplicaId, hint.PeerAddress
		next.replaced, next.replace = context.WithCancel(d.ctx)
	}
	next.down = d.outage.follow(next.known, moved)
	hosted := d.hosted.Load()
	next.self = hosted != nil && next.leaderID == hosted.Identity().Member.Id
	d.route.Store(&next)
	close(old.changed)
	if moved {
		old.replace()
	}
}

// host follows a replica's leadership, and starts and stops this node's leaders. It returns once
// ctx has ended and they have all stopped.
func (d *dispatcher) host(ctx context.Context, replica *hostedReplica, config leader.Config) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { replica.board.Run(ctx) })
	replica.FSM().Watch(func(changes []fsm.Change) {
		if local := d.route.Load().local; local != nil {
			local.Wake(changes)
		}
	})
	for config.Host, config.Shard, config.Board = replica, replica, replica.board; ; {
		leadership := replica.Leadership()
		d.update(func() {
			d.own = &forwardpb.LeaderHint{Shard: d.id, ReplicaId: leadership.LeaderID, PeerAddress: leadership.LeaderAddress}
			if d.leading != nil && (!leadership.Local || leadership.Term != d.leading.Term()) {
				d.leading.Stop()
				d.leading = nil
			}
			if leadership.Local && d.leading == nil {
				config.Term = leadership.Term
				d.leading = leader.New(ctx, config)
				running.Go(d.leading.Run)
			}
		})
		select {
		case <-leadership.Changed:
		case <-ctx.Done():
			return
		}
	}
}

// forget ends this node's own knowledge of the group, once host has returned.
func (d *dispatcher) forget() {
	d.hosted.Store(nil)
	d.update(func() { d.own, d.leading = nil, nil })
}

const noLeader = "no leader took the call in time"

// timeoutError is the error of a call that no leader answered in time. last is the error of its
// last try, and unknown that of a try which may still be applied. Either may be nil.
func (d *dispatcher) timeoutError(unknown, last error) error {
	switch {
	case unknown != nil:
		return unknown
	case d.ctx.Err() != nil:
		return errStopping
	case last == nil:
		last = errors.New("none is elected")
	case strings.Contains(last.Error(), noLeader): // The try made a call of its own, maybe on another node.
		return last
	}
	if d.split() && d.id != shardid.Catalog {
		return fault.New(apipb.Code_UNAVAILABLE, noLeader+" (%v); a majority of its replicas must be up, see `ferry shard list`", last)
	}
	return fault.New(apipb.Code_UNAVAILABLE, noLeader+" (%v); a majority of the nodes must be up, see `ferry cluster status`", last)
}

// blame names the group in an error that is the group's fault, and not the call's.
func (d *dispatcher) blame(err error) error {
	switch fault.CodeOf(err) {
	case apipb.Code_UNAVAILABLE, apipb.Code_OUTCOME_UNKNOWN, apipb.Code_DISK_FULL, apipb.Code_DAMAGED:
		if named, prefix := fault.Encode(err), shardid.Name(d.id)+": "; d.split() && !errors.Is(err, errStopping) && !strings.HasPrefix(named.Message, prefix) {
			named.Message = prefix + named.Message
			return fault.Decode(named)
		}
	}
	return err
}
