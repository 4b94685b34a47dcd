package group

import (
	"cmp"
	"strings"

	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/cli/views"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// classicView is a group's classic consumers.
type classicView struct {
	Consumers []classicConsumerView `json:"classic_consumers"`
	Conflicts []conflictView        `json:"conflicts"`
	omitted   int
}

type classicConsumerView struct {
	ClientID      string             `json:"client_id"`
	User          string             `json:"user"`
	Kind          string             `json:"kind"`
	Address       string             `json:"address"`
	Language      string             `json:"language"`
	Locks         uint32             `json:"locks"`
	Subscriptions []subscriptionView `json:"subscriptions"`
}

type subscriptionView struct {
	Topic string `json:"topic"`
	// Type is tag or sql.
	Type       string `json:"type"`
	Expression string `json:"expression"`
}

type conflictView struct {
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

func viewClassic(roster *apipb.ClassicRoster) classicView {
	view := classicView{[]classicConsumerView{}, []conflictView{}, int(roster.GetCount()) - len(roster.GetConsumers())}
	for _, consumer := range roster.GetConsumers() {
		row := classicConsumerView{consumer.ClientId, consumer.User, kindWord(consumer.Kind.String()), consumer.Address, consumer.Language, consumer.Locks, []subscriptionView{}}
		for _, subscription := range consumer.Subscriptions {
			shown := subscriptionView{subscription.Topic, "tag", cmp.Or(subscription.Tags, "*")}
			if subscription.Sql != "" {
				shown.Type, shown.Expression = "sql", subscription.Sql
			}
			row.Subscriptions = append(row.Subscriptions, shown)
		}
		view.Consumers = append(view.Consumers, row)
	}
	for _, conflict := range roster.GetConflicts() {
		view.Conflicts = append(view.Conflicts, conflictView{kindWord(conflict.Kind.String()), conflict.Topic, views.OrEmpty(conflict.ClientIds), conflict.Message})
	}
	return view
}

// describeClassic prints a row for each classic consumer, and then their conflicts.
func (v classicView) describeClassic(out *output.Printer) {
	if len(v.Consumers) == 0 {
		return
	}
	out.Linef("")
	table := out.Table("CLASSIC CONSUMER", "KIND", "ADDRESS", "LANGUAGE", "LOCKS", "TOPICS")
	for _, consumer := range v.Consumers {
		var topics []string
		for _, subscription := range consumer.Subscriptions {
			if topics = append(topics, subscription.Topic); subscription.Expression != "*" {
				topics[len(topics)-1] += " (" + subscription.Expression + ")"
			}
		}
		table.Row(consumer.ClientID, consumer.Kind, consumer.Address, consumer.Language, consumer.Locks, strings.Join(topics, ", "))
	}
	table.Print()
	if v.omitted > 0 {
		out.Linef("and %s", units.Count(v.omitted, "other"))
	}
	for _, conflict := range v.Conflicts {
		out.Linef("")
		out.Linef("Conflict: %s.", conflict.Message)
	}
}
