package cluster

import (
	"cmp"
	"context"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Presence is whether a member can take clients.
type Presence struct {
	Member      *apipb.Member
	Self, Voter bool
	// Up says that the member answered. The rest is set only then.
	Up      bool
	Trouble apipb.Trouble
	// Led says that the member leads, or follows a leader that has not timed out.
	Leading, Led bool
}

// Presences asks each member directly, so it works with no leader.
func (n *Node) Presences(ctx context.Context) []Presence {
	listed := n.members()
	presences := make([]Presence, len(listed))
	for i, answer := range n.host.peers.ProbeAll(ctx, listed) {
		server, presence := listed[i], &presences[i]
		presence.Member = cmp.Or(n.host.directory.Record(server.ID), &apipb.Member{Id: server.ID, PeerAddress: server.Address})
		presence.Self, presence.Voter = server.ID == n.host.self.Id, server.Voter
		if answer.Err == nil {
			presence.Member = cmp.Or(answer.Member, presence.Member)
			presence.Up, presence.Trouble, presence.Leading, presence.Led = true, answer.Trouble, answer.Leading, answer.NamesLeader
		}
	}
	return presences
}

// AnnounceStop has the node report that it is stopping, while it goes on as before.
func (n *Node) AnnounceStop() { n.health.leaving.Store(true) }
