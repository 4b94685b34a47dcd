package views

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// Found is a message with its delivery status in each group. Its fields shadow the omitempty
// fields of Message, so that the JSON always has them.
type Found struct {
	Message
	State          string           `json:"state"`
	Offset         *uint64          `json:"offset"`
	Due            *string          `json:"due"`
	VisibleAt      *string          `json:"visible_at"`
	MessageGroup   string           `json:"message_group"`
	LiteTopic      string           `json:"lite_topic"`
	Priority       *int32           `json:"priority"`
	Flag           int32            `json:"flag"`
	Handle         string           `json:"handle"`
	TransactionID  string           `json:"transaction_id"`
	OriginTopic    string           `json:"origin_topic"`
	BornHost       string           `json:"born_host"`
	SentAt         *string          `json:"sent_at" doc:"When the original was stored, even if this is a dead letter or a redriven copy. Null if that is not known."`
	FirstVisibleAt *string          `json:"first_visible_at" doc:"When the original became visible."`
	Removal        string           `json:"removal" doc:"If the state is cancelled, rolled_back or deleted: cancelled_by_handle, cancelled_by_key, replaced, rolled_back, purged or expired. Only the id, keys and times are then known."`
	RemovedAt      *string          `json:"removed_at"`
	Groups         []DeliveryStatus `json:"groups"`
	PartlyHidden   bool             `json:"partly_hidden,omitempty" doc:"Your grants hide some of the groups that read it."`

	// RemovalExplanation is the result of ExplainRemoval.
	RemovalExplanation string `json:"-"`
}

// DeliveryStatus is what became of a message in one group.
type DeliveryStatus struct {
	Group       string  `json:"group"`
	ClientID    string  `json:"client_id,omitempty"`
	State       string  `json:"state"`
	Attempt     uint32  `json:"attempt"`
	Holder      string  `json:"holder"`
	NextVisible *string `json:"next_visible"`
	BlockedBy   string  `json:"blocked_by"`

	BlockedByKeys    []string `json:"blocked_by_keys,omitempty"`
	BlockedByOffset  *uint64  `json:"blocked_by_offset,omitempty" doc:"The topic_offset of blocked_by."`
	Topic            string   `json:"topic" doc:"Where the group reads it: its own topic, or a dead-letter queue."`
	TopicOffset      *uint64  `json:"topic_offset" doc:"Where the group's latest copy is in that topic, even if it is in a lite topic. Null if only its dead letter is left."`
	DeadLetterOffset *uint64  `json:"dead_letter_offset,omitempty" doc:"Where it is in the group's dead letters."`
	History          []Event  `json:"history" doc:"Oldest first. Empty for a message that was acked at its first attempt."`
	HistoryOmitted   uint64   `json:"history_omitted,omitempty" doc:"How many events were not kept, after the first four."`

	// Explanation is the result of ExplainStatus.
	Explanation string `json:"-"`
}

// CopyStatus is a delivery status with the place of the copy that it describes.
type CopyStatus struct {
	*apipb.Fate
	Topic string
	// Offset is nil if the copy is gone, and LetterOffset unless it has a dead letter.
	Offset, LetterOffset *uint64
}

// NewFound returns the view of a message, from the copy that represents it and its latest statuses.
// The body is cut to maxBody bytes, unless that is 0.
func NewFound(found *apipb.Found, statuses []CopyStatus, maxBody int) Found {
	message := newPreview(found.Delivery, maxBody)
	view := Found{
		Message: message, State: EnumName(found.State, "MESSAGE_STATE_"), OriginTopic: found.Delivery.GetOrigin().GetTopic(),
		MessageGroup: message.MessageGroup, LiteTopic: message.LiteTopic, Priority: message.Priority, Flag: message.Flag, Groups: []DeliveryStatus{},
		BornHost: found.Delivery.GetMessage().GetBornHost(), SentAt: &message.StoredAt,
	}
	if message.Due != "" {
		view.Due = &message.Due
	}
	switch found.State {
	case apipb.MessageState_MESSAGE_STATE_VISIBLE:
		view.Offset, view.VisibleAt, view.FirstVisibleAt = &message.Offset, &message.VisibleAt, &message.VisibleAt
	case apipb.MessageState_MESSAGE_STATE_SCHEDULED:
		view.Handle = found.Handle
	case apipb.MessageState_MESSAGE_STATE_HALF:
		view.TransactionID = found.Handle
	case apipb.MessageState_MESSAGE_STATE_CANCELLED, apipb.MessageState_MESSAGE_STATE_ROLLED_BACK, apipb.MessageState_MESSAGE_STATE_DELETED:
		view.Removal, view.RemovedAt, view.RemovalExplanation = EnumName(found.Removal, "REMOVAL_"), timeIfKnown(found.RemovedMs), ExplainRemoval(found)
		view.Body = nil
	}
	if view.OriginTopic != "" || found.RedrivenTo != "" {
		view.SentAt, view.FirstVisibleAt = timeIfKnown(found.OriginalStoredMs), timeIfKnown(found.OriginalVisibleMs)
	}
	for _, status := range statuses {
		view.Groups = append(view.Groups, newDeliveryStatus(status, message))
	}
	return view
}

