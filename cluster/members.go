package cluster

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A member is in two places: Raft's configuration says who replicates and votes,
// and a record in the FSM gives its name, addresses and version. The record is
// added first and removed last, so a change that was cut short can always be
// found by name, and repeated.
const (
	maxMembers       = 15
	memberFieldBytes = 300
	busyMembership   = "another change of members or leader"
)

func checkMember(member *apipb.Member) error {
	if !datadir.IsID(member.GetId()) {
		return fault.New(apipb.Code_BAD_REQUEST, "%s is not a node id", fault.Quote(member.GetId()))
	}
	if err := datadir.CheckName(member.Name); err != nil {
		return err
	}
	for _, field := range []string{member.Address, member.PeerAddress, member.Version} {
		if len(field) > memberFieldBytes || !utf8.ValidString(field) {
			return fault.New(apipb.Code_BAD_REQUEST, "node %q describes itself with %s; an address or version is text of at most %d bytes",
				member.Name, fault.Quote(field), memberFieldBytes)
		}
	}
	_, port, _ := net.SplitHostPort(member.PeerAddress)
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return fault.New(apipb.Code_BAD_REQUEST, "node %q has the peer address %s, which is not HOST:PORT; check its --peer-advertise",
			member.Name, fault.Quote(member.PeerAddress))
	}
	return nil
}

// record returns nil if the FSM has no member with this id.
func (n *Node) record(id string) *apipb.Member {
	for _, member := range n.fsm.Members() {
		if member.Id == id {
			return member
		}
	}
	return nil
}

func (n *Node) nameOf(id raft.ServerID) string {
	if member := n.record(string(id)); member != nil {
		return member.Name
	}
	return string(id)
}

func (n *Node) named(name string) (*apipb.Member, error) {
	var names []string
	for _, member := range n.fsm.Members() {
		if member.Name == name {
			return member, nil
		}
		names = append(names, member.Name)
	}
	return nil, fault.New(apipb.Code_NOT_FOUND, "the cluster has no node named %s; its nodes are %s", fault.Quote(name), strings.Join(names, ", "))
}

// changeMembers runs a change on the leader, with no other beside it. The context
// that the change gets also ends on step-down.
func (n *Node) changeMembers(ctx context.Context, change func(context.Context, *tenure) error) error {
	if _, err := n.serving(); err != nil {
		return err
	}
	if err := n.acquire(ctx, n.membership, busyMembership); err != nil {
		return err
	}
	defer n.membership.release()
	leading, err := n.serving()
	if err != nil {
		return err
	}
	ctx, cancel := within(ctx, leading.ctx, 4*n.tuning.patience())
	defer cancel()
	return change(ctx, leading)
}

// committed returns the configuration that has been applied, and its index. Raft
// itself shows only the newest, with no index.
func (n *Node) committed() (servers, uint64) {
	position := n.machine.position.Load()
	return position.Configuration.Servers, position.ConfigurationIndex
}

func (t *tenure) putMember(ctx context.Context, member *apipb.Member) error {
	if proto.Equal(t.record(member.Id), member) {
		return nil
	}
	_, err := t.proposer.propose(ctx, &statepb.Command{Kind: &statepb.Command_PutMember{PutMember: member}})
	return err
}

// enlist makes a member a learner, unless Raft has it already.
func (t *tenure) enlist(ctx context.Context, member *apipb.Member) error {
	configuration, index := t.committed()
	if _, listed := configuration.find(member.Id); listed {
		return nil
	}
	learner := serverFor(member, raft.Nonvoter)
	return t.reconfigure(ctx, func(r *raft.Raft) raft.Future {
		return r.AddNonvoter(learner.ID, learner.Address, index, t.tuning.patience())
	})
}

// reconfigure waits until a change of configuration is applied. Each change names
// the index that it was decided on, so one that outlives its caller cannot land on
// top of another.
func (t *tenure) reconfigure(ctx context.Context, change func(*raft.Raft) raft.Future) error {
	outcome := make(chan error, 1)
	go func() {
		err := t.running.await(change(t.running.raft))
		t.clock.setVoters(t.running.configuration().voters())
		outcome <- err
	}()
	select {
	case <-ctx.Done():
		return fault.New(apipb.Code_OUTCOME_UNKNOWN, "the change of members did not commit in time, and still may; repeat the command")
	case err := <-outcome:
		switch {
		case errors.Is(err, raft.ErrNotLeader):
			return t.errNotLeader()
		case err != nil:
			return fault.New(apipb.Code_OUTCOME_UNKNOWN, "the change of members was interrupted (%v); repeat the command", err)
		}
		return t.failed()
	}
}
