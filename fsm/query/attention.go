package query

import (
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/fsm/txn"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// TopicsNamed describes topics. One that does not exist is nil.
func (r *Reader) TopicsNamed(names []string) (topics []*apipb.Topic, err error) {
	err = inSteps(r.state, names, func(v *state.View, name string) int {
		var described *apipb.Topic
		if topic, exists := v.Catalog.Topics.Get(name); exists {
			described = describeTopic(v, topic)
		}
		topics = append(topics, described)
		return 4
	})
	return topics, err
}

// GroupsNamed is TopicsNamed for groups, at a cluster time.
func (r *Reader) GroupsNamed(names []string, now int64) (groups []*apipb.Group, err error) {
	err = inSteps(r.state, names, func(v *state.View, name string) int {
		var described *apipb.Group
		if group, exists := v.Catalog.Groups.Get(name); exists {
			described = describeGroup(v, group, v.ClockAt(now))
		}
		groups = append(groups, described)
		return 1 + len(described.GetTopics())*ScanSteps/scanReads
	})
	return groups, err
}

// CountOverdue sets how many of each holder's messages are past the retention at a cluster time.
func (r *Reader) CountOverdue(holders []*apipb.Holder, now int64) error {
	return inSteps(r.state, holders, func(v *state.View, holder *apipb.Holder) int {
		if topic, exists := v.Catalog.Topics.Get(holder.Topic); exists {
			holder.Overdue = overdueFor(v, topic, holder.Group, v.ClockAt(now))
		}
		return ScanSteps
	})
}

// OpenTransactions counts the undecided transactions, and names the oldest at a cluster time.
// Unless visible is nil, it counts only those of some topics, and has to look at all.
func (r *Reader) OpenTransactions(now int64, visible func(topic string) bool) (open *apipb.OpenTransactions, err error) {
	open = &apipb.OpenTransactions{}
	for from, more := uint64(0), true; more && err == nil; {
		more, err = state.Read(r.state, func(v *state.View) (bool, error) {
			steps := 0
			v.Transactions.Each(from, func(one *statepb.Transaction) bool {
				if topic := v.Catalog.TopicsByID[one.TopicId].Name; visible == nil || visible(topic) {
					if open.Undecided++; open.Undecided == 1 {
						open.OldTopic, open.OldAgeMs = topic, now-one.StoredMs
					}
					if txn.Parked(one) {
						open.Parked++
					}
				}
				from, steps = one.Position+1, steps+1
				return visible != nil && steps < ScanSteps
			})
			if visible == nil {
				undecided, parked := v.Transactions.Counts()
				open.Undecided, open.Parked = uint64(undecided), uint64(parked)
			}
			return steps == ScanSteps, nil
		})
	}
	return open, err
}
