package lookup

import (
	"context"
	"slices"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// Stuck names a message that a group has not finished.
type Stuck struct {
	ID, Group string
	// The rest narrow the choice, and may be unset. Offset tells apart messages that share an id.
	Topic, ClientID string
	Offset          *int64
}

// Skip dead-letters a message for a group, wherever it waits. It is idempotent.
func Skip(ctx context.Context, admin apipb.AdminClient, stuck Stuck) (views.Skipped, error) {
	view := views.Skipped{MessageID: stuck.ID, Group: stuck.Group, Skipped: true, Repeat: true}
	described, err := admin.DescribeGroup(ctx, &apipb.Name{Name: stuck.Group})
	if err != nil {
		return view, err
	}
	if stuck.ClientID != "" && !described.Config.GetBroadcast() {
		return view, fault.New(apipb.Code_BAD_REQUEST, "the group %s is no broadcast group, so its clients share one place; leave out --client", fault.Quote(stuck.Group))
	}
	matches, err := ByID(ctx, admin, stuck.ID, stuck.Topic)
	if err != nil {
		return view, err
	}
	all, err := chooseByOffset(matches, stuck.Offset)
	if err != nil {
		return view, err
	}
	view.MessageID = all.Primary().GetDelivery().GetMessage().GetId()
	for _, found := range all.unfinishedBy(stuck.Group, stuck.ClientID) {
		view.Topic, view.Repeat = found.GetDelivery().GetTopic(), false
		request := &apipb.SkipRequest{Topic: view.Topic, Group: stuck.Group, ClientId: stuck.ClientID, TopicOffset: found.GetTopicOffset(), MessageId: view.MessageID}
		if _, err := admin.SkipMessage(ctx, request); err != nil {
			return view, err
		}
	}
	if view.Repeat {
		view.Topic, err = all.deadLetteredBy(stuck.Group, stuck.ClientID)
	}
	return view, err
}

// SkipCopy is Skip for the one copy at an offset of the topic.
func SkipCopy(ctx context.Context, admin apipb.AdminClient, stuck Stuck, topicOffset uint64) (views.Skipped, error) {
	view := views.Skipped{MessageID: stuck.ID, Topic: stuck.Topic, Group: stuck.Group, Skipped: true}
	// The look-up only tells a repeat. If it fails, the skip gives the better refusal.
	matches, err := ByID(ctx, admin, stuck.ID, stuck.Topic)
	// A skip of a finished copy succeeds only if that was dead-lettered.
	view.Repeat = err == nil && !slices.ContainsFunc(slices.Concat(matches...), func(found *apipb.Found) bool {
		return found.GetDelivery().GetTopic() == stuck.Topic && found.GetTopicOffset() == topicOffset &&
			slices.ContainsFunc(statusesFor(found, stuck.Group, stuck.ClientID), isUnfinished)
	})
	_, err = admin.SkipMessage(ctx, &apipb.SkipRequest{Topic: stuck.Topic, Group: stuck.Group, ClientId: stuck.ClientID, MessageId: stuck.ID, TopicOffset: topicOffset})
	return view, err
}

// chooseByOffset selects one of the messages that share an id. It never guesses, because a
// repeated skip would then take the next message.
func chooseByOffset(matches []Copies, offset *int64) (Copies, error) {
	newest := matches[0]
	if matches = slices.DeleteFunc(matches, func(match Copies) bool { return !isStored(match.Primary()) }); len(matches) == 0 {
		return nil, fault.New(apipb.Code_FAILED_PRECONDITION, "there is nothing to skip: message %s is no longer stored (%s)",
			fault.Quote(newest.Primary().GetDelivery().GetMessage().GetId()), views.ExplainRemoval(newest.Primary()))
	}
	var offsets []uint64
	for _, match := range matches {
		at := match.Primary().TopicOffset
		if offset == nil && len(matches) == 1 || offset != nil && at != nil && *at == uint64(*offset) {
			return match, nil
		} else if at != nil {
			offsets = append(offsets, *at)
		}
	}
	return nil, fault.New(apipb.Code_BAD_REQUEST, "the messages with this id are at the offsets %v, in the order that `ferry message get` shows; give one with --offset", offsets)
}

// statusesFor returns a copy's delivery status in a group. A broadcast group has one for each
// client, unless clientID selects one. There is none if the copy is not visible, the group does
// not read it, or it was redriven to another group.
func statusesFor(found *apipb.Found, group, clientID string) []*apipb.Fate {
	if isRedriven(found) && found.RedrivenTo != group || found.State != apipb.MessageState_MESSAGE_STATE_VISIBLE {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(found.Fates), func(status *apipb.Fate) bool {
		return status.Group != group || clientID != "" && status.ClientId != clientID
	})
}

func isUnfinished(status *apipb.Fate) bool {
	switch status.State {
	case apipb.GroupState_GROUP_STATE_READY, apipb.GroupState_GROUP_STATE_IN_FLIGHT, apipb.GroupState_GROUP_STATE_BACKOFF,
		apipb.GroupState_GROUP_STATE_BLOCKED, apipb.GroupState_GROUP_STATE_UNSUBSCRIBED, apipb.GroupState_GROUP_STATE_AWAITING_FILTER:
		return true
	default:
		return false
	}
}

// unfinishedBy returns the newest copy that a group, or each of its clients, has yet to finish.
func (c Copies) unfinishedBy(group, clientID string) (unfinished Copies) {
	served := make(map[string]bool)
	for _, found := range c {
		before := len(served)
		for _, status := range statusesFor(found, group, clientID) {
			if isUnfinished(status) {
				served[status.ClientId] = true
			}
		}
		if len(served) > before {
			unfinished = append(unfinished, found)
		}
	}
	return unfinished
}

// deadLetteredBy returns the topic from which a group has dead-lettered the message. Otherwise its
// error says why there is nothing to skip.
func (c Copies) deadLetteredBy(group, clientID string) (topic string, err error) {
	primary := c.Primary()
	id, topic := fault.Quote(primary.GetDelivery().GetMessage().GetId()), primary.GetDelivery().GetTopic()
	for _, found := range c {
		switch statuses, delivery := statusesFor(found, group, clientID), found.GetDelivery(); {
		case !isStored(found):
		case delivery.GetTopic() == limits.DeadLetterPrefix+group && (clientID == "" || delivery.GetOrigin().GetClientId() == clientID):
			return delivery.GetOrigin().GetTopic(), nil
		case len(statuses) == 0:
		case slices.ContainsFunc(statuses, func(status *apipb.Fate) bool { return status.State == apipb.GroupState_GROUP_STATE_DEAD_LETTERED }):
			return delivery.GetTopic(), nil
		default:
			return "", fault.New(apipb.Code_FAILED_PRECONDITION, "there is nothing to skip: the group %s has finished message %s (%s)",
				fault.Quote(group), id, views.ExplainStatus(statuses[0], views.Message{}))
		}
	}
	switch primary.State {
	case apipb.MessageState_MESSAGE_STATE_SCHEDULED:
		return "", fault.New(apipb.Code_FAILED_PRECONDITION, "message %s is scheduled, so no group has it yet; to drop it for all, run `ferry timer cancel %s %s`", id, topic, primary.Handle)
	case apipb.MessageState_MESSAGE_STATE_HALF:
		return "", fault.New(apipb.Code_FAILED_PRECONDITION, "message %s is a half message, so no group has it yet; to drop it for all, run `ferry txn rollback %s`", id, primary.Handle)
	default:
		if clientID != "" {
			return "", fault.New(apipb.Code_FAILED_PRECONDITION, "the group %s has no client %s that reads the topic %s; see `ferry group describe`", fault.Quote(group), fault.Quote(clientID), fault.Quote(topic))
		}
		return "", fault.New(apipb.Code_FAILED_PRECONDITION, "the group %s has not read the topic %s, which holds message %s; see who has with `ferry message get`",
			fault.Quote(group), fault.Quote(topic), id)
	}
}
