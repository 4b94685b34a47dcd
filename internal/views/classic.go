package views

import (
	"cmp"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Classic is a group's classic consumers.
type Classic struct {
	Consumers []ClassicConsumer `json:"classic_consumers"`
	Conflicts []Conflict        `json:"conflicts"`
	// Omitted counts the consumers that the list has no room for.
	Omitted int `json:"classic_consumers_omitted,omitempty"`
}

// ClassicConsumer is a consumer that uses the classic protocol.
type ClassicConsumer struct {
	ClientID      string         `json:"client_id"`
	User          string         `json:"user"`
	Kind          string         `json:"kind"`
	Address       string         `json:"address"`
	Language      string         `json:"language"`
	Locks         uint32         `json:"locks"`
	Subscriptions []Subscription `json:"subscriptions"`
}

// Subscription is a classic consumer's filter on a topic.
type Subscription struct {
	Topic string `json:"topic"`
	// Type is tag or sql.
	Type       string `json:"type"`
	Expression string `json:"expression"`
}

// Conflict is a disagreement among classic consumers.
type Conflict struct {
	Kind      string   `json:"kind"`
	Topic     string   `json:"topic"`
	ClientIDs []string `json:"client_ids"`
	Message   string   `json:"message"`
}

// kindWord turns CONFLICT_KIND_CLIENT_ID into client_id.
func kindWord(name string) string {
	_, word, _ := strings.Cut(name, "_KIND_")
	return strings.ToLower(word)
}

func newClassic(roster *apipb.ClassicRoster) Classic {
	view := Classic{[]ClassicConsumer{}, []Conflict{}, int(roster.GetCount()) - len(roster.GetConsumers())}
	for _, consumer := range roster.GetConsumers() {
		row := ClassicConsumer{consumer.ClientId, consumer.User, kindWord(consumer.Kind.String()), consumer.Address, consumer.Language, consumer.Locks, []Subscription{}}
		for _, subscription := range consumer.Subscriptions {
			shown := Subscription{subscription.Topic, "tag", cmp.Or(subscription.Tags, "*")}
			if subscription.Sql != "" {
				shown.Type, shown.Expression = "sql", subscription.Sql
			}
			row.Subscriptions = append(row.Subscriptions, shown)
		}
		view.Consumers = append(view.Consumers, row)
	}
	for _, conflict := range roster.GetConflicts() {
		view.Conflicts = append(view.Conflicts, Conflict{kindWord(conflict.Kind.String()), conflict.Topic, OrEmpty(conflict.ClientIds), conflict.Message})
	}
	return view
}
