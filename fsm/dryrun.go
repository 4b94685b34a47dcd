package fsm

import (
	"cmp"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// DryRun returns the refusal that a change to the settings, the catalog or a schedule would get now,
// and changes nothing. It leaves out the topics that a group is to read, which may be made first.
// For a schedule, topicType is nil or the type that its topic is about to have.
func (f *FSM) DryRun(command *statepb.Command, topicType *apipb.TopicType) error {
	if err := f.CheckLevel(command); err != nil {
		return err
	}
	_, err := state.Read(f.guard.ReadOnly(), func(v *state.View) (_ struct{}, err error) {
		switch catalog := f.handlers.catalog; kind := command.Kind.(type) {
		case *statepb.Command_CreateTopic:
			err = catalog.checkCreateTopic(kind.CreateTopic)
		case *statepb.Command_UpdateTopic:
			_, err = catalog.checkUpdateTopic(kind.UpdateTopic)
		case *statepb.Command_DeleteTopic:
			err = catalog.checkDeleteTopic(kind.DeleteTopic.Name)
		case *statepb.Command_CreateGroup:
			err = catalog.checkCreateGroup(kind.CreateGroup)
		case *statepb.Command_UpdateGroup:
			_, err = catalog.checkUpdateGroup(kind.UpdateGroup, command.Connected)
		case *statepb.Command_DeleteGroup:
			_, err = v.Catalog.Group(kind.DeleteGroup.Name)
		case *statepb.Command_Forget:
			_, _, err = v.Catalog.Pair(kind.Forget.Topic, kind.Forget.Group)
		case *statepb.Command_UseNames:
			_, err = f.handlers.registry.checkUseNames(kind.UseNames)
		case *statepb.Command_PutSchedule:
			err = f.handlers.schedules.checkPut(kind.PutSchedule, topicType)
		}
		return struct{}{}, err
	})
	return err
}

// CheckRoom refuses growth that would pass one of the cluster's limits.
func (f *FSM) CheckRoom(growth *apipb.Growth) error {
	_, err := state.Read(f.guard.ReadOnly(), func(v *state.View) (struct{}, error) {
		return struct{}{}, cmp.Or(v.Catalog.CheckRoomForTopics(int(growth.GetTopics())), v.Catalog.CheckRoomForGroups(int(growth.GetGroups())),
			v.CheckRoomForCursors(int(growth.GetSubscriptions())), f.handlers.schedules.checkRoom(int(growth.GetSchedules())))
	})
	return err
}

func (h *scheduleHandler) checkPut(command *statepb.PutSchedule, topicType *apipb.TopicType) (err error) {
	name := command.Schedule.GetName()
	schedule := h.state.Schedules.Get(name)
	if command.Create {
		err = h.checkRoomFor(name)
	} else if schedule == nil {
		err = refusal.ScheduleNotFound(name)
	}
	if err != nil || command.Topic == "" && command.Message == nil {
		return err
	}
	topic, message := h.afterPut(command, schedule)
	return h.checkTopicTakes(topic, name, message, topicType)
}

// The checks below change nothing, and serve both apply and a dry run.

func (h *catalogHandler) checkCreateTopic(command *apipb.TopicRequest) error {
	s := h.state
	if _, exists := s.Catalog.Topics.Get(command.Name); exists {
		return refusal.TopicExists(command.Name)
	}
	return cmp.Or(s.Catalog.CheckRoomForTopics(1), s.CheckShardsOfNew(command), s.Revisions.CheckFree(state.Name{Text: command.Name}))
}

// checkDeleteTopic lets the catalog delete a dead-letter queue that only the shards have.
func (h *catalogHandler) checkDeleteTopic(name string) error {
	if h.state.IsCatalog() && h.state.OwnerOf(name) != nil {
		return nil
	}
	_, err := h.state.Catalog.Topic(name)
	return err
}

// checkUpdateTopic returns nil and no error for a group's dead-letter queue that the update is to
// make, so that its limits can be set before its first dead letter.
func (h *catalogHandler) checkUpdateTopic(command *apipb.TopicRequest) (*statepb.Topic, error) {
	s := h.state
	topic, err := s.Catalog.Topic(command.Name)
	if queues := command.Config.GetQueues(); queues > 0 && s.IsCatalog() && state.IsDeadLetterTopic(command.Name) && queues != limits.QueuesOf(command.Name, topic.GetConfig()) {
		return nil, refusal.DeadLetterQueuesAreFixed(command.Name)
	}
	if err != nil {
		if s.OwnerOf(command.Name) != nil && s.Root.FeatureLevel >= 3 {
			err = cmp.Or(s.Catalog.CheckRoomForTopics(1), s.CheckShardsStay(command, nil), s.Revisions.CheckFree(state.Name{Text: command.Name}))
		}
		return nil, err
	}
	if index, queues := s.Queues.Index(topic.Id), command.Config.GetQueues(); queues > 0 && queues < index.Queues() && index.QueuesInUse() {
		return nil, refusal.FewerQueues(topic.Name, queues, index.Queues())
	}
	return topic, s.CheckShardsStay(command, topic)
}

func (h *catalogHandler) checkCreateGroup(command *apipb.GroupRequest) error {
	if _, exists := h.state.Catalog.Groups.Get(command.Name); exists {
		return refusal.GroupExists(command.Name)
	}
	return cmp.Or(h.state.Catalog.CheckRoomForGroups(1), h.broadcast.checkChange(nil, command, nil),
		h.state.Revisions.CheckFree(state.Name{Text: command.Name, Group: true}))
}

func (h *catalogHandler) checkUpdateGroup(command *apipb.GroupRequest, connected []*statepb.Connected) (*statepb.Group, error) {
	group, err := h.state.Catalog.Group(command.Name)
	if err != nil {
		return nil, err
	}
	return group, cmp.Or(h.state.CheckRosterAllows(group, command.Config), h.broadcast.checkChange(group, command, connected))
}
