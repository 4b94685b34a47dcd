package views

import (
	"encoding/base64"
	"unicode/utf8"

	"github.com/ferrymq/ferry/internal/inflate"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// ExportedLetter is a dead letter as a line of a file for `ferry send --file`. It has no id of its own,
// since inside the dedup window a send with the old one would be dropped as a repeat.
type ExportedLetter struct {
	Body         string            `json:"body,omitempty"`
	BodyBase64   string            `json:"body_base64,omitempty"`
	Tag          string            `json:"tag,omitempty"`
	Keys         []string          `json:"keys,omitempty"`
	Properties   map[string]string `json:"properties,omitempty"`
	MessageGroup string            `json:"message_group,omitempty"`
	LiteTopic    string            `json:"lite_topic,omitempty"`
	Priority     *int32            `json:"priority,omitempty"`
	At           string            `json:"at,omitempty" doc:"The due time of a delayed message, which has passed. A delay topic takes no message without one."`
	DeadLetter   LetterSource      `json:"dead_letter"`
}

// LetterSource says which dead letter a line was. A send keeps only Flag and Gzip.
type LetterSource struct {
	MessageID   string  `json:"message_id"`
	Offset      uint64  `json:"offset"`
	Shard       *uint32 `json:"shard,omitempty"`
	OriginTopic string  `json:"origin_topic"`
	Attempts    uint32  `json:"attempts"`
	ClientID    string  `json:"client_id,omitempty"`
	VisibleAt   string  `json:"visible_at"`
	Flag        int32   `json:"flag,omitempty"`
	Gzip        bool    `json:"gzip,omitempty" doc:"The body is still compressed, since it is damaged, or too large to send otherwise."`
}

// NewExportedLetter converts from the admin API.
func NewExportedLetter(delivery *apipb.Delivery) ExportedLetter {
	message, origin := delivery.Message, delivery.Origin
	line := ExportedLetter{
		Tag: message.Tag, Keys: message.Keys, Properties: message.Properties,
		MessageGroup: message.MessageGroup, LiteTopic: message.LiteTopic, Priority: message.Priority,
		DeadLetter: LetterSource{
			MessageID: message.Id, Offset: delivery.Offset, Shard: ShardOf(delivery), OriginTopic: origin.GetTopic(), Attempts: origin.GetAttempts(), ClientID: origin.GetClientId(),
			VisibleAt: units.FormatTime(delivery.VisibleMs), Flag: message.Flag, Gzip: message.Gzip,
		},
	}
	// A schedule's message has a due time beside its type, which a send may not.
	if message.DueMs != nil && line.MessageGroup == "" && line.LiteTopic == "" && message.GetPriority() == 0 {
		line.At = units.FormatTime(*message.DueMs)
	}
	body := message.Body
	if message.Gzip {
		if plain, err := inflate.Start(body, limits.BodyBytes+1); err == nil && len(plain) > 0 && len(plain) <= limits.BodyBytes {
			body, line.DeadLetter.Gzip = plain, false
		}
	}
	if utf8.Valid(body) {
		line.Body = string(body)
	} else {
		line.BodyBase64 = base64.StdEncoding.EncodeToString(body)
	}
	return line
}
