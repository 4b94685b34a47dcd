package cluster

import (
	"context"
	"slices"

	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// Admit records an empty node that has found this cluster by its join list. The caller then
// binds itself, and calls Rejoin for its vote.
func (s *service) Admit(ctx context.Context, request *peerpb.AdmitRequest) (*peerpb.AdmitResponse, error) {
	h, m := s.host, s.membership
	if err := member.Check(request.Member); err != nil {
		return nil, err
	}
	switch now := s.shard.Leadership(); {
	case now.LeaderID == "":
		return nil, fault.New(apipb.Code_UNAVAILABLE,
			"node %q knows no leader; start a majority of the voters, or run `ferry cluster recover` on a survivor if they are lost", h.self.Name)
	case now.LeaderID != h.self.Id && !request.Relayed:
		request.Relayed = true
		return h.peers.Transport.Peer(now.LeaderID, now.LeaderAddress).Admit(ctx, request)
	}
	err := m.change(ctx, func(ctx context.Context, leader *replica.Leader) error {
		if s.shard.isSplitZero() {
			return errSplitMeanwhile
		}
		return m.admit(ctx, leader, request)
	})
	if err != nil {
		return nil, err
	}
	return &peerpb.AdmitResponse{Epoch: h.epoch(), Members: s.shard.fsm.Members(), Split: h.shardID == shardid.Catalog}, nil
}

func (m *membership) admit(ctx context.Context, leader *replica.Leader, request *peerpb.AdmitRequest) error {
	newcomer := request.Member
	// This also stops a late request of a node that has been wiped again from replacing its successor.
	if err := m.reach(ctx, newcomer); err != nil {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "the leader cannot reach node %q (%v); check its --peer-listen and --peer-advertise", newcomer.Name, err)
	}
	if m.directory.Record(newcomer.Id) != nil {
		return nil
	}
	old, err := m.predecessor(ctx, request)
	if err != nil {
		return err
	}
	if old == nil {
		if nodes := len(m.shard.fsm.Members()) + 1; request.MostNodes > 0 && nodes > int(request.MostNodes) {
			return fault.New(apipb.Code_FAILED_PRECONDITION, "--join must list most of the %d nodes, or the listed ones would form a second cluster if they were wiped; "+
				"add node %q to the list on every node", nodes, newcomer.Name)
		}
		if err := m.checkJoiner(newcomer, ""); err != nil {
			return err
		}
		return m.shard.putRecord(ctx, leader, newcomer)
	}
	if err := m.replace(ctx, leader, old.Id, newcomer, false); err != nil {
		return err
	}
	m.logger.Warn("a member has come back empty, and joins again under a new identity", "name", old.Name, "old", old.Id, "new", newcomer.Id)
	return nil
}

// predecessor returns the member that an empty node was before it was wiped, or nil if the node
// is a new one. Silence alone shows nothing, since the member may be restarting: either the node
// has the member's peer address, or its whole list has answered without that member.
func (m *membership) predecessor(ctx context.Context, request *peerpb.AdmitRequest) (*apipb.Member, error) {
	newcomer, members := request.Member, m.shard.fsm.Members()
	wholeList := request.Listed && len(request.Found) == int(request.ListLength)
	if at := slices.IndexFunc(members, func(record *apipb.Member) bool { return record.Name == newcomer.Name }); at >= 0 {
		switch old := members[at]; {
		case m.runs(ctx, old) || slices.Contains(request.Found, old.Id):
			return nil, fault.New(apipb.Code_ALREADY_EXISTS, "a member named %q runs at %s; start this node on an empty folder with another --name", old.Name, old.PeerAddress)
		case old.PeerAddress != newcomer.PeerAddress && !wholeList:
			return nil, errMayReturn(old)
		default:
			return old, nil
		}
	}
	if !request.Listed {
		// It may have been given the address of a member which is down.
		return nil, nil
	}
	if at := slices.IndexFunc(members, func(record *apipb.Member) bool { return record.PeerAddress == newcomer.PeerAddress }); at >= 0 {
		return members[at], nil
	}
	if len(members) < int(request.ListLength) {
		return nil, nil
	}
	// The list has no room for one more. If its old self stayed a voter, a few wipes would cost the quorum.
	for _, old := range members {
		switch {
		case slices.Contains(request.Found, old.Id) || m.runs(ctx, old):
		case wholeList && len(members) == int(request.ListLength):
			return old, nil
		default:
			return nil, errMayReturn(old)
		}
	}
	return nil, nil
}

func errMayReturn(old *apipb.Member) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION, "the member %q at %s is down, and --join does not show whether this node replaces it; "+
		"start it, or run `ferry cluster remove %s` if it is gone for good", old.Name, old.PeerAddress, old.Name)
}

// standIn returns the member that has the name and peer address of a node which is no member, if
// that node answers there. So it is when a volume was not mounted at one start, and is now.
func (m *membership) standIn(ctx context.Context, node *apipb.Member) *apipb.Member {
	for _, record := range m.shard.fsm.Members() {
		if record.Id != node.Id && record.Name == node.Name && record.PeerAddress == node.PeerAddress && m.reach(ctx, node) == nil {
			return record
		}
	}
	return nil
}

// reinstate gives a node its stand-in's record. A node that has none was removed, and stays out.
func (m *membership) reinstate(ctx context.Context, leader *replica.Leader, node *apipb.Member) error {
	standIn := m.standIn(ctx, node)
	if standIn == nil {
		return m.errNoMember(ctx, node)
	}
	if err := m.replace(ctx, leader, standIn.Id, node, false); err != nil {
		return err
	}
	m.logger.Warn("a member has come back with its earlier folder, and joins again under that identity", "name", node.Name, "old", standIn.Id, "new", node.Id)
	return nil
}

// runs asks twice: an older release answers only a probe, and a node with no cluster yet only a survey.
func (m *membership) runs(ctx context.Context, record *apipb.Member) bool {
	return m.peers.ProbeAt(ctx, record.Id, record.PeerAddress).Err == nil || m.reach(ctx, record) == nil
}

// reach is a probe that a node answers even before it has a cluster.
func (m *membership) reach(ctx context.Context, node *apipb.Member) error {
	ctx, cancel := context.WithTimeout(ctx, m.timeouts.RPC())
	defer cancel()
	_, err := m.peers.Transport.Peer(node.Id, node.PeerAddress).Survey(ctx, &peerpb.SurveyRequest{})
	return err
}
