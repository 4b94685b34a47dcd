package cluster

import (
	"context"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// membership makes a leader's changes of members and of leadership, one at a time.
type membership struct {
	*host
	shard *Shard
	lock  *lifecycle.Lock
}

// change runs on the leader, with no other change beside it. The context that the change
// gets also ends on step-down.
func (m *membership) change(ctx context.Context, do func(context.Context, *replica.Leader) error) error {
	if _, err := m.shard.replica.Leader(); err != nil {
		return err
	}
	wasSplit := m.shard.isSplitZero()
	if err := m.life.Acquire(ctx, m.lock); err != nil {
		return err
	}
	defer m.lock.Unlock()
	// A change that was meant for the cluster is now the catalog's.
	if !wasSplit && m.shard.isSplitZero() {
		return errSplitMeanwhile
	}
	leader, err := m.shard.replica.Leader()
	if err != nil {
		return err
	}
	ctx, cancel := lifecycle.Within(ctx, leader.Context(), 4*m.timeouts.Stall())
	defer cancel()
	return do(ctx, leader)
}

// checkMove refuses a member that claims a new address while it still runs at an old one.
func (m *membership) checkMove(ctx context.Context, moved *apipb.Member) error {
	return m.copies.CheckMove(ctx, m.shard.replica.Servers(), moved.Id, moved.PeerAddress)
}

func (m *membership) transfer(ctx context.Context, name string) (newLeader string, err error) {
	// A transfer ends in a step-down, so it takes the caller's context and not the change's.
	err = m.change(ctx, func(_ context.Context, leader *replica.Leader) (err error) {
		successor := Leadership{LeaderID: m.self.Id}
		switch name {
		case m.self.Name:
		case "":
			successor, err = leader.TransferToAny(ctx)
		default:
			successor, err = m.transferToNamed(ctx, leader, name)
		}
		newLeader = m.directory.NameOf(successor.LeaderID)
		return err
	})
	if err != nil {
		return "", err
	}
	return newLeader, nil
}

func (m *membership) transferToNamed(ctx context.Context, leader *replica.Leader, name string) (Leadership, error) {
	record, err := m.directory.Named(name)
	if err != nil {
		return Leadership{}, err
	}
	if err := m.enfranchise(ctx, leader, record); err != nil {
		return Leadership{}, err
	}
	target, votes := m.shard.replica.CommittedServers().Voters().Find(record.Id)
	if !votes {
		return Leadership{}, fault.New(apipb.Code_FAILED_PRECONDITION, "node %q is not a voter, so it cannot lead; repeat its join first", name)
	}
	if answer := m.peers.Probe(ctx, target); answer.Err != nil {
		return Leadership{}, fault.New(apipb.Code_FAILED_PRECONDITION, "node %q is down (%v); start it or name another", name, answer.Err)
	}
	successor, err := leader.TransferTo(ctx, target)
	if err == nil && successor.LeaderID != record.Id {
		err = fault.New(apipb.Code_UNAVAILABLE, "node %q won the election instead of %q; repeat the command", m.directory.NameOf(successor.LeaderID), name)
	}
	return successor, err
}

// transferIfShortOfSpace follows each measurement of the disk.
func (m *membership) transferIfShortOfSpace() {
	leader, err := m.shard.replica.Leader()
	if err != nil {
		return
	}
	if id, found := leader.CheckDisks(); found {
		if name, err := m.transfer(m.life.Context(), m.directory.NameOf(id)); err != nil {
			m.throttled.Error("this node is short of disk space, and could not hand over", "error", err)
		} else {
			m.logger.Info("handed over for want of disk space", "to", name)
		}
	}
}
