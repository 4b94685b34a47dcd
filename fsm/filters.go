package fsm

import (
	"cmp"
	"fmt"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// conditions caches parsed SQL filters.
type conditions struct {
	parsed map[string]*filter.SQL
	// bytes is the length of their text.
	bytes int
}

// parse returns nil for no filter.
func (c *conditions) parse(expression string) (*filter.SQL, error) {
	// One group's filters always fit, since a poll may go through them all for each message.
	const cached, cachedBytes = 256, limits.Filters * limits.SQLBytes
	if condition := c.parsed[expression]; condition != nil || expression == "" {
		return condition, nil
	}
	if c.parsed == nil || len(c.parsed) == cached || c.bytes+len(expression) > cachedBytes {
		*c = conditions{parsed: make(map[string]*filter.SQL)}
	}
	condition, err := filter.ParseSQL(expression)
	if err == nil {
		c.parsed[expression], c.bytes = condition, c.bytes+len(expression)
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
	return filter.TakesTag(selection, entry.Tag)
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
	described := &apipb.FilterUse{Tags: use.Filter.GetTags(), Sql: filter.ShownSQL(use.Filter.GetSql()), Waiting: use.Waiting, AbsentMs: use.AbsentMillis}
	if described.Tags == "" && len(use.Filter.GetTagHashes()) > 0 {
		described.Tags = "(tags from before the upgrade)"
	}
	if most := use.Filter.GetMaxBytes(); most > 0 {
		if note := fmt.Sprintf(" (up to %d bytes)", most); described.Sql != "" {
			described.Sql += note
		} else {
			described.Tags = cmp.Or(described.Tags, "*") + note
		}
	}
	return described
}
