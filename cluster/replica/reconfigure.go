package replica

import (
	"context"
	"errors"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Each change of configuration names the index of the configuration that it was decided on.
// So a change that outlives its caller cannot land on top of another.

// AddLearner adds a server with no vote, unless the configuration has it already.
func (l *Leader) AddLearner(ctx context.Context, server member.Server) error {
	_, index, listed := l.findCommitted(server.ID)
	if listed {
		return nil
	}
	return l.reconfigure(ctx, func(r *raft.Raft) raft.Future {
		return r.AddNonvoter(raft.ServerID(server.ID), raft.ServerAddress(encodePeer(server.ID, server.Address)), index, l.timeouts.Stall())
	})
}

// Promote gives a learner its vote. It reports false if the configuration has no such server.
func (l *Leader) Promote(ctx context.Context, id string) (listed bool, err error) {
	server, index, listed := l.findCommitted(id)
	if !listed || server.Suffrage == raft.Voter {
		return listed, nil
	}
	return true, l.reconfigure(ctx, func(r *raft.Raft) raft.Future {
		return r.AddVoter(server.ID, server.Address, index, l.timeouts.Stall())
	})
}

// Demote makes a voter a learner. It does nothing to any other server.
func (l *Leader) Demote(ctx context.Context, id string) error {
	server, index, listed := l.findCommitted(id)
	if !listed || server.Suffrage != raft.Voter {
		return nil
	}
	return l.reconfigure(ctx, func(r *raft.Raft) raft.Future { return r.DemoteVoter(server.ID, index, l.timeouts.Stall()) })
}

// Remove takes a server out of the configuration, if it is there.
func (l *Leader) Remove(ctx context.Context, id string) error {
	server, index, listed := l.findCommitted(id)
	if !listed {
		return nil
	}
	return l.reconfigure(ctx, func(r *raft.Raft) raft.Future { return r.RemoveServer(server.ID, index, l.timeouts.Stall()) })
}

// findCommitted looks in the configuration that has been applied, and returns its index too.
// Raft itself shows only the newest, with no index.
func (l *Leader) findCommitted(id string) (_ raft.Server, index uint64, listed bool) {
	position := l.applier.position.Load()
	for _, server := range position.Configuration.Servers {
		if string(server.ID) == id {
			return server, position.ConfigurationIndex, true
		}
	}
	return raft.Server{}, position.ConfigurationIndex, false
}

// reconfigure waits until a change is applied.
func (l *Leader) reconfigure(ctx context.Context, change func(*raft.Raft) raft.Future) error {
	outcome := make(chan error, 1)
	go func() {
		err := l.running.await(change(l.running.raft))
		l.clock.SetVoters(l.running.configuration().Voters().IDs())
		outcome <- err
	}()
	select {
	case <-ctx.Done():
		return fault.New(apipb.Code_OUTCOME_UNKNOWN, "the change of members did not commit in time, and still may; repeat the command")
	case err := <-outcome:
		switch {
		case errors.Is(err, raft.ErrNotLeader):
			return l.errNotLeader()
		case err != nil:
			return fault.New(apipb.Code_OUTCOME_UNKNOWN, "the change of members was interrupted (%v); repeat the command", err)
		}
		return l.life.Failed()
	}
}
