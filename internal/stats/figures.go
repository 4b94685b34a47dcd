package stats

import (
	"cmp"
	"iter"
	"strings"

	"github.com/tidwall/btree"

	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// A viewer is a caller with limited grants, or everyone.
type viewer struct{ caller *access.Caller }

var everyone viewer

func viewerOf(scope *apipb.Scope) viewer {
	if scope == nil {
		return everyone
	}
	return viewer{new(access.InScope(scope))}
}

func (v viewer) seesTopic(name string) bool { return v == everyone || v.caller.SeesTopic(name) }

func (v viewer) seesGroup(name string) bool { return v == everyone || v.caller.SeesGroup(name) }

func (v viewer) seesTrack(t *track) bool {
	return v.seesTopic(t.topic.Name) && (t.group == nil || v.seesGroup(t.group.Name))
}

// topicFigures is a topic as a viewer sees it. The zero value stands for no topic.
type topicFigures struct {
	name                        string
	messages, bytes, liteTopics uint64
	timers, timerBytes          uint64
	in, firstDueMs              int64
	paused, timersHeld, lite    bool
	// heldBytes estimates what its holder keeps, whose oldest message passes the retention at
	// overdueClock, if that is not 0.
	holder                  string
	heldMessages, heldBytes uint64
	overdueClock            int64
}

func (b *Board) topicFigures(t *topic, v viewer) topicFigures {
	figures := topicFigures{
		name: t.Name, messages: t.Messages, bytes: t.Bytes, liteTopics: t.LiteTopics, timers: t.Timers, timerBytes: t.TimerBytes,
		in: t.arrivals.recentFlow(&b.timeline).in, firstDueMs: t.FirstDueMs, paused: t.Paused, timersHeld: t.Held, lite: t.Lite,
	}
	if group, messages, oldestClock := t.holder(); messages > 0 && (group == "" || v.seesGroup(group)) {
		figures.holder, figures.heldMessages = group, messages
		figures.heldBytes = max(uint64(float64(t.Bytes)*float64(messages)/float64(t.Messages)), 1)
		if t.RetentionMs > 0 {
			figures.overdueClock = oldestClock + t.RetentionMs
		}
	}
	return figures
}

// holder names the group whose backlog holds back the most from retention. With no group, the
// messages wait for the first.
func (t *topic) holder() (group string, messages uint64, oldestClock int64) {
	switch {
	case !t.KeepsUnfinished || t.Messages == 0:
		return "", 0, 0
	case len(t.readers) == 0:
		return "", t.Unclaimed, t.FirstClock
	}
	most := t.readers[0]
	return most.group.Name, most.backlog, most.oldestClock
}

// groupFigures is topicFigures for a group.
type groupFigures struct {
	name                 string
	backlog, deadLetters uint64
	lettersHidden        bool
	// oldestClock is set if there is a backlog.
	oldestClock int64
	recent      flow
}

// groupFigures leaves out what access.Caller.NarrowGroup does.
func (b *Board) groupFigures(g *group, v viewer) groupFigures {
	figures := groupFigures{name: g.Name, deadLetters: g.deadLetters}
	for _, s := range g.reads {
		if !v.seesTopic(s.topic.Name) {
			if !figures.lettersHidden && !v.seesTopic(limits.DeadLetterPrefix+g.Name) {
				figures.deadLetters, figures.lettersHidden = 0, true
			}
			continue
		}
		if s.backlog > 0 && (figures.backlog == 0 || s.oldestClock < figures.oldestClock) {
			figures.oldestClock = s.oldestClock
		}
		figures.backlog += s.backlog
		figures.recent.add(s.recentFlow(&b.timeline), 1)
	}
	return figures
}

// A sheet has the figures that an overview or a list is made from: a board's, or the sum of several.
type sheet struct {
	asOf, clock int64
	recent      window
	topics      rows[topicFigures]
	groups      rows[groupFigures]
}

// rows are in name order.
type rows[Figures any] struct {
	// from yields those with a wanted name, from a name on.
	from func(first string, wanted func(name string) bool) iter.Seq[Figures]
	// named gives the zero value for a name that does not exist.
	named func(name string) Figures
}

func (r rows[Figures]) matching(part string) iter.Seq[Figures] {
	return r.from("", filter.Containing(part))
}

// rowsOf looks only at the names with one of the prefixes, which are as from access.Caller.Prefixes.
func rowsOf[Row, Figures any](byName *btree.Map[string, Row], prefixes []string, sees func(name string) bool, figures func(Row) Figures) rows[Figures] {
	return rows[Figures]{
		from: func(first string, wanted func(string) bool) iter.Seq[Figures] {
			return func(yield func(Figures) bool) {
				more := true
				for _, prefix := range prefixes {
					byName.Ascend(max(first, prefix), func(name string, row Row) bool {
						if !more || !strings.HasPrefix(name, prefix) {
							return false
						}
						more = !wanted(name) || !sees(name) || yield(figures(row))
						return more
					})
				}
			}
		},
		named: func(name string) (none Figures) {
			if row, exists := byName.Get(name); exists {
				return figures(row)
			}
			return none
		},
	}
}

// sheetFor is valid while the board is locked.
func (b *Board) sheetFor(v viewer) sheet {
	topics, groups := cmp.Or(v.caller, &access.Caller{}).Prefixes()
	return sheet{
		asOf: b.asOf, clock: b.clock, recent: b.timeline.recent(),
		topics: rowsOf(&b.topics.byName, topics, v.seesTopic, func(t *topic) topicFigures {
			if v == everyone {
				return t.summed
			}
			return b.topicFigures(t, v)
		}),
		groups: rowsOf(&b.groups.byName, groups, v.seesGroup, func(g *group) groupFigures {
			if v == everyone {
				return g.summed
			}
			return b.groupFigures(g, v)
		}),
	}
}

// topicTotals sums up topics. Times is +1 to add one, and -1 to take it out.
type topicTotals struct{ count, messages, bytes, liteTopics, timers, timerBytes, in int64 }

func (t *topicTotals) add(f topicFigures, times int64) {
	t.count += times
	t.messages += times * int64(f.messages)
	t.bytes += times * int64(f.bytes)
	t.liteTopics += times * int64(f.liteTopics)
	t.timers += times * int64(f.timers)
	t.timerBytes += times * int64(f.timerBytes)
	t.in += times * f.in
}

func (t *topicTotals) describe(recent window) *apipb.TopicTotals {
	return &apipb.TopicTotals{
		Topics: uint64(t.count), Messages: uint64(t.messages), Bytes: uint64(t.bytes), LiteTopics: uint64(t.liteTopics),
		TimersPending: uint64(t.timers), TimerBytes: uint64(t.timerBytes), InRate: recent.perSecond(t.in),
	}
}

type groupTotals struct {
	count, backlog, deadLetters int64
	recent                      flow
}

func (t *groupTotals) add(f groupFigures, times int64) {
	t.count += times
	t.backlog += times * int64(f.backlog)
	t.deadLetters += times * int64(f.deadLetters)
	t.recent.add(f.recent, times)
}

func (t *groupTotals) describe(recent window) *apipb.GroupTotals {
	return &apipb.GroupTotals{Groups: uint64(t.count), Backlog: uint64(t.backlog), DeadLetters: uint64(t.deadLetters), Flow: t.recent.describe(recent)}
}

func (f flow) describe(recent window) *apipb.Flow {
	return &apipb.Flow{InRate: recent.perSecond(f.in), OutRate: recent.perSecond(f.out), Growth: f.growth}
}
