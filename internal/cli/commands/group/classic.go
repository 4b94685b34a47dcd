package group

import (
	"strings"

	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

// describeClassic prints a row for each classic consumer, and then their conflicts.
func describeClassic(out *output.Printer, v views.Classic) {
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
	if v.Omitted > 0 {
		out.Linef("and %s", units.Count(v.Omitted, "other"))
	}
	for _, conflict := range v.Conflicts {
		out.Linef("")
		out.Linef("Conflict: %s.", conflict.Message)
	}
}
