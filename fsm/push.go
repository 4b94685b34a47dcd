package fsm

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/lite"
)

// Replicas must agree on these.
const (
	// defaultHoldMillis ends a lease whose consumer lives but never answers.
	defaultHoldMillis = 3 * 60 * 60 * 1000
	// leaveLeases bounds what one command releases in each topic.
	leaveLeases = 8192
)

const leaveConsumers = 256

// holdMillis is the longest that a group's push consumers keep a message.
func holdMillis(config *apipb.GroupConfig) int64 {
	return cmp.Or(config.GetMaxHoldMs(), defaultHoldMillis)
}

func (f *FSM) renew(command *statepb.Renew) {
	for _, claim := range command.Claims {
		if cursor := f.queues.Cursor(claim.GroupId, claim.TopicId); cursor != nil {
			cursor.Renew(claim.Offset, claim.Token, f.root.Clock, holdMillis(f.groupOf(cursor.Group).Config))
		}
	}
}

func (f *FSM) leave(command *statepb.Leave, result *statepb.Result) {
	for _, consumer := range command.Consumers {
		if client := f.audience.byID[consumer.GroupId]; client != nil && command.Farewell {
			f.dropClient(client, leftByGoodbye)
			continue
		}
		gone := queue.Departure{Group: consumer.GroupId, Holder: consumer.ClientId, Farewell: command.Farewell, Clock: f.root.Clock}
		f.queues.Release(gone, leaveLeases, func(cursor *queue.Cursor, count int) {
			result.Count += uint32(count)
			f.changed(cursor.Topic, cursor.Group)
		})
		if command.Farewell {
			f.lites.RemoveClient(lite.Client{Group: consumer.GroupId, ID: consumer.ClientId}, f.root.Clock)
		}
	}
}

// DueRenewal returns the command that renews those of some deliveries that their
// push consumer still holds, or nil.
func (f *FSM) DueRenewal(claims []*statepb.Claim) (*statepb.Renew, error) {
	return query(f, func() (*statepb.Renew, error) {
		claims = slices.DeleteFunc(claims, func(claim *statepb.Claim) bool {
			cursor := f.queues.Cursor(claim.GroupId, claim.TopicId)
			return cursor == nil || !cursor.Renewable(claim.Offset, claim.Token)
		})
		if len(claims) == 0 {
			return nil, nil
		}
		return &statepb.Renew{Claims: claims}, nil
	})
}

// Unconfirmed returns those of some deliveries that a live push consumer still
// holds on their first, short lease.
func (f *FSM) Unconfirmed(claims []*statepb.Claim, lives func(holder string) bool) ([]*statepb.Claim, error) {
	return query(f, func() ([]*statepb.Claim, error) {
		return slices.DeleteFunc(claims, func(claim *statepb.Claim) bool {
			cursor := f.queues.Cursor(claim.GroupId, claim.TopicId)
			return cursor == nil || !cursor.Renewable(claim.Offset, claim.Token) || !lives(cursor.Holder(claim.Offset))
		}), nil
	})
}

// DueLeave returns the command that ends the leases of push consumers that have
// gone, or nil.
func (f *FSM) DueLeave(gone func(group, clientID string) bool) (*statepb.Leave, error) {
	return query(f, func() (command *statepb.Leave, _ error) {
		f.queues.Holders(func(group uint64, holder string) {
			if len(command.GetConsumers()) < leaveConsumers && gone(f.groupOf(group).Name, holder) {
				command = &statepb.Leave{Consumers: append(command.GetConsumers(), &statepb.Leave_Consumer{GroupId: group, ClientId: holder})}
			}
		})
		return command, nil
	})
}

// Farewell returns the command for a consumer that has shut down, or nil if it
// has no lease, subscription or place. One that is only presumed to have shut down
// keeps its place in a broadcast group.
func (f *FSM) Farewell(groupName, clientID string, presumed bool) (*statepb.Leave, error) {
	return query(f, func() (*statepb.Leave, error) {
		group, exists := f.catalog.groups.Get(groupName)
		if !exists {
			return nil, nil
		}
		if client := f.audience.get(group.Id, clientID); client != nil {
			return leaveOf(client.Id, clientID, !presumed), nil
		}
		known := f.lites.Knows(lite.Client{Group: group.Id, ID: clientID})
		for cursor := range f.queues.CursorsOf(group.Id) {
			known = known || cursor.HeldBy(clientID)
		}
		if !known {
			return nil, nil
		}
		return leaveOf(group.Id, clientID, true), nil
	})
}

func leaveOf(id uint64, clientID string, farewell bool) *statepb.Leave {
	return &statepb.Leave{Farewell: farewell, Consumers: []*statepb.Leave_Consumer{{GroupId: id, ClientId: clientID}}}
}
