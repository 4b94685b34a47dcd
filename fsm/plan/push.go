package plan

import (
	"slices"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/lite"
)

// leaveConsumers bounds the consumers that one leave command names.
const leaveConsumers = 256

// DueRenewal returns the command that renews those of some deliveries that their push
// consumer still holds, or nil.
func (p *Planner) DueRenewal(claims []*statepb.Claim) (*statepb.Renew, error) {
	claims, err := p.Unconfirmed(claims, nil)
	if len(claims) == 0 {
		return nil, err
	}
	return &statepb.Renew{Claims: claims}, nil
}

// Unconfirmed returns those of some deliveries that a push consumer still holds on their
// first, short lease. Unless lives is nil, it is asked whether the consumer is alive.
func (p *Planner) Unconfirmed(claims []*statepb.Claim, lives func(holder string) bool) ([]*statepb.Claim, error) {
	return state.Inspect(p.guard, func(s *state.State) ([]*statepb.Claim, error) {
		return slices.DeleteFunc(claims, func(claim *statepb.Claim) bool {
			cursor := s.Queues.Cursor(claim.GroupId, claim.TopicId)
			return cursor == nil || !cursor.Renewable(claim.Offset, claim.Token) || lives != nil && !lives(cursor.Holder(claim.Offset))
		}), nil
	})
}

// LeasedBy returns the leases that some polls, named by their request ids, still hold.
func (p *Planner) LeasedBy(requestIDs [][]byte, now int64) ([]*statepb.Claim, error) {
	return state.Inspect(p.guard, func(s *state.State) (claims []*statepb.Claim, _ error) {
		for _, id := range requestIDs {
			result := s.Results.Get(id, s.ClockAt(now))
			for _, leased := range result.GetLeased() {
				claims = append(claims, &statepb.Claim{TopicId: result.TopicId, GroupId: result.GroupId, Offset: leased.Offset, Token: leased.Token})
			}
		}
		return claims, nil
	})
}

// DueLeave returns the command that ends the leases of push consumers that have gone, or nil.
func (p *Planner) DueLeave(gone func(group, clientID string) bool) (*statepb.Leave, error) {
	return state.Inspect(p.guard, func(s *state.State) (command *statepb.Leave, _ error) {
		s.Queues.Holders(func(group uint64, holder string) {
			if len(command.GetConsumers()) < leaveConsumers && gone(s.GroupOf(group).Name, holder) {
				command = &statepb.Leave{Consumers: append(command.GetConsumers(), &statepb.Leave_Consumer{GroupId: group, ClientId: holder})}
			}
		})
		return command, nil
	})
}

// Unregister returns the command for a consumer that has shut down, or nil if the consumer
// has no lease, subscription or place. A consumer that is only presumed to have shut down
// keeps its place in a broadcast group.
func (p *Planner) Unregister(groupName, clientID string, presumed bool) (*statepb.Leave, error) {
	return state.Inspect(p.guard, func(s *state.State) (*statepb.Leave, error) {
		group, exists := s.Catalog.Groups.Get(groupName)
		if !exists {
			return nil, nil
		}
		if client := s.Clients.Get(group.Id, clientID); client != nil {
			return leaveOf(client.Id, clientID, !presumed), nil
		}
		known := s.Subscriptions.Knows(lite.Client{Group: group.Id, ID: clientID})
		for cursor := range s.Queues.CursorsOf(group.Id) {
			known = known || cursor.HeldBy(clientID)
		}
		if !known {
			return nil, nil
		}
		return leaveOf(group.Id, clientID, true), nil
	})
}

func leaveOf(id uint64, clientID string, unregister bool) *statepb.Leave {
	return &statepb.Leave{Farewell: unregister, Consumers: []*statepb.Leave_Consumer{{GroupId: id, ClientId: clientID}}}
}
