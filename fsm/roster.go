package fsm

import (
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/fsm/roster"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// rosterHandler adds and removes classic consumers, and grants their locks.
type rosterHandler struct {
	state   *state.State
	catalog *catalogHandler
	pulls   *pullHandler
}

// join creates what auto-create allows. A topic that is missing is tied when it is created.
func (h *rosterHandler) join(command *statepb.JoinRoster, result *statepb.Result) error {
	s := h.state
	member, err := s.CheckJoin(command)
	if err != nil {
		return err
	}
	group := s.Catalog.GroupsByID[member.GroupId]
	if group == nil {
		group = h.catalog.addGroup(command.Group, nil)
	}
	member.GroupId, result.GroupId = group.Id, group.Id
	for _, subscription := range member.Subscriptions {
		topic, missing := h.catalog.topicOrCreate(subscription.Topic)
		if missing != nil {
			continue
		}
		if subscription.TopicId = topic.Id; !roster.Shares(member) {
			s.Queues.Tie(group.Id, topic.Id)
		} else if err := h.pulls.subscribe(group, topic, member, subscription.Filter); err != nil {
			return err
		}
	}
	if !proto.Equal(member, s.Roster.Member(group.Id, member.ClientId)) {
		s.Roster.Put(member, s.Root.Clock)
		s.Changes.Add(Change{Group: group.Id})
		result.Count = 1
	}
	return nil
}

// leave passes over a member that has gone, or that belongs to another user.
func (h *rosterHandler) leave(command *statepb.LeaveRoster, result *statepb.Result) error {
	s := h.state
	for _, gone := range command.Members {
		group, _ := s.Catalog.Groups.Get(gone.Group)
		if member := s.Roster.Member(group.GetId(), gone.ClientId); member != nil && s.CheckOwner(group, gone.ClientId, gone.User) == nil {
			s.Roster.Remove(member, s.Root.Clock, result.Index)
			s.Changes.Add(Change{Group: group.Id})
			result.Count++
		}
	}
	return nil
}

func (h *rosterHandler) lock(command *statepb.LockQueues, result *statepb.Result) error {
	s := h.state
	groupID, queues, err := s.Lockable(command)
	for _, name := range queues {
		held := s.Roster.LockOn(groupID, roster.QueueOf(name))
		if !command.Unlock {
			s.Roster.Lock(&statepb.QueueLock{GroupId: groupID, Queue: name, ClientId: command.ClientId, User: command.User, Index: result.Index, Process: command.Process})
			result.Locked = append(result.Locked, name)
		} else if held != nil { // The command may name a queue twice.
			h.unlock(held)
		}
	}
	return err
}

func (h *rosterHandler) unlock(lock *statepb.QueueLock) {
	h.state.Roster.Unlock(lock)
	h.state.Changes.Add(Change{Group: lock.GroupId})
}

func (h *rosterHandler) expireLocks(command *statepb.ExpireLocks, result *statepb.Result) error {
	for _, lock := range h.state.Roster.Expired(command, state.CleanupRows) {
		h.unlock(lock)
		result.Count++
	}
	return nil
}
