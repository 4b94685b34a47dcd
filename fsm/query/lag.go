package query

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/timer"
)

// A scan of every group or topic releases the lock after ScanSteps steps in memory, or
// scanReads reads of an index. Apply goes on meanwhile, so its figures are not of one instant.
const (
	ScanSteps = 2048
	scanReads = 64
)

// GroupLag is how far a group is behind.
type GroupLag struct {
	Name                 string
	Backlog, DeadLetters uint64
	// OldestAgeMs is how long the oldest message of the backlog has been visible.
	OldestAgeMs int64
}

// backlogHead is the first message that a group has not finished in a topic.
type backlogHead struct {
	topic, offset, group uint64
	// row is the group's place in the answer.
	row int
}

// TimerLag says which timers are overdue or paused at a cluster time.
func (r *Reader) TimerLag(now int64) (timer.Lag, error) {
	return state.Read(r.state, func(v *state.View) (timer.Lag, error) { return v.Timers.Lag(now), nil })
}

// GroupLag measures every group at a cluster time, in name order.
func (r *Reader) GroupLag(now int64) (groups []GroupLag, err error) {
	var heads []backlogHead
	for more := true; more && err == nil; {
		more, err = state.Read(r.state, func(v *state.View) (bool, error) { return scanGroups(v, &groups, &heads), nil })
	}
	// In this order, groups that are near each other share an index block.
	slices.SortFunc(heads, func(a, b backlogHead) int {
		return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.offset, b.offset))
	})
	for some := range slices.Chunk(heads, scanReads) {
		if err != nil {
			break
		}
		_, err = state.Read(r.state, func(v *state.View) (any, error) {
			for _, head := range some {
				groups[head.row].OldestAgeMs = max(groups[head.row].OldestAgeMs, ageOf(v, head, now))
			}
			return nil, nil
		})
	}
	return groups, err
}

// scanGroups appends some of the groups that follow the last, and reports whether more may be left.
func scanGroups(v *state.View, groups *[]GroupLag, heads *[]backlogHead) (more bool) {
	after, steps := "", 0
	if count := len(*groups); count > 0 {
		after = (*groups)[count-1].Name
	}
	v.Catalog.Groups.Ascend(after+"\x00", func(name string, group *statepb.Group) bool {
		lag := GroupLag{Name: name, DeadLetters: v.DeadLetterCount(name)}
		for topic, cursors := range v.CursorsByTopic(group) {
			if backlog := state.Backlog(cursors); backlog > 0 {
				last := state.FurthestBack(cursors)
				lag.Backlog += backlog
				*heads = append(*heads, backlogHead{topic, last.Floor(), last.Group, len(*groups)})
			}
			steps += len(cursors)
		}
		*groups = append(*groups, lag)
		steps++
		return steps < ScanSteps
	})
	return steps >= ScanSteps
}

// ageOf is 0 for an index entry that cannot be read. Damage has a gauge of its own.
func ageOf(v *state.View, head backlogHead, now int64) int64 {
	cursor := v.Queues.Cursor(head.group, head.topic)
	if cursor == nil || cursor.Backlog() == 0 {
		return 0
	}
	oldest, err := cursor.Oldest()
	if err != nil {
		return 0
	}
	return v.ClockAt(now) - oldest.Clock
}

// Holders returns, at a cluster time, the holder of each topic that has one.
func (r *Reader) Holders(now int64) (holders []*apipb.Holder, err error) {
	for after, more := "", true; more && err == nil; {
		more, err = state.Read(r.state, func(v *state.View) (bool, error) {
			steps := 0
			v.Catalog.Topics.Ascend(after+"\x00", func(name string, topic *statepb.Topic) bool {
				if holder := holderOf(v, topic, v.ClockAt(now)); holder != nil {
					holders = append(holders, holder)
					steps += ScanSteps / scanReads
				}
				after, steps = name, steps+1
				return steps < ScanSteps
			})
			return steps >= ScanSteps, nil
		})
	}
	return holders, err
}

// holderOf names the group whose backlog holds back the most of a topic from retention, or
// returns nil. It reads the index only if part of that backlog is past the retention time.
func holderOf(v *state.View, topic *statepb.Topic, clock int64) *apipb.Holder {
	rules := v.RetentionOf(topic, clock)
	index := rules.Index
	if !rules.KeepsUnfinished || index.Count() == 0 {
		return nil
	}
	holder := &apipb.Holder{Topic: topic.Name}
	for cursor := range index.Cursors() {
		name, backlog := v.GroupOf(cursor.Group).Name, cursor.Backlog()
		if backlog > holder.Messages || backlog == holder.Messages && name < holder.Group {
			holder.Group, holder.Messages = name, backlog
		}
	}
	if !index.HasGroups() {
		holder.Messages = index.CountBetween(index.FinishedByAll(), index.Next())
	}
	if holder.Messages == 0 {
		return nil
	}
	holder.Bytes = uint64(float64(index.Bytes()) * float64(holder.Messages) / float64(index.Count()))
	holder.Overdue = overdueFor(v, topic, holder.Group, clock)
	return holder
}

// overdueFor counts the messages past a topic's retention that a group has not finished or, with no
// group, that wait for the first. A broadcast group has the greatest count among its clients.
func overdueFor(v *state.View, topic *statepb.Topic, groupName string, clock int64) (overdue uint64) {
	rules := v.RetentionOf(topic, clock)
	if rules.Index.FirstClock() > rules.VisibleBy {
		return 0
	}
	end, err := rules.Index.SearchClock(rules.VisibleBy)
	if err != nil {
		return 0
	}
	if groupName == "" {
		return rules.Index.CountBetween(rules.Index.FinishedByAll(), end)
	}
	if group, exists := v.Catalog.Groups.Get(groupName); exists {
		for _, cursor := range v.CursorsIn(group, topic.Id, "") {
			overdue = max(overdue, cursor.BacklogBefore(end))
		}
	}
	return overdue
}
