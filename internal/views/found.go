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
	State         string           `json:"state"`
	Offset        *uint64          `json:"offset"`
	Due           *string          `json:"due"`
	VisibleAt     *string          `json:"visible_at"`
	MessageGroup  string           `json:"message_group"`
	LiteTopic     string           `json:"lite_topic"`
	Priority      *int32           `json:"priority"`
	Flag          int32            `json:"flag"`
	Handle        string           `json:"handle"`
	TransactionID string           `json:"transaction_id"`
	OriginTopic   string           `json:"origin_topic"`
	Groups        []DeliveryStatus `json:"groups"`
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

	// Explanation is the result of ExplainStatus.
	Explanation string `json:"-"`
}

// NewFound returns the view of a message, from the copy that represents it and its latest statuses.
// The body is cut to maxBody bytes, unless that is 0.
func NewFound(found *apipb.Found, statuses []*apipb.Fate, maxBody int) Found {
	message := newPreview(found.Delivery, maxBody)
	view := Found{
		Message: message, State: EnumName(found.State, "MESSAGE_STATE_"), OriginTopic: found.Delivery.GetOrigin().GetTopic(),
		MessageGroup: message.MessageGroup, LiteTopic: message.LiteTopic, Priority: message.Priority, Flag: message.Flag, Groups: []DeliveryStatus{},
	}
	if message.Due != "" {
		view.Due = &message.Due
	}
	switch found.State {
	case apipb.MessageState_MESSAGE_STATE_VISIBLE:
		view.Offset, view.VisibleAt = &message.Offset, &message.VisibleAt
	case apipb.MessageState_MESSAGE_STATE_SCHEDULED:
		view.Handle = found.Handle
	case apipb.MessageState_MESSAGE_STATE_HALF:
		view.TransactionID = found.Handle
	}
	for _, status := range statuses {
		view.Groups = append(view.Groups, newDeliveryStatus(status, message))
	}
	return view
}

func newDeliveryStatus(status *apipb.Fate, message Message) DeliveryStatus {
	view := DeliveryStatus{
		Group: status.Group, ClientID: status.ClientId, State: EnumName(status.State, "GROUP_STATE_"), Attempt: status.Attempt, Holder: status.Holder, BlockedBy: status.BlockedBy,
		Explanation: ExplainStatus(status, message),
	}
	if status.NextVisibleMs != nil {
		view.NextVisible = new(units.FormatTime(*status.NextVisibleMs))
	}
	return view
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

// Cells returns its row in a table.
func (f Found) Cells() []any {
	var groups []string
	for _, status := range f.Groups {
		groups = append(groups, status.Group+"="+status.State)
	}
	// For a broadcast group, show each distinct state of its clients once.
	groups = slices.Compact(slices.Sorted(slices.Values(groups)))
	return append([]any{f.MessageID, f.StoredAt, f.State, strings.Join(groups, ",")}, f.ContentCells()...)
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
