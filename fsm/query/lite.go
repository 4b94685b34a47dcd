package query

import (
	"maps"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// liteSearch bounds the names that one page of a search looks at, while apply waits.
	liteSearch = 20_000
	// liteLookUps bounds the places of groups in lite topics that one page reads.
	liteLookUps = 4 * limits.Batch
)

// liteReaders is the groups of a parent that a caller may know of.
type liteReaders struct {
	bound []*statepb.Group
	// unbound is set only if no group is bound.
	unbound                    []*queue.Cursor
	boundHidden, unboundHidden bool
}

func liteReadersOf(v *state.View, parent *statepb.Topic, sees func(group string) bool) (r liteReaders) {
	all := v.Catalog.LiteGroups(parent.Name)
	r.bound = slices.DeleteFunc(slices.SortedFunc(slices.Values(all), byName), func(group *statepb.Group) bool { return !sees(group.Name) })
	if r.boundHidden = len(r.bound) < len(all); len(all) > 0 {
		return r
	}
	readers := v.CursorsByGroup(v.Queues.Index(parent.Id))
	anyReader := len(readers) > 0
	maps.DeleteFunc(readers, func(group *statepb.Group, _ []*queue.Cursor) bool { return !sees(group.Name) })
	r.unbound, r.unboundHidden = slices.Concat(slices.Collect(maps.Values(readers))...), anyReader && len(readers) == 0
	return r
}

// LiteTopics describes a page of a parent's lite topics. Each has a row for each bound group that the
// caller sees, and one for all the others. With no bound group it has one row.
func (r *Reader) LiteTopics(request *apipb.LiteTopicsRequest, sees func(group string) bool) (*apipb.LiteTopicList, error) {
	return state.Read(r.state, func(v *state.View) (*apipb.LiteTopicList, error) {
		parent, err := v.Catalog.Topic(request.Topic)
		if err != nil {
			return nil, err
		}
		readers, list := liteReadersOf(v, parent, sees), &apipb.LiteTopicList{}
		var names []string
		names, list.NextPage = readers.names(v, parent.Id, request)
		for _, name := range names {
			rows, err := readers.describe(v, parent.Id, name)
			if err != nil {
				return nil, err
			}
			list.LiteTopics = append(list.LiteTopics, rows...)
		}
		return list, nil
	})
}

// names returns a page of the lite topics that have messages or subscribers.
func (r liteReaders) names(v *state.View, parent uint64, request *apipb.LiteTopicsRequest) (names []string, nextPage string) {
	limit := max(1, min(limits.PageSize(request.Limit), liteLookUps/max(len(r.bound)+len(r.unbound), 1)))
	stretch, part := limit, strings.ToLower(request.Match)
	if part != "" {
		stretch = max(limit, liteSearch/(len(r.bound)+1))
	}
	names = v.LiteTopics.Names(parent, request.Page, stretch+1)
	for _, group := range r.bound {
		names = append(names, v.Subscriptions.Names(group.Id, request.Page, stretch+1)...)
	}
	slices.Sort(names)
	if names = slices.Compact(names); len(names) > stretch {
		names, nextPage = names[:stretch], names[stretch-1]
	}
	if names = slices.DeleteFunc(names, func(name string) bool { return !mentions(part, name) }); len(names) > limit {
		names, nextPage = names[:limit], names[limit-1]
	}
	return names, nextPage
}

// mentions reports whether any text has a part, which is in lower case.
func mentions(part string, texts ...string) bool {
	return part == "" || slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), part) })
}

func (r liteReaders) describe(v *state.View, parent uint64, name string) (rows []*apipb.LiteTopic, err error) {
	topic, _ := v.LiteTopics.Get(parent, name)
	// With no cursor, every message waits for the first reader.
	backlog := func(cursors []*queue.Cursor) (greatest uint64) {
		if len(cursors) == 0 {
			return topic.Next - topic.First
		}
		for _, cursor := range cursors {
			head, headErr := v.LiteHead(cursor, name)
			if greatest = max(greatest, topic.Next-head.LiteOffset); headErr != nil {
				err = headErr
			}
		}
		return greatest
	}
	for _, group := range r.bound {
		row := &apipb.LiteTopic{Group: group.Name, Backlog: topic.Next - topic.First}
		if cursor := v.Queues.Cursor(group.Id, parent); cursor != nil {
			row.Backlog = backlog([]*queue.Cursor{cursor})
		}
		row.Subscribers, row.Owner = v.Subscriptions.Subscribers(group.Id, name)
		rows = append(rows, row)
	}
	if r.boundHidden || r.unboundHidden {
		rows = append(rows, &apipb.LiteTopic{GroupHidden: r.boundHidden, BacklogHidden: true})
	} else if len(rows) == 0 {
		rows = append(rows, &apipb.LiteTopic{Backlog: backlog(r.unbound)})
	}
	for _, row := range rows {
		row.Name, row.FirstOffset, row.NextOffset = name, topic.First, topic.Next
	}
	return rows, err
}
