package fsm

import (
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// holder names the group that has the most of a topic left to finish, or returns nil.
// It reads the index only if some of that is older than the retention.
func (f *FSM) holder(topic *statepb.Topic, clock int64) *apipb.Holder {
	index, rules := f.queues.Index(topic.Id), f.retentionOf(topic, clock)
	if !rules.keepsUnfinished || index.Count() == 0 {
		return nil
	}
	holder := &apipb.Holder{Topic: topic.Name}
	var most *queue.Cursor
	for cursor := range index.Cursors() {
		name, backlog := f.groupOf(cursor.Group).Name, cursor.Backlog()
		if backlog > holder.Messages || backlog == holder.Messages && name < holder.Group {
			most, holder.Group, holder.Messages = cursor, name, backlog
		}
	}
	heldBefore := func(offset uint64) uint64 { return index.CountBetween(index.FinishedByAll(), offset) }
	if most != nil {
		heldBefore = most.BacklogBefore
	} else if !index.HasGroups() {
		holder.Messages = heldBefore(index.Next())
	}
	if holder.Messages == 0 {
		return nil
	}
	holder.Bytes = uint64(float64(index.Bytes()) * float64(holder.Messages) / float64(index.Count()))
	if index.FirstClock() <= rules.visibleBy {
		if end, err := index.SearchClock(rules.visibleBy); err == nil {
			holder.Overdue = heldBefore(end)
		}
	}
	return holder
}

// Holders returns, at a cluster time, the holder of each topic that has one. Apply
// goes on meanwhile, so the figures are not of one instant.
func (f *FSM) Holders(now int64) (holders []*apipb.Holder, err error) {
	for after, more := "", true; more && err == nil; {
		more, err = look(f, func() (bool, error) {
			steps := 0
			f.catalog.topics.Ascend(after+"\x00", func(name string, topic *statepb.Topic) bool {
				if holder := f.holder(topic, f.clockAt(now)); holder != nil {
					holders = append(holders, holder)
					steps += surveySteps / surveyReads
				}
				after, steps = name, steps+1
				return steps < surveySteps
			})
			return steps >= surveySteps, nil
		})
	}
	return holders, err
}
