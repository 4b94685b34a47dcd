package cluster

import (
	"cmp"
	"context"
	"time"

	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// goneAfter is how many stall timeouts a voter of the catalog may be silent before a learner gets its vote.
const goneAfter = 6

// hasVoteToGive is false while the catalog has all its voters. Its other members stay learners.
func (m *membership) hasVoteToGive() bool {
	return m.shardID != shardid.Catalog || len(m.shard.replica.CommittedServers().Voters()) < member.CatalogVoters
}

// keepVoters has the catalog's leader give a learner the vote of a member that was removed, or has
// long been silent.
func (m *membership) keepVoters() {
	var silent absences
	for m.life.Sleep(2 * m.timeouts.Election) {
		leader, err := m.shard.replica.Leader()
		if err != nil {
			silent = nil
			continue
		}
		servers, now := m.shard.replica.CommittedServers(), time.Now()
		silent = silent.update(m.shard.replica.Silent(servers.Voters().Without(m.self.Id)).IDs(), now)
		gone := silent.since(now.Add(-goneAfter * m.timeouts.Stall()))
		if gone == "" && !m.hasVoteToGive() {
			continue
		}
		if learner, found := m.soundLearner(leader, servers); found {
			err = m.change(leader.Context(), func(ctx context.Context, leader *replica.Leader) error {
				return m.moveVote(ctx, leader, gone, learner.ID)
			})
		}
		if err != nil && leader.Context().Err() == nil {
			m.throttled.Warn("cannot give a learner a vote", "error", err)
		}
	}
}

// absences is when each of some members fell silent.
type absences map[string]time.Time

// update forgets those that have been heard again.
func (a absences) update(silent []string, now time.Time) absences {
	next := absences{}
	for _, id := range silent {
		next[id] = cmp.Or(a[id], now)
	}
	return next
}

// since returns a member that has been silent since before a time, or "".
func (a absences) since(limit time.Time) string {
	for id, began := range a {
		if began.Before(limit) {
			return id
		}
	}
	return ""
}

func (m *membership) soundLearner(leader *replica.Leader, servers member.Servers) (_ member.Server, found bool) {
	for _, learner := range servers.Where(func(server member.Server) bool { return !server.Voter && leader.Hears(server.ID) }) {
		if answer := m.peers.Probe(leader.Context(), learner); answer.GetReady() && answer.Trouble == apipb.Trouble_TROUBLE_NONE {
			return learner, true
		}
	}
	return member.Server{}, false
}

// moveVote gives a learner a vote. If there is none to give, it first takes that of from.
func (m *membership) moveVote(ctx context.Context, leader *replica.Leader, from, to string) error {
	if from != "" && !m.hasVoteToGive() {
		if err := leader.Demote(ctx, from); err != nil {
			return err
		}
		m.logger.Info("a voter is now a learner", "name", m.directory.NameOf(from))
	}
	if !m.hasVoteToGive() {
		return nil
	}
	listed, err := leader.Promote(ctx, to)
	if listed && err == nil {
		m.logger.Info("a learner is now a voter", "name", m.directory.NameOf(to))
	}
	return err
}

// enfranchise gives a learner of the catalog a vote, so that it can lead. A silent voter is the first to lose its own.
func (m *membership) enfranchise(ctx context.Context, leader *replica.Leader, record *apipb.Member) error {
	servers := m.shard.replica.CommittedServers()
	learner, listed := servers.Find(record.Id)
	if m.shardID != shardid.Catalog || !listed || learner.Voter {
		return nil
	}
	if !m.peers.Probe(ctx, learner).GetReady() {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "node %q is down or catching up; start it or name another", record.Name)
	}
	others, from := servers.Voters().Without(m.self.Id), ""
	if givers := append(m.shard.replica.Silent(others), others...); len(givers) > 0 {
		from = givers[0].ID
	}
	return m.moveVote(ctx, leader, from, record.Id)
}
