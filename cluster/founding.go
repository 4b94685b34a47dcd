package cluster

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// prepareToLead runs before a leader serves. In a new cluster it first records the founders, so
// that one that is wiped can be found by name, and it ends by making the first administrator.
func (s *Shard) prepareToLead(leader *replica.Leader, config Config) {
	insist := func(what string, step func() error) {
		lifecycle.Poll(leader.Context(), s.host.timeouts.Election/10, func() bool {
			err := step()
			if err != nil && leader.Context().Err() == nil {
				s.host.throttled.Error("cannot "+what, "error", err)
			}
			return !fault.Transient(err)
		})
	}
	insist("record the founders", func() error { return s.recordFounders(leader) })
	if config.ShardZero != nil {
		s.fillCatalog(leader, config.ShardZero)
	}
	s.recordSelf(leader)
	insist("make the first administrator", func() error { return s.makeAdministrator(leader, config.Forming.AdminSecret) })
}

// recordFounders does nothing the second time, since a member leaves the configuration before
// its record goes.
func (s *Shard) recordFounders(leader *replica.Leader) error {
	for _, founder := range slices.SortedFunc(slices.Values(s.host.dir.Founders()), oldestFirst) {
		if s.replica.Servers().Has(founder.Id) && s.host.directory.Record(founder.Id) == nil {
			if err := s.putRecord(leader.Context(), leader, founder); err != nil {
				return err
			}
		}
	}
	return nil
}

// oldestFirst is the order in which to record members. A group's feature level rises to the least that is
// recorded, and never falls.
func oldestFirst(a, b *apipb.Member) int { return cmp.Compare(a.FeatureLevel, b.FeatureLevel) }

// makeAdministrator leaves alone a cluster whose users have all been removed.
func (s *Shard) makeAdministrator(leader *replica.Leader, secret string) error {
	if secret == "" || s.fsm.UsersIndex() != 0 {
		return nil
	}
	create := &apipb.CreateUserRequest{Name: access.FirstAdministrator, Secret: secret, First: true}
	command := &statepb.Command{Kind: &statepb.Command_ChangeUser{ChangeUser: &statepb.ChangeUser{Change: &statepb.ChangeUser_Create{Create: create}}}}
	if err := s.fsm.CheckLevel(command); err != nil {
		return err
	}
	_, err := propose(leader.Context(), leader, command)
	if err == nil {
		s.host.logger.Info("made the first administrator", "user", create.Name)
	}
	return err
}
