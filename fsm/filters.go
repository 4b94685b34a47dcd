package fsm

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/queue"
)

// conditions caches parsed SQL filters.
type conditions map[string]*filter.SQL

// parse returns nil for no filter.
func (c *conditions) parse(expression string) (*filter.SQL, error) {
	const cached = 256
	if condition := (*c)[expression]; condition != nil || expression == "" {
		return condition, nil
	}
	if *c == nil || len(*c) == cached {
		*c = make(conditions)
	}
	condition, err := filter.ParseSQL(expression)
	if err == nil {
		(*c)[expression] = condition
	}
	return condition, err
}

// subject is what an SQL filter sees of a message.
func (f *FSM) subject(record *statepb.Record, message *apipb.Message) filter.Subject {
	subject := filter.Subject{Tag: message.Tag, Properties: message.Properties}
	if f.root.FeatureLevel >= 3 {
		subject.ID, subject.Keys, subject.MessageGroup = record.GetId(), message.Keys, message.MessageGroup
	}
	return subject
}

// satisfier tests messages against SQL that has been parsed before. It reads a
// message once for all of a group's filters.
func (f *FSM) satisfier() func(sql string, entry queue.Entry) bool {
	var (
		read    queue.Entry
		subject filter.Subject
	)
	return func(sql string, entry queue.Entry) bool {
		if entry != read {
			record := f.mustRead(entry.Position)
			read, subject = entry, f.subject(record, f.mustDecode(record))
		}
		condition, _ := f.conditions.parse(sql)
		return condition.Matches(subject)
	}
}

func (f *FSM) passes(selection *statepb.Filter, subject filter.Subject, entry queue.Entry) bool {
	if condition, _ := f.conditions.parse(selection.GetSql()); condition != nil {
		return condition.Matches(subject)
	}
	return len(selection.GetTagHashes()) == 0 || slices.Contains(selection.TagHashes, entry.Tag)
}

// rememberFilter notes a poll's filter, or refuses it as one too many. Even then
// the poll counts towards forgetting the others, which makes room in the end.
func (f *FSM) rememberFilter(cursor *queue.Cursor, polled *statepb.Filter) error {
	unused := int64(queue.GroupFilterMillis)
	if f.audience.byID[cursor.Group] != nil {
		unused = queue.ClientFilterMillis
	}
	remembered, gained, forgotten := cursor.Remember(polled, f.root.Clock, unused)
	f.reportForgotten(cursor, forgotten, "the polls have long gone on without it")
	if gained && cursor.Lite() {
		f.lites.ChangedAll(cursor.Group)
		f.changed(0, 0)
	}
	if !remembered {
		return fault.New(apipb.Code_LIMIT_REACHED,
			"group %q uses %d other filters on topic %q, which is the limit; use another group, or wait until one has been unused for %s",
			f.groupOf(cursor.Group).Name, limits.Filters, f.catalog.topicsByID[cursor.Topic].Name, limits.Millis(unused))
	}
	return nil
}

func (f *FSM) reportForgotten(cursor *queue.Cursor, forgotten []*statepb.Filter, why string) {
	for _, selection := range forgotten {
		f.metrics.FiltersForgotten.Inc()
		f.forgottenLog.note(func() []any {
			use := describeFilter(queue.FilterUse{Filter: selection})
			return []any{
				"group", f.groupOf(cursor.Group).Name, "topic", f.catalog.topicsByID[cursor.Topic].Name,
				"filter", fault.Quote(cmp.Or(use.Sql, use.Tags, "*")), "why", why,
			}
		})
	}
}

func describeFilters(cursor *queue.Cursor) (described []*apipb.FilterUse) {
	for _, use := range cursor.Filters() {
		described = append(described, describeFilter(use))
	}
	return described
}

func describeFilter(use queue.FilterUse) *apipb.FilterUse {
	described := &apipb.FilterUse{Tags: use.Filter.GetTags(), Sql: use.Filter.GetSql(), Waiting: use.Waiting, AbsentMs: use.AbsentMillis}
	if described.Tags == "" && len(use.Filter.GetTagHashes()) > 0 {
		described.Tags = "(tags from before the upgrade)"
	}
	return described
}
