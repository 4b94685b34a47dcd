package group

import (
	"cmp"
	"strings"

	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/cli/views"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

type groupView struct {
	Name        string  `json:"name"`
	Created     string  `json:"created"`
	Backlog     uint64  `json:"backlog"`
	InFlight    uint64  `json:"in_flight"`
	DeadLetters uint64  `json:"dead_letters"`
	OldestAgeMs int64   `json:"oldest_age_ms"`
	MaxAttempts uint32  `json:"max_attempts"`
	BackoffMs   []int64 `json:"backoff_ms"`
	MaxHoldMs   int64   `json:"max_hold_ms"`
	Start       string  `json:"start"`
	Fifo        bool    `json:"fifo"`
	OrderBatch  uint32  `json:"order_batch"`
	LiteParent  string  `json:"lite_parent"`
	Exclusive   bool    `json:"exclusive"`
	LiteQuota   uint32  `json:"lite_quota"`
	// BroadcastTimeoutMs and BroadcastClients are 0 unless Broadcast is set.
	Broadcast          bool   `json:"broadcast"`
	BroadcastTimeoutMs int64  `json:"broadcast_timeout_ms"`
	BroadcastClients   uint32 `json:"broadcast_clients"`
	// PartlyHidden is set if the totals leave out topics on which the user has no grant.
	PartlyHidden bool   `json:"partly_hidden"`
	Error        string `json:"error,omitempty"`
}

type fullGroupView struct {
	groupView
	Clients          int                   `json:"clients"`
	ClientIDs        []string              `json:"client_ids"`
	Topics           []progressView        `json:"topics"`
	BroadcastMembers []broadcastClientView `json:"places"`
	classicView
}

// broadcastClientView is one client of a broadcast group.
type broadcastClientView struct {
	ClientID  string         `json:"client_id"`
	User      string         `json:"user"`
	Connected string         `json:"connected"`
	SilentMs  int64          `json:"silent_ms"`
	Topics    []progressView `json:"topics"`
}

type progressView struct {
	Topic       string       `json:"topic"`
	Backlog     uint64       `json:"backlog"`
	InFlight    uint64       `json:"in_flight"`
	OldestAgeMs int64        `json:"oldest_age_ms"`
	Filters     []filterView `json:"filters"`
}

type filterView struct {
	// Type is tag or sql.
	Type       string `json:"type"`
	Expression string `json:"expression"`
	Waiting    uint64 `json:"waiting"`
	UnusedMs   int64  `json:"unused_ms"`
}

func viewGroup(group *apipb.Group) groupView {
	config := group.GetConfig()
	view := groupView{
		Name: group.Name, Created: units.FormatTime(group.CreatedMs),
		Backlog: group.Backlog, InFlight: group.InFlight, DeadLetters: group.DeadLetters, OldestAgeMs: group.OldestAgeMs,
		MaxAttempts: config.GetMaxAttempts(), BackoffMs: views.OrEmpty(config.GetBackoffMs()), Start: "earliest", Fifo: config.GetFifo(),
		LiteParent: config.GetLiteParent(), Exclusive: config.GetExclusive(), LiteQuota: config.GetLiteQuota(),
		MaxHoldMs: config.GetMaxHoldMs(), OrderBatch: config.GetOrderBatch(), PartlyHidden: group.PartlyHidden, Error: group.Fault.GetMessage(),
	}
	if config.GetStartLatest() {
		view.Start = "latest"
	}
	if config.GetBroadcast() {
		view.Broadcast, view.BroadcastTimeoutMs, view.BroadcastClients = true, config.GetBroadcastTimeoutMs(), group.BroadcastClientCount
	}
	return view
}

func viewProgress(progress *apipb.Progress) progressView {
	view := progressView{progress.Topic, progress.Backlog, progress.InFlight, progress.OldestAgeMs, []filterView{}}
	for _, use := range progress.Filters {
		filter := filterView{"tag", cmp.Or(use.Tags, "*"), use.Waiting, use.AbsentMs}
		if use.Sql != "" {
			filter.Type, filter.Expression = "sql", use.Sql
		}
		view.Filters = append(view.Filters, filter)
	}
	return view
}

func viewGroupInFull(group *apipb.Group) fullGroupView {
	view := fullGroupView{viewGroup(group), len(group.ClientIds), views.OrEmpty(group.ClientIds), viewTopics(group.Topics), []broadcastClientView{}, viewClassic(group.Classic)}
	for _, client := range group.BroadcastClients {
		view.BroadcastMembers = append(view.BroadcastMembers, broadcastClientView{client.ClientId, client.User, units.FormatTime(client.ConnectedMs), client.SilentMs, viewTopics(client.Topics)})
	}
	return view
}

func viewTopics(topics []*apipb.Progress) []progressView {
	views := []progressView{}
	for _, progress := range topics {
		views = append(views, viewProgress(progress))
	}
	return views
}

func (g groupView) Cells() []any {
	name := g.Name
	if g.Broadcast {
		name += " (broadcast to " + units.Count(int(g.BroadcastClients), "client") + ")"
	}
	if g.PartlyHidden {
		name += " (partly hidden)"
	}
	return []any{name, g.Backlog, g.InFlight, units.FormatAge(g.OldestAgeMs), g.DeadLetters}
}

func (g fullGroupView) describe(out *output.Printer) {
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
	table.Row("Dead letters", g.DeadLetters)
	if g.Broadcast {
		table.Row("Clients", g.BroadcastClients)
		table.Row("Broadcast", "a client keeps its place while silent for "+units.FormatMillis(g.BroadcastTimeoutMs))
	} else {
		table.Row("Clients", strings.Join(g.ClientIDs, ", "))
	}
	table.Row("Max attempts", g.MaxAttempts)
	table.Row("Backoff", strings.Join(backoff, ","))
	table.Row("Max hold", units.FormatMillis(g.MaxHoldMs))
	table.Row("Start", g.Start)
	table.Row("FIFO", g.Fifo)
	if g.OrderBatch > 0 {
		table.Row("Order batch", g.OrderBatch)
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
	g.describeFilters(out)
	g.describeBroadcastClients(out)
	g.describeClassic(out)
}

// describeBroadcastClients prints a row for each topic of each client of a broadcast group.
func (g fullGroupView) describeBroadcastClients(out *output.Printer) {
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
func (g fullGroupView) describeFilters(out *output.Printer) {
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
