package cluster

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/cluster/discovery"
	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// putRecord brings the state machine's record of a member up to date.
func (s *Shard) putRecord(ctx context.Context, leader *replica.Leader, record *apipb.Member) error {
	if proto.Equal(s.host.directory.Record(record.Id), record) {
		return nil
	}
	_, err := propose(ctx, leader, &statepb.Command{Kind: &statepb.Command_PutMember{PutMember: record}})
	return err
}

// recordSelf runs before a leader serves, so that whoever finds the node serving also finds it
// among the members. If this fails, the announcer tries again.
func (s *Shard) recordSelf(leader *replica.Leader) {
	if err := s.putRecord(leader.Context(), leader, s.host.self); err != nil {
		s.host.logger.Debug("could not update the leader's own record", "error", err)
	}
}

// recordOf describes a server as well as this node can, even before the cluster's first leader.
func (s *Shard) recordOf(server member.Server) *apipb.Member {
	if record := s.host.directory.Record(server.ID); record != nil {
		return record
	}
	for _, founder := range s.host.dir.Founders() {
		if founder.Id == server.ID {
			return founder
		}
	}
	return &apipb.Member{Id: server.ID, Name: server.ID, PeerAddress: server.Address}
}

// savePeers copies the members' addresses to the identity file.
func (s *Shard) savePeers() {
	s.host.directory.SaveAll(func() (discovery.Progress, bool) {
		behind, leadership := s.replica.Ready() != nil, s.Leadership()
		return discovery.Progress{Behind: behind, LeaderID: leadership.LeaderID, LeaderAddress: leadership.LeaderAddress}, s.host.life.Failed() == nil
	})
}

// members returns the newest configuration that this node knows. On the leader it adds the
// members whose join or removal was interrupted, which have only a record. Anywhere else such
// a record may merely be out of date.
func (s *Shard) members() member.Servers {
	listed := s.replica.Servers()
	if !s.Leadership().Local {
		return listed
	}
	for _, record := range s.fsm.Members() {
		if !listed.Has(record.Id) {
			listed = append(listed, member.Learner(record))
		}
	}
	return listed
}
