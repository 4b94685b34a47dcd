package message

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/cli/views"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

type skipView struct {
	MessageID string `json:"message_id"`
	Topic     string `json:"topic"`
	Group     string `json:"group"`
	Skipped   bool   `json:"skipped"`
	Repeat    bool   `json:"repeat"`
}

func (s skipView) String() string {
	text := fmt.Sprintf("dead-lettered %s of %s for group %s", s.MessageID, s.Topic, s.Group)
	if s.Repeat {
		text += views.RepeatNote
	}
	return text
}

func skipCommand(env *cmdutil.Env) *cobra.Command {
	var (
		group, topic, clientID string
		offset                 *int64
	)
	cmd := &cobra.Command{
		Use: "skip ID", Short: "Dead-letter a message that a group is stuck on",
		Long: `Move a message to a group's dead letters, wherever it waits, so that those behind it go on.
Other groups keep it. It is safe to repeat, and "ferry dlq redrive" brings it back. In a
broadcast group it is skipped for each client that has not finished it, or only for --client.`,
		Example: cmdutil.Examples(`ferry message skip "$id" --group billing`),
	}
	env.AddGroupFlag(cmd, &group)
	env.AddTopicFlag(cmd, &topic, "look only in this topic")
	cmdutil.AddClientIDFlag(cmd, &clientID, "skip it only for this client of a broadcast group")
	flagtype.Number[int64](0, math.MaxInt64).OptionalVar(cmd.Flags(), &offset, "offset", "which message, if clients gave the id to several")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if group == "" {
			return cmdutil.Usagef("--group is required: a message is skipped for one group")
		}
		described, err := cluster.DescribeGroup(ctx, &apipb.Name{Name: group})
		if err != nil {
			return err
		}
		if clientID != "" && !described.Config.GetBroadcast() {
			return fmt.Errorf("the group %s is no broadcast group, so its clients share one place; leave out --client", fault.Quote(group))
		}
		matches, err := findByID(ctx, cluster, args[0], topic)
		if err != nil {
			return err
		}
		all, err := chooseByOffset(matches, offset)
		if err != nil {
			return err
		}
		view := skipView{MessageID: args[0], Group: group, Skipped: true, Repeat: true}
		for _, found := range all.unfinishedBy(group, clientID) {
			view.Topic, view.Repeat = found.GetDelivery().GetTopic(), false
			request := &apipb.SkipRequest{Topic: view.Topic, Group: group, ClientId: clientID, TopicOffset: found.GetTopicOffset(), MessageId: args[0]}
			if _, err := cluster.SkipMessage(ctx, request); err != nil {
				return err
			}
		}
		if view.Repeat {
			view.Topic, err = all.deadLetteredBy(group, clientID)
		}
		if err == nil {
			env.Report(view, "%v", view)
		}
		return err
	})
}

// chooseByOffset selects one of the messages that share an id. It never guesses, because a
// repeated skip would then take the next message.
func chooseByOffset(matches []copies, offset *int64) (copies, error) {
	var offsets []uint64
	for _, match := range matches {
		at := match.primary().TopicOffset
		if offset == nil && len(matches) == 1 || offset != nil && at != nil && *at == uint64(*offset) {
			return match, nil
		} else if at != nil {
			offsets = append(offsets, *at)
		}
	}
	return nil, fmt.Errorf("the messages with this id are at the offsets %v, in the order that `ferry message get` shows; give one with --offset", offsets)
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
func (c copies) unfinishedBy(group, clientID string) (unfinished copies) {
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
func (c copies) deadLetteredBy(group, clientID string) (topic string, err error) {
	primary := c.primary()
	id, topic := fault.Quote(primary.GetDelivery().GetMessage().GetId()), primary.GetDelivery().GetTopic()
	for _, found := range c {
		switch statuses, delivery := statusesFor(found, group, clientID), found.GetDelivery(); {
		case delivery.GetTopic() == limits.DeadLetterPrefix+group && (clientID == "" || delivery.GetOrigin().GetClientId() == clientID):
			return delivery.GetOrigin().GetTopic(), nil
		case len(statuses) == 0:
		case slices.ContainsFunc(statuses, func(status *apipb.Fate) bool { return status.State == apipb.GroupState_GROUP_STATE_DEAD_LETTERED }):
			return delivery.GetTopic(), nil
		default:
			return "", fmt.Errorf("there is nothing to skip: the group %s has finished message %s (%s)",
				fault.Quote(group), id, explainStatus(statuses[0], views.Message{}))
		}
	}
	switch primary.State {
	case apipb.MessageState_MESSAGE_STATE_SCHEDULED:
		return "", fmt.Errorf("message %s is scheduled, so no group has it yet; to drop it for all, run `ferry timer cancel %s %s`", id, topic, primary.Handle)
	case apipb.MessageState_MESSAGE_STATE_HALF:
		return "", fmt.Errorf("message %s is a half message, so no group has it yet; to drop it for all, run `ferry txn rollback %s`", id, primary.Handle)
	default:
		if clientID != "" {
			return "", fmt.Errorf("the group %s has no client %s that reads the topic %s; see `ferry group describe`", fault.Quote(group), fault.Quote(clientID), fault.Quote(topic))
		}
		return "", fmt.Errorf("the group %s has not read the topic %s, which holds message %s; see who has with `ferry message get`",
			fault.Quote(group), fault.Quote(topic), id)
	}
}
