package cluster

import (
	"context"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Remove takes a node out of the cluster and frees its name. Only the leader can do
// this; to remove itself it first hands over. Repeating the call finishes a removal
// that was cut short, and gives NOT_FOUND after one that was not.
func (n *Node) Remove(ctx context.Context, name string) error {
	var successor Leadership
	err := n.changeMembers(ctx, func(bounded context.Context, t *tenure) error {
		member, err := t.named(name)
		if err != nil {
			return err
		}
		if err := t.checkRemoval(bounded, member); err != nil {
			return err
		}
		if member.Id == t.self.Id {
			successor, err = t.handOverToAny(ctx)
			return err
		}
		return t.drop(bounded, member.Id, nil)
	})
	if err == nil && successor.LeaderID != "" {
		ctx, cancel := within(ctx, n.ctx, 4*n.tuning.patience())
		defer cancel()
		_, err = n.transport.Peer(successor.LeaderID, successor.LeaderAddress).Leave(ctx, &peerpb.LeaveRequest{Name: name})
	}
	return err
}

// drop takes a member out of Raft, and then its record, which a successor's may replace.
func (t *tenure) drop(ctx context.Context, id string, successor *apipb.Member) error {
	configuration, index := t.committed()
	if _, listed := configuration.find(id); listed {
		err := t.reconfigure(ctx, func(r *raft.Raft) raft.Future {
			return r.RemoveServer(raft.ServerID(id), index, t.tuning.patience())
		})
		if err != nil {
			return err
		}
	}
	_, err := t.proposer.propose(ctx, &statepb.Command{Kind: &statepb.Command_RemoveMember{RemoveMember: &statepb.RemoveMember{Id: id, Successor: successor}}})
	return err
}

func (t *tenure) checkRemoval(ctx context.Context, member *apipb.Member) error {
	configuration, _ := t.committed()
	if _, votes := configuration.voters().find(member.Id); !votes {
		return nil
	}
	remaining := configuration.voters().without(member.Id)
	if len(remaining) == 0 {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "node %q is the only voter; join another node before removing it", member.Name)
	}
	var down []string
	for i, answer := range t.probeAll(ctx, remaining) {
		if answer.err != nil {
			down = append(down, t.nameOf(remaining[i].ID))
		}
	}
	if ctx.Err() != nil {
		return fault.New(apipb.Code_UNAVAILABLE, "the removal of node %q was interrupted before it began; repeat the command", member.Name)
	}
	if up, needed := len(remaining)-len(down), len(remaining)/2+1; up < needed {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "removing node %q would leave %d of %d voters up, and a majority is %d; first start or remove %s",
			member.Name, up, len(remaining), needed, strings.Join(down, ", "))
	}
	return nil
}

func (s service) Leave(ctx context.Context, request *peerpb.LeaveRequest) (*peerpb.Done, error) {
	// The caller has seen this node win, but its barrier may still be under way.
	s.awaitLeadership(ctx, func(l Leadership) bool { return l.Local || l.LeaderID != s.self.Id })
	return &peerpb.Done{}, s.Remove(ctx, request.Name)
}
