package broker

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

const (
	// hintWait is how long a node holds a question about a leader. It is within nodeTimeout.
	hintWait = 700 * time.Millisecond
	// hintPause spaces the questions to nodes that do not answer, or know no leader, during an
	// election. outagePause does after that.
	hintPause, outagePause = 50 * time.Millisecond, 250 * time.Millisecond
)

var awaitLeaderStub = newStub(nodeMethods, forwardpb.NodeServer.AwaitLeader)

// askForLeader keeps the route current while this node has no replica that names the shard's leader.
// It long-polls a follower, since a frozen leader would not say that it has been replaced.
func (d *dispatcher) askForLeader() {
	for turn, unanswered := 0, 0; d.ctx.Err() == nil; {
		now, question := d.route.Load(), &forwardpb.LeaderHint{Shard: d.id}
		if now.firstHand {
			select {
			case <-now.changed:
			case <-d.ctx.Done():
			}
			continue
		} else if now.known {
			question.ReplicaId, question.PeerAddress = now.leaderID, now.leaderAddress
		}
		var hint *forwardpb.LeaderHint
		if nodes := d.informants(); len(nodes) > 0 {
			node := nodes[turn%len(nodes)]
			if hint = callNode(d.ctx, d.nodes, awaitLeaderStub, node, question); hint != nil && !proto.Equal(hint, question) {
				d.update(func() { d.heard = hint })
			}
			if unanswered++; hint != nil {
				unanswered = 0
			} else if now.known && unanswered > len(nodes) { // The leader is one of them.
				d.update(func() { d.heard = nil })
			}
			if hint.GetPeerAddress() == node.PeerAddress {
				turn++
			}
		}
		if hint.GetReplicaId() == "" {
			if turn++; d.outlasts(answerTimeout) {
				pause(d.ctx, outagePause)
			} else {
				pause(d.ctx, hintPause)
			}
		}
	}
}

// informants lists the other nodes that have a replica of the shard.
func (d *dispatcher) informants() (nodes []*apipb.Member) {
	for _, placement := range d.catalog().Sharding().GetPlacements() {
		for _, node := range d.catalog().Members() {
			if placement.Shard == d.id && node.Id != d.nodes.selfID() && slices.Contains(placement.Replicas, node.Name) {
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}

// leaderHints is the Node service's part of askForLeader.
type leaderHints struct{ router *router }

// AwaitLeader never waits with no leader to name, so that the caller moves on to another node.
func (h leaderHints) AwaitLeader(ctx context.Context, known *forwardpb.LeaderHint) (*forwardpb.LeaderHint, error) {
	ctx, cancel := context.WithTimeout(ctx, hintWait)
	defer cancel()
	for {
		hint := &forwardpb.LeaderHint{Shard: known.Shard}
		d := h.router.existing(known.Shard)
		if d == nil {
			return hint, nil
		}
		now := d.route.Load()
		if !now.firstHand {
			return hint, nil
		}
		if hint.ReplicaId, hint.PeerAddress = now.leaderID, now.leaderAddress; !proto.Equal(hint, known) || ctx.Err() != nil {
			return hint, nil
		}
		select {
		case <-now.changed:
		case <-ctx.Done():
		}
	}
}

func pause(ctx context.Context, duration time.Duration) {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
}

// leadingNodes has the id of the node that leads each shard, as far as this node knows. It is nil until the split.
func (r *router) leadingNodes() map[uint32]string {
	if !r.split() {
		return nil
	}
	leaders, members := make(map[uint32]string), r.catalog().Members()
	for _, shard := range r.everyShard() {
		now := shard.route.Load()
		if at := slices.IndexFunc(members, func(node *apipb.Member) bool { return node.PeerAddress == now.leaderAddress }); now.known && at >= 0 {
			leaders[shard.id] = members[at].Id
		}
	}
	return leaders
}
