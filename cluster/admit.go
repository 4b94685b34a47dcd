package cluster

import (
	"context"

	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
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
		return m.admit(ctx, leader, request)
	})
	if err != nil {
		return nil, err
	}
	return &peerpb.AdmitResponse{Epoch: h.epoch(), Members: s.shard.fsm.Members()}, nil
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
	old := m.predecessor(newcomer, request.Listed)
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
	if m.reach(ctx, old) == nil {
		return fault.New(apipb.Code_ALREADY_EXISTS, "a member named %q runs at %s; start this node on an empty folder with another --name", old.Name, old.PeerAddress)
	}
	if err := m.replace(ctx, leader, old.Id, newcomer, false); err != nil {
		return err
	}
	m.logger.Warn("a member has come back empty, and joins again under a new identity", "name", old.Name, "old", old.Id, "new", newcomer.Id)
	return nil
}

// predecessor returns the member that an empty node was before it was wiped, or nil. An address
// counts only for a listed node: any other may have been given that of a member which is down.
func (m *membership) predecessor(newcomer *apipb.Member, listed bool) (old *apipb.Member) {
	for _, record := range m.shard.fsm.Members() {
		if record.Name == newcomer.Name {
			return record
		}
		if listed && record.PeerAddress == newcomer.PeerAddress {
			old = record
		}
	}
	return old
}

// reach is a probe that a node answers even before it has a cluster.
func (m *membership) reach(ctx context.Context, node *apipb.Member) error {
	ctx, cancel := context.WithTimeout(ctx, m.timeouts.RPC())
	defer cancel()
	_, err := m.peers.Transport.Peer(node.Id, node.PeerAddress).Survey(ctx, &peerpb.SurveyRequest{})
	return err
}
