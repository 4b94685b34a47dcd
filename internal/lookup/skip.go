package lookup

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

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
	Shard           *uint32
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
	all, err := choose(ByID(ctx, admin, stuck.ID, stuck.Topic), stuck)
	if err != nil {
		return view, err
	}
	view.MessageID = all.Primary().GetDelivery().GetMessage().GetId()
	for _, found := range all.unfinishedBy(stuck.Group, stuck.ClientID) {
		view.Topic, view.Repeat = found.GetDelivery().GetTopic(), false
		request := &apipb.SkipRequest{
			Topic: view.Topic, Group: stuck.Group, ClientId: stuck.ClientID,
			TopicOffset: found.GetTopicOffset(), Shard: views.ShardOf(found.Delivery), MessageId: view.MessageID,
		}
		if _, err := admin.SkipMessage(ctx, request); err != nil {
			return view, err
		}
	}
	if view.Repeat {
		view.Topic, err = all.deadLetteredBy(stuck.Group, stuck.ClientID)
	}
	return view, err
}

// SkipCopy is Skip for the one copy at an offset of the topic. It needs a shard only if several have that id at that offset.
func SkipCopy(ctx context.Context, admin apipb.AdminClient, stuck Stuck, topicOffset uint64) (views.Skipped, error) {
	view := views.Skipped{MessageID: stuck.ID, Topic: stuck.Topic, Group: stuck.Group, Skipped: true}
	request := &apipb.SkipRequest{Topic: stuck.Topic, Group: stuck.Group, ClientId: stuck.ClientID, MessageId: stuck.ID, TopicOffset: topicOffset, Shard: stuck.Shard}
	for message, err := range ByID(ctx, admin, stuck.ID, stuck.Topic) {
		if err != nil { // The skip gives the better refusal.
			request.Shard = stuck.Shard
			break
		}
		at := slices.IndexFunc(message, func(found *apipb.Found) bool {
			return found.GetDelivery().GetTopic() == stuck.Topic && found.TopicOffset != nil && *found.TopicOffset == topicOffset && stuck.allowsShardOf(found)
		})
		if at < 0 {
			continue
		} else if request.Shard != stuck.Shard { // That is the second, and the skip asks for the shard.
			request.Shard = nil
			break
		}
		// A skip of a finished copy succeeds only if that was dead-lettered.
		view.Repeat = !slices.ContainsFunc(statusesFor(message[at], stuck.Group, stuck.ClientID), isUnfinished)
		if stuck.Shard != nil || !message[at].Delivery.Sharded {
			break
		}
		request.Shard = views.ShardOf(message[at].Delivery)
	}
	_, err := admin.SkipMessage(ctx, request)
	return view, err
}

func (s Stuck) allowsShardOf(found *apipb.Found) bool {
	return s.Shard == nil || *s.Shard == found.GetDelivery().GetShard()
}

// mostNamed is how many of the messages that share an id a refusal lists.
const mostNamed = 10

// choose selects one of the messages that share an id, from those that the group has had to do with. It
// never guesses, because a repeated skip would then take the next message.
func choose(matches iter.Seq2[Copies, error], stuck Stuck) (chosen Copies, _ error) {
	var (
		// newest explains why there is nothing to skip, if the group has none of them.
		newest Copies
		places []string
	)
	for match, err := range matches {
		if err != nil {
			return nil, err
		}
		primary := match.Primary()
		if !stuck.allowsShardOf(primary) || stuck.Offset != nil && (primary.TopicOffset == nil || *primary.TopicOffset != uint64(*stuck.Offset)) {
			continue
		}
		if newest == nil {
			newest = match
		}
		if !isStored(primary) || !slices.ContainsFunc(match.statuses(), func(status views.CopyStatus) bool { return status.Group == stuck.Group }) {
			continue
		}
		if len(places) == mostNamed {
			places = append(places, "and more")
			break
		}
		offset := views.FormatOffset(primary.GetTopicOffset(), views.ShardOf(primary.Delivery))
		chosen, places = match, append(places, fmt.Sprintf("%s at offset %s", fault.Quote(primary.GetDelivery().GetTopic()), offset))
	}
	switch id := fault.Quote(stuck.ID); {
	case len(places) == 1:
		return chosen, nil
	case len(places) > 1 && chosen.Primary().Delivery.GetSharded():
		return nil, fault.New(apipb.Code_BAD_REQUEST, "several messages have the id %s, newest first: in %s; choose one with --topic, --offset and --shard", id, strings.Join(places, ", "))
	case len(places) > 1:
		return nil, fault.New(apipb.Code_BAD_REQUEST, "several messages have the id %s, newest first: in %s; choose one with --topic and --offset", id, strings.Join(places, ", "))
	case newest == nil && stuck.Shard != nil:
		return nil, fault.New(apipb.Code_BAD_REQUEST, "no message with the id %s is at that place on shard %d; leave out --offset and --shard to see where they are", id, *stuck.Shard)
	case newest == nil:
		return nil, fault.New(apipb.Code_BAD_REQUEST, "no message with the id %s is at offset %d; leave out --offset to see where they are", id, *stuck.Offset)
	case !isStored(newest.Primary()):
		return nil, fault.New(apipb.Code_FAILED_PRECONDITION, "there is nothing to skip: message %s is no longer stored (%s)", id, views.ExplainRemoval(newest.Primary()))
	}
	return newest, nil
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
