package fsm

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/timer"
)

// A survey of every group lets apply in after this many steps in memory, or
// this many reads of an index.
const (
	surveySteps = 2048
	surveyReads = 64
)

// GroupArrears is what a group has yet to deal with.
type GroupArrears struct {
	Name                 string
	Backlog, DeadLetters uint64
	// OldestAgeMs is how long the oldest message of the backlog has been visible.
	OldestAgeMs int64
}

// backlogHead is the first message that a group has not finished in a topic.
type backlogHead struct {
	topic, offset, group uint64
	// row is the group's place in the survey.
	row int
}

// TimerArrears says which timers are held up at a cluster time.
func (f *FSM) TimerArrears(now int64) (timer.Arrears, error) {
	return query(f, func() (timer.Arrears, error) { return f.timers.Arrears(now), nil })
}

// GroupArrears surveys every group at a cluster time, in name order. Apply goes
// on meanwhile, so the figures are not of one instant.
func (f *FSM) GroupArrears(now int64) (groups []GroupArrears, err error) {
	var heads []backlogHead
	for more := true; more && err == nil; {
		more, err = query(f, func() (bool, error) { return f.surveyMore(&groups, &heads), nil })
	}
	// In this order, groups that are near each other share a read.
	slices.SortFunc(heads, func(a, b backlogHead) int {
		return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.offset, b.offset))
	})
	for some := range slices.Chunk(heads, surveyReads) {
		if err != nil {
			break
		}
		_, err = look(f, func() (any, error) {
			for _, head := range some {
				groups[head.row].OldestAgeMs = max(groups[head.row].OldestAgeMs, f.ageOf(head, now))
			}
			return nil, nil
		})
	}
	return groups, err
}

// surveyMore adds some of the groups that follow the last, and reports whether
// others may be left.
func (f *FSM) surveyMore(groups *[]GroupArrears, heads *[]backlogHead) bool {
	after, steps := "", 0
	if count := len(*groups); count > 0 {
		after = (*groups)[count-1].Name
	}
	f.catalog.groups.Ascend(after+"\x00", func(name string, group *statepb.Group) bool {
		arrears := GroupArrears{Name: name}
		for topic, cursors := range f.cursorsByTopic(group) {
			if backlog := backlogOf(cursors); backlog > 0 {
				last := furthestBack(cursors)
				arrears.Backlog += backlog
				*heads = append(*heads, backlogHead{topic, last.Floor(), last.Group, len(*groups)})
			}
			steps += len(cursors)
		}
		if topic, exists := f.catalog.topics.Get(limits.DeadLetterPrefix + name); exists {
			arrears.DeadLetters = f.queues.Index(topic.Id).Count()
		}
		*groups = append(*groups, arrears)
		steps++
		return steps < surveySteps
	})
	return steps >= surveySteps
}

// ageOf is 0 for an entry that cannot be read: looking must not stop a node that
// runs on with damage, which has a gauge of its own.
func (f *FSM) ageOf(head backlogHead, now int64) int64 {
	cursor := f.queues.Cursor(head.group, head.topic)
	if cursor == nil || cursor.Backlog() == 0 {
		return 0
	}
	oldest, err := cursor.Oldest()
	if err != nil {
		return 0
	}
	return f.clockAt(now) - oldest.Clock
}