func timeIfKnown(unixMillis int64) *string {
	if unixMillis == 0 {
		return nil
	}
	return new(units.FormatTime(unixMillis))
}

func newDeliveryStatus(status CopyStatus, message Message) DeliveryStatus {
	return DeliveryStatus{
		Group: status.Group, ClientID: status.ClientId, State: EnumName(status.State, "GROUP_STATE_"), Attempt: status.Attempt, Holder: status.Holder,
		NextVisible: timeIfKnown(status.GetNextVisibleMs()), BlockedBy: status.BlockedBy, BlockedByKeys: status.BlockerKeys, BlockedByOffset: status.BlockerOffset,
		Topic: status.Topic, TopicOffset: status.Offset, DeadLetterOffset: status.LetterOffset,
		History: newEvents(status.History), HistoryOmitted: status.History.GetOmitted(), Explanation: ExplainStatus(status.Fate, message),
	}
}

// ExplainStatus says why a message waits in a group, or how it ended there.
func ExplainStatus(status *apipb.Fate, message Message) string {
	switch until := units.FormatTime(status.GetNextVisibleMs()); status.State {
	case apipb.GroupState_GROUP_STATE_READY:
		return "waits for a consumer to poll"
	case apipb.GroupState_GROUP_STATE_IN_FLIGHT:
		if status.NextVisibleMs == nil {
			return "a classic consumer has pulled it from " + status.Holder + ", and has not committed past it"
		}
		return cmp.Or(status.Holder, "a consumer") + " has it, and has not acked; its lease runs until " + until
	case apipb.GroupState_GROUP_STATE_BACKOFF:
		return "a consumer failed it or put it off; it comes back at " + until
	case apipb.GroupState_GROUP_STATE_BLOCKED:
		if message.LiteTopic != "" {
			return "waits for " + status.BlockedBy + ", which is ahead of it in the lite topic " + message.LiteTopic
		}
		if message.MessageGroup == "" {
			return "waits for " + status.BlockedBy + ", which is ahead of it in a queue that the group reads in order"
		}
		return "waits for " + status.BlockedBy + ", which is ahead of it in the message group " + message.MessageGroup
	case apipb.GroupState_GROUP_STATE_UNSUBSCRIBED:
		return "waits for a consumer to subscribe to the lite topic " + message.LiteTopic
	case apipb.GroupState_GROUP_STATE_ACKED:
		return "a consumer acked it"
	case apipb.GroupState_GROUP_STATE_DEAD_LETTERED:
		return "it went to the group's dead letters"
	case apipb.GroupState_GROUP_STATE_DELETED:
		return "it was dead-lettered, and its dead letter has been deleted"
	case apipb.GroupState_GROUP_STATE_REDRIVEN:
		return "its dead letter was redriven, and the redriven copy is no longer stored"
	case apipb.GroupState_GROUP_STATE_FILTERED:
		if status.ClientId != "" {
			return "the client's filter did not match it"
		}
		return "none of the group's filters matched it"
	case apipb.GroupState_GROUP_STATE_AWAITING_FILTER:
		return "waits for a consumer whose filter matches it"
	case apipb.GroupState_GROUP_STATE_NOT_LITE:
		return "it is in no lite topic, and the group reads only those"
	case apipb.GroupState_GROUP_STATE_NO_CLIENT:
		return "no client of this broadcast group reads the topic now, and a new one starts past it"
	case apipb.GroupState_GROUP_STATE_SKIPPED:
		if status.ClientId != "" {
			return "the client connected after it, or was reset past it"
		}
		return "the group started, or was reset, past it"
	}
	return ""
}

// FoundHeader names the columns of Found.Cells.
var FoundHeader = append([]string{"MESSAGE ID", "TOPIC", "STORED", "STATE", "GROUPS"}, ContentHeader...)

// Cells returns its row in a table.
func (f Found) Cells() []any {
	var groups []string
	for _, status := range f.Groups {
		groups = append(groups, status.Group+"="+status.State)
	}
	// For a broadcast group, show each distinct state of its clients once.
	groups = slices.Compact(slices.Sorted(slices.Values(groups)))
	if f.PartlyHidden {
		groups = append(groups, "(some hidden)")
	}
	content := f.ContentCells()
	if f.RemovedAt != nil {
		content[len(content)-1] = "(" + f.RemovalExplanation + ")"
	}
	return append([]any{f.MessageID, f.Topic, f.StoredAt, f.State, strings.Join(groups, ",")}, content...)
}

// Skipped is the result of skipping a message.
type Skipped struct {
	MessageID string `json:"message_id"`
	Topic     string `json:"topic"`
	Group     string `json:"group"`
	Skipped   bool   `json:"skipped"`
	Repeat    bool   `json:"repeat"`
}

func (s Skipped) String() string {
	text := fmt.Sprintf("dead-lettered %s of %s for group %s", s.MessageID, s.Topic, s.Group)
	if s.Repeat {
		text += RepeatNote
	}
	return text
}
