package stats

import (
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
	paused                      bool
	// heldBytes estimates what its holder keeps, whose oldest message passes the retention at
	// overdueClock, if that is not 0.
	heldBytes    uint64
	overdueClock int64
}

func (b *Board) topicFigures(t *topic, v viewer) topicFigures {
	figures := topicFigures{
		name: t.Name, messages: t.Messages, bytes: t.Bytes, liteTopics: t.LiteTopics, timers: t.Timers, timerBytes: t.TimerBytes,
		in: t.arrivals.recentFlow(&b.timeline).in, firstDueMs: t.FirstDueMs, paused: t.Paused,
	}
	if group, messages, oldestClock := t.holder(); messages > 0 && (group == "" || v.seesGroup(group)) {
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
	// oldestClock is set if there is a backlog.
	oldestClock int64
	recent      flow
}

// groupFigures leaves out what access.Caller.NarrowGroup does.
func (b *Board) groupFigures(g *group, v viewer) groupFigures {
	figures := groupFigures{name: g.Name, deadLetters: g.deadLetters}
	for _, s := range g.reads {
		if !v.seesTopic(s.topic.Name) {
			if figures.deadLetters > 0 && !v.seesTopic(limits.DeadLetterPrefix+g.Name) {
				figures.deadLetters = 0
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

// eachTopic visits, in name order, the topics that a viewer sees and that have a wanted name.
func (b *Board) eachTopic(v viewer, wanted func(name string) bool, visit func(*topic, topicFigures)) {
	b.topics.byName.Scan(func(name string, t *topic) bool {
		switch {
		case !wanted(name):
		case v == everyone:
			visit(t, t.summed)
		case v.seesTopic(name):
			visit(t, b.topicFigures(t, v))
		}
		return true
	})
}

// eachGroup is eachTopic for groups.
func (b *Board) eachGroup(v viewer, wanted func(name string) bool, visit func(groupFigures)) {
	b.groups.byName.Scan(func(name string, g *group) bool {
		switch {
		case !wanted(name):
		case v == everyone:
			visit(g.summed)
		case v.seesGroup(name):
			visit(b.groupFigures(g, v))
		}
		return true
	})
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

func (t *topicTotals) describe(line *timeline) *apipb.TopicTotals {
	return &apipb.TopicTotals{
		Topics: uint64(t.count), Messages: uint64(t.messages), Bytes: uint64(t.bytes), LiteTopics: uint64(t.liteTopics),
		TimersPending: uint64(t.timers), TimerBytes: uint64(t.timerBytes), InRate: line.perSecond(t.in),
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

func (t *groupTotals) describe(line *timeline) *apipb.GroupTotals {
	return &apipb.GroupTotals{Groups: uint64(t.count), Backlog: uint64(t.backlog), DeadLetters: uint64(t.deadLetters), Flow: t.recent.describe(line)}
}

func (f flow) describe(line *timeline) *apipb.Flow {
	return &apipb.Flow{InRate: line.perSecond(f.in), OutRate: line.perSecond(f.out), Growth: f.growth}
}
