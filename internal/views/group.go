package views

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// Group is a group's settings and totals.
type Group struct {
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
	Finished           uint64 `json:"finished" doc:"How many messages of its topics are not backlog. A reset or a change of topics moves it too, so it gives no rate."`
	// PartlyHidden is set if the totals leave out topics on which the user has no grant.
	PartlyHidden      bool   `json:"partly_hidden"`
	DeadLettersHidden bool   `json:"dead_letters_hidden" doc:"The user's grants hide dead_letters, which is then 0."`
	LiteParentHidden  bool   `json:"lite_parent_hidden" doc:"The user's grants hide lite_parent, which is then empty."`
	Error             string `json:"error,omitempty"`
}

// GroupDetail is a group with its clients and its progress in each topic.
type GroupDetail struct {
	Group
	Clients          int               `json:"clients"`
	ClientIDs        []string          `json:"client_ids"`
	Topics           []Progress        `json:"topics"`
	BroadcastMembers []BroadcastClient `json:"places"`
	Classic
	ClientsUnheard string `json:"clients_unheard" doc:"Why there may be more consumers: new_leader, or busy if a silent one holds messages. Else empty."`
}

// BroadcastClient is one client of a broadcast group.
type BroadcastClient struct {
	ClientID  string     `json:"client_id"`
	User      string     `json:"user"`
	Connected string     `json:"connected"`
	SilentMs  int64      `json:"silent_ms"`
	Topics    []Progress `json:"topics"`
}

// Progress is how far a group has come in a topic.
type Progress struct {
	Topic       string   `json:"topic"`
	Backlog     uint64   `json:"backlog"`
	InFlight    uint64   `json:"in_flight"`
	OldestAgeMs int64    `json:"oldest_age_ms"`
	Filters     []Filter `json:"filters"`
	Error       string   `json:"error,omitempty"`
}

// Filter is a filter that a group's consumers use.
type Filter struct {
	// Type is tag or sql.
	Type       string `json:"type"`
	Expression string `json:"expression"`
	Waiting    uint64 `json:"waiting"`
	UnusedMs   int64  `json:"unused_ms"`
}

// NewGroup converts from the admin API.
func NewGroup(group *apipb.Group) Group {
	config := group.GetConfig()
	view := Group{
		Name: group.Name, Created: units.FormatTime(group.CreatedMs),
		Backlog: group.Backlog, InFlight: group.InFlight, DeadLetters: group.DeadLetters, OldestAgeMs: group.OldestAgeMs,
		MaxAttempts: config.GetMaxAttempts(), BackoffMs: OrEmpty(config.GetBackoffMs()), Start: "earliest", Fifo: config.GetFifo(),
		LiteParent: config.GetLiteParent(), Exclusive: config.GetExclusive(), LiteQuota: config.GetLiteQuota(),
		MaxHoldMs: config.GetMaxHoldMs(), OrderBatch: config.GetOrderBatch(), Finished: group.Finished, PartlyHidden: group.PartlyHidden, Error: group.Fault.GetMessage(),
	}
	view.DeadLettersHidden, view.LiteParentHidden = group.DeadLettersHidden, group.LiteParentHidden
	if config.GetStartLatest() {
		view.Start = "latest"
	}
	if config.GetBroadcast() {
		view.Broadcast, view.BroadcastTimeoutMs, view.BroadcastClients = true, config.GetBroadcastTimeoutMs(), group.BroadcastClientCount
	}
	return view
}

// NewProgress converts from the admin API.
func NewProgress(progress *apipb.Progress) Progress {
	view := Progress{progress.Topic, progress.Backlog, progress.InFlight, progress.OldestAgeMs, []Filter{}, progress.Fault.GetMessage()}
	for _, use := range progress.Filters {
		filter := Filter{"tag", cmp.Or(use.Tags, "*"), use.Waiting, use.AbsentMs}
		if use.Sql != "" {
			filter.Type, filter.Expression = "sql", use.Sql
		}
		view.Filters = append(view.Filters, filter)
	}
	return view
}

// NewGroupDetail converts from the admin API.
func NewGroupDetail(group *apipb.Group) GroupDetail {
	view := GroupDetail{NewGroup(group), len(group.ClientIds), OrEmpty(group.ClientIds), Each(group.Topics, NewProgress), []BroadcastClient{}, newClassic(group.Classic), ""}
	if group.Unheard != apipb.Unheard_UNHEARD_UNSPECIFIED {
		view.ClientsUnheard = EnumName(group.Unheard, "UNHEARD_")
	}
	for _, client := range group.BroadcastClients {
		view.BroadcastMembers = append(view.BroadcastMembers, BroadcastClient{client.ClientId, client.User, units.FormatTime(client.ConnectedMs), client.SilentMs, Each(client.Topics, NewProgress)})
	}
	return view
}

// Cells returns its row in a table.
func (g Group) Cells() []any {
	name := g.Name
	if g.Broadcast {
		name += " (broadcast to " + units.Count(int(g.BroadcastClients), "client") + ")"
	}
	if g.PartlyHidden {
		name += " (partly hidden)"
	}
	return []any{name, g.Backlog, g.InFlight, units.FormatAge(g.OldestAgeMs), g.DeadLettersCell()}
}

// DeadLettersCell is the count of dead letters in a table.
func (g Group) DeadLettersCell() any {
	if g.DeadLettersHidden {
		return Hidden
	}
	return g.DeadLetters
}

// Reset is a group's progress after a reset.
type Reset struct {
	Name string `json:"name"`
	Progress
}

// ParsePosition reads the place of a reset as Unix milliseconds. Nil means the end of the topic.
func ParsePosition(text string) (*int64, error) {
	switch strings.ToLower(text) {
	case "earliest":
		return new(int64(0)), nil
	case "latest":
		return nil, nil
	}
	from, err := units.ParseTime(text)
	if err != nil {
		return nil, fmt.Errorf("%w; or give earliest or latest", err)
	}
	return new(max(from, 0)), nil
}

// ParseBackoff reads durations between commas, as milliseconds.
func ParseBackoff(text string) ([]int64, error) {
	var steps []int64
	for item := range strings.SplitSeq(text, ",") {
		step, err := units.ParsePositiveMillis(item)
		if err != nil {
			return nil, err
		}
		steps = append(steps, step)
	}
	return steps, nil
}
