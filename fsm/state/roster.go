package state

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/fsm/roster"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// Apply and the leader's planner judge classic consumers' joins and locks by the same rules.
//
// A classic consumer chooses for itself whether it broadcasts, and that never changes its
// group's config. One that does ties the group to its topics, and leaves any cursor alone.

// CheckJoin returns the member that a join would store as things stand, or refuses it. An id is
// 0 where the group or topic does not exist.
func (v *View) CheckJoin(join *statepb.JoinRoster) (*statepb.Consumer, error) {
	group, err := v.UsableGroup(join.Group)
	if err != nil {
		return nil, err
	}
	member, cursors := join.Consumer.CloneVT(), 0
	member.GroupId = group.GetId()
	if err := v.CheckOwner(group, member.ClientId, member.User); err != nil {
		return nil, err
	}
	switch config := group.GetConfig(); {
	case config.GetLiteParent() != "":
		return nil, refusal.ClassicInLiteGroup(join.Group)
	case config.GetBroadcast() && roster.Shares(member):
		return nil, refusal.ClusteringInBroadcastGroup(join.Group)
	}
	for _, subscription := range member.Subscriptions {
		topic, missing := v.UsableTopic(subscription.Topic)
		if subscription.TopicId = topic.GetId(); missing == nil && !v.reads(member, topic.GetId()) {
			cursors++
		}
	}
	if err := v.CheckRoomForCursors(cursors); err != nil {
		return nil, err
	}
	return member, v.Roster.CheckRoom(join.Group, member)
}

// reads reports whether a member's group has the tie or the cursor that the member needs in a topic.
func (v *View) reads(member *statepb.Consumer, topic uint64) bool {
	if roster.Shares(member) {
		return v.Queues.Cursor(member.GroupId, topic) != nil
	}
	return v.Queues.HasTie(member.GroupId, topic)
}

// JoinChanges reports whether storing a member that CheckJoin returned would change anything.
func (v *View) JoinChanges(member *statepb.Consumer) bool {
	return !proto.Equal(member, v.Roster.Member(member.GroupId, member.ClientId)) || slices.ContainsFunc(member.Subscriptions, func(s *statepb.Subscription) bool {
		topic, missing := v.UsableTopic(s.Topic)
		return missing == nil && (topic == nil || !roster.Shares(member) && !v.reads(member, topic.Id))
	})
}

// CheckOwner refuses a user's call for a member that another user added. The group may be nil.
func (v *View) CheckOwner(group *statepb.Group, clientID, user string) error {
	if member := v.Roster.Member(group.GetId(), clientID); member != nil && !sameUser(member.User, user) {
		return refusal.ClientOfAnotherUser(clientID, group.Name)
	}
	return nil
}

// sameUser lets a client keep what it had before the cluster was secured.
func sameUser(owner, caller string) bool { return owner == "" || caller == "" || owner == caller }

// CheckMayBind refuses to make a group a lite group of a topic, if its present consumers would lose by it.
func (v *View) CheckMayBind(group *statepb.Group, topic *statepb.Topic) error {
	// As a lite group it would pass over the plain messages for good.
	if v.Queues.Cursor(group.Id, topic.Id) != nil && v.Queues.Index(topic.Id).HasHadPlain() {
		return refusal.GroupReadsPlainMessages(group.Name, topic.Name)
	}
	return v.CheckRosterAllows(group, &apipb.GroupConfig{LiteParent: &topic.Name})
}

// CheckRosterAllows refuses a change to a group's config that its classic members could not follow.
func (v *View) CheckRosterAllows(group *statepb.Group, change *apipb.GroupConfig) error {
	for _, member := range v.Roster.Members(group.Id) {
		switch {
		case change.GetLiteParent() != "":
			return refusal.ClassicConsumersInTheWay(group.Name, member.ClientId, "subscribes to lite topics")
		case change.GetBroadcast() && roster.Shares(member):
			return refusal.ClassicConsumersInTheWay(group.Name, member.ClientId, "broadcasts")
		}
	}
	return nil
}

// Lockable returns the queues that a command would lock, renew or unlock, and the id of their group.
func (v *View) Lockable(command *statepb.LockQueues) (groupID uint64, queues []*statepb.QueueName, _ error) {
	group, err := v.Catalog.Group(command.Group)
	if err == nil {
		err = v.CheckOwner(group, command.ClientId, command.User)
	}
	if err != nil {
		return 0, nil, err
	}
	_, locks := v.Roster.Counts()
	full := false
	for _, name := range command.Queues {
		switch lock := v.Roster.LockOn(group.Id, roster.QueueOf(name)); {
		case lock != nil && lock.ClientId == command.ClientId && sameUser(lock.User, command.User) && roster.SameProcess(lock.Process, command.Process):
			if command.Through == nil || lock.Index <= *command.Through {
				queues = append(queues, name)
			}
		case lock != nil || command.Unlock || !v.hasQueue(name):
		case locks >= roster.QueueLocks:
			full = true
		default:
			queues, locks = append(queues, name), locks+1
		}
	}
	if full && len(queues) == 0 {
		return 0, nil, refusal.TooManyLocks(roster.QueueLocks)
	}
	return group.Id, queues, nil
}

func (v *View) hasQueue(name *statepb.QueueName) bool {
	if name.Topic == "" {
		return name.Id == 0
	}
	topic, exists := v.Catalog.Topics.Get(name.Topic)
	return exists && name.Id < limits.QueuesOf(topic.Name, topic.Config)
}
