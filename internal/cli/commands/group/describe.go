package group

import (
	"strings"

	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

var unheardNotes = map[string]string{
	"new_leader": " (the leader is new, and may not have heard from every consumer yet)",
	"busy":       " (none has called lately, but one holds messages and may be busy with them)",
}

func describe(out *output.Printer, g views.GroupDetail) {
	var backoff []string
	for _, step := range g.BackoffMs {
		backoff = append(backoff, units.FormatMillis(step))
	}
	table := out.Table()
	table.Row("Name", g.Name)
	table.Row("Created", g.Created)
	if g.PartlyHidden {
		table.Row("Hidden", "topics that you have no grant on; the totals leave them out")
	}
	table.Row("Backlog", g.Backlog)
	table.Row("In flight", g.InFlight)
	table.Row("Oldest", units.FormatAge(g.OldestAgeMs))
	table.Row("Dead letters", g.DeadLettersCell())
	if g.Broadcast {
		table.Row("Clients", g.BroadcastClients)
		table.Row("Broadcast", "a client keeps its place while silent for "+units.FormatMillis(g.BroadcastTimeoutMs))
	} else {
		table.Row("Clients", strings.TrimSpace(strings.Join(g.ClientIDs, ", ")+unheardNotes[g.ClientsUnheard]))
	}
	table.Row("Max attempts", g.MaxAttempts)
	table.Row("Backoff", strings.Join(backoff, ","))
	table.Row("Max hold", units.FormatMillis(g.MaxHoldMs))
	table.Row("Start", g.Start)
	table.Row("FIFO", g.Fifo)
	if g.OrderBatch > 0 {
		table.Row("Order batch", g.OrderBatch)
	}
	if g.LiteParentHidden {
		g.LiteParent = "(hidden by your grants)"
	}
	table.Row("Lite parent", g.LiteParent)
	table.Row("Exclusive", g.Exclusive)
	table.Row("Lite quota", g.LiteQuota)
	table.Print()

	if len(g.Topics) > 0 {
		out.Linef("")
	}
	table = out.Table("TOPIC", "BACKLOG", "IN FLIGHT", "OLDEST")
	for _, progress := range g.Topics {
		table.Row(progress.Topic, progress.Backlog, progress.InFlight, units.FormatAge(progress.OldestAgeMs))
	}
	table.Print()
	describeFilters(out, g)
	describeBroadcastClients(out, g)
	describeClassic(out, g.Classic)
}

// describeBroadcastClients prints a row for each topic of each client of a broadcast group.
func describeBroadcastClients(out *output.Printer, g views.GroupDetail) {
	if len(g.BroadcastMembers) == 0 {
		return
	}
	out.Linef("")
	table := out.Table("CLIENT", "CONNECTED", "SILENT FOR", "TOPIC", "BACKLOG", "IN FLIGHT", "OLDEST", "FILTER")
	for _, member := range g.BroadcastMembers {
		silent := units.FormatAge(member.SilentMs - member.SilentMs%1000)
		if len(member.Topics) == 0 {
			table.Row(member.ClientID, member.Connected, silent, "", "", "", "", "")
		}
		for _, progress := range member.Topics {
			var filters []string
			for _, filter := range progress.Filters {
				filters = append(filters, filter.Expression)
			}
			table.Row(member.ClientID, member.Connected, silent, progress.Topic, progress.Backlog, progress.InFlight, units.FormatAge(progress.OldestAgeMs), strings.Join(filters, "; "))
		}
	}
	table.Print()
	if more := int(g.BroadcastClients) - len(g.BroadcastMembers); more > 0 {
		out.Linef("and %s with no greater backlog", units.Count(more, "client"))
	}
}

// describeFilters prints nothing for a group that takes every message.
func describeFilters(out *output.Printer, g views.GroupDetail) {
	table, selective := out.Table("TOPIC", "FILTER", "WAITING", "UNUSED FOR"), false
	for _, progress := range g.Topics {
		for _, filter := range progress.Filters {
			if len(progress.Filters) > 1 || filter.Expression != "*" {
				selective = true
				// Round down to minutes: a filter counts as unused as soon as another filter
				// polls, so short times are noise.
				table.Row(progress.Topic, filter.Expression, filter.Waiting, units.FormatAge(filter.UnusedMs-filter.UnusedMs%60_000))
			}
		}
	}
	if selective {
		out.Linef("")
		table.Print()
	}
}
