package server

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/fsm/query"
)

var (
	groupBacklog     = gauge("ferry_group_backlog", "Messages visible to a group, neither acked nor dead-lettered.", "group")
	groupOldest      = gauge("ferry_group_oldest_age_seconds", "How long the oldest message of a group's backlog has been visible, or 0.", "group")
	groupDeadLetters = gauge("ferry_group_dead_letters", "Messages in a group's dead-letter queue.", "group")
	groupsOmitted    = gauge("ferry_groups_omitted", "Groups that have no series of their own.")
	totalBacklog     = gauge("ferry_backlog", "The backlogs of all groups, the omitted ones among them.")
	totalDeadLetters = gauge("ferry_dead_letters", "The dead letters of all groups, the omitted ones among them.")
)

// worstGroups is how many groups are exported per measure when there are too many to export all.
const worstGroups = 100

var groupMeasures = []func(query.GroupLag) uint64{
	func(group query.GroupLag) uint64 { return group.Backlog },
	func(group query.GroupLag) uint64 { return uint64(group.OldestAgeMs) },
	func(group query.GroupLag) uint64 { return group.DeadLetters },
}

func (out scrape) groups(replica *cluster.Node) {
	groups, err := replica.FSM().Query().GroupLag(replica.Now())
	if err != nil {
		return
	}
	var backlog, deadLetters uint64
	for _, group := range groups {
		backlog, deadLetters = backlog+group.Backlog, deadLetters+group.DeadLetters
	}
	named := groupsToName(groups)
	for _, group := range named {
		out.emit(groupBacklog, float64(group.Backlog), group.Name)
		out.emit(groupOldest, seconds(group.OldestAgeMs), group.Name)
		out.emit(groupDeadLetters, float64(group.DeadLetters), group.Name)
	}
	out.emit(groupsOmitted, float64(len(groups)-len(named)))
	out.emit(totalBacklog, float64(backlog))
	out.emit(totalDeadLetters, float64(deadLetters))
}

// groupsToName bounds the cardinality of the group label. It keeps the worst groups by
// each measure, so a threshold alert fires whenever any group is past the threshold. It
// reorders its argument.
func groupsToName(groups []query.GroupLag) (named []query.GroupLag) {
	if len(groups) <= worstGroups*len(groupMeasures) {
		return groups
	}
	for _, measure := range groupMeasures {
		slices.SortFunc(groups, func(a, b query.GroupLag) int {
			if order := cmp.Compare(measure(b), measure(a)); order != 0 {
				return order
			}
			return cmp.Compare(a.Name, b.Name)
		})
		named, groups = append(named, groups[:worstGroups]...), groups[worstGroups:]
	}
	return named
}
