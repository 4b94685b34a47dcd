package query

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Group describes a group at a cluster time, with its progress in each topic.
func (r *Reader) Group(name string, now int64) (*apipb.Group, error) {
	return state.Read(r.state, func(v *state.View) (*apipb.Group, error) {
		group, err := v.Catalog.Group(name)
		if err != nil {
			return nil, err
		}
		described := describeGroup(v, group, v.ClockAt(now))
		for _, progress := range described.Topics {
			topic, _ := v.Catalog.Topics.Get(progress.Topic)
			if cursor := v.Queues.Cursor(group.Id, topic.Id); cursor != nil {
				progress.Filters = describeFilters(cursor)
			}
		}
		described.BroadcastClients = describeClients(v, group, v.ClockAt(now))
		return described, nil
	})
}

// Groups describes a page of groups, without their filters and broadcast clients.
func (r *Reader) Groups(page *apipb.Page, now int64) ([]*apipb.Group, error) {
	return state.Read(r.state, func(v *state.View) ([]*apipb.Group, error) {
		return describePage(&v.Catalog.Groups, page, func(group *statepb.Group) *apipb.Group { return describeGroup(v, group, v.ClockAt(now)) }), nil
	})
}

// GroupConfig returns the config that a group has, or would get by being used.
func (r *Reader) GroupConfig(name string) (*apipb.GroupConfig, error) {
	return state.Read(r.state, func(v *state.View) (*apipb.GroupConfig, error) {
		group, err := v.UsableGroup(name)
		if group == nil && err == nil {
			return state.DefaultGroupConfig(v.Root.FeatureLevel), nil
		}
		return group.GetConfig(), err
	})
}

func describeGroup(v *state.View, group *statepb.Group, clock int64) *apipb.Group {
	described := v.DescribeGroup(group, clock)
	described.BroadcastClientCount = uint32(v.Clients.Count(group.Id))
	for _, progress := range described.Topics {
		topic, _ := v.Catalog.Topics.Get(progress.Topic)
		progress.Finished = v.Queues.Index(topic.Id).Next() - progress.Backlog
		described.Finished += progress.Finished
	}
	return described
}

func describeFilters(cursor *queue.Cursor) (described []*apipb.FilterUse) {
	for _, use := range cursor.Filters() {
		tags, sql := filter.Describe(use.Filter)
		described = append(described, &apipb.FilterUse{Tags: tags, Sql: sql, Waiting: use.Waiting, AbsentMs: use.AbsentMillis})
	}
	return described
}

// describeClients lists as many of a broadcast group's clients as a reply holds, those with
// the greatest backlog first. A client's silence is the time since its last command.
func describeClients(v *state.View, group *statepb.Group, clock int64) (described []*apipb.BroadcastClient) {
	clients, backlogs := v.Clients.Of(group.Id), make(map[uint64]uint64)
	for _, client := range clients {
		for cursor := range v.Queues.CursorsOf(client.Id) {
			backlogs[client.Id] += cursor.Backlog()
		}
	}
	slices.SortStableFunc(clients, func(a, b *state.BroadcastClient) int { return cmp.Compare(backlogs[b.Id], backlogs[a.Id]) })
	bytes := 0
	for _, client := range clients {
		row := &apipb.BroadcastClient{ClientId: client.ClientId, User: client.User, ConnectedMs: client.JoinedMs, SilentMs: clock - client.ActiveClock}
		for cursor := range v.Queues.CursorsOf(client.Id) {
			progress := v.DescribeProgress(cursor.Topic, clock, cursor)
			progress.Filters = describeFilters(cursor)
			row.Topics = append(row.Topics, progress)
		}
		slices.SortFunc(row.Topics, func(a, b *apipb.Progress) int { return strings.Compare(a.Topic, b.Topic) })
		if bytes += row.SizeVT(); bytes > limits.ReplyBytes {
			break
		}
		described = append(described, row)
	}
	return described
}
