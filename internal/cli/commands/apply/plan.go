package apply

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/internal/cli/clusterfile"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// A stage starts once every step of the one before has succeeded. What is deleted goes last, so
// that a run that fails early has lost nothing.
type stage int

const (
	putTopics stage = iota
	putGroups
	// A dead-letter queue needs its group, and is needed by the groups that read it.
	putQueues
	subscribe
	// The groups are ready for the first tick.
	putSchedules
	// After the topics are there, auto-create can go off without failing a client. Before
	// the deletions, it keeps clients from undoing them.
	putSettings
	deleteSchedules
	unsubscribe
	deleteGroups
	deleteTopics
	stages
)

// A step is one call.
type step struct {
	change *apipb.Change
	table  *clusterfile.Table
}

// A plan is what it takes to make a cluster match a file.
type plan struct {
	file  *clusterfile.File
	live  *snapshot
	prune bool

	diff  []difference
	steps [stages][]step
	// The steps add this many topics, and so on.
	topics, groups, subscriptions, schedules uint32
	// unlisted counts what only --prune would delete.
	unlisted int
	problems clusterfile.Problems
	// implied has the topics that the broker makes for a table that names them.
	implied map[string]bool
}

func newPlan(file *clusterfile.File, live *snapshot, prune bool) *plan {
	p := &plan{file: file, live: live, prune: prune, implied: map[string]bool{}}
	for _, kind := range clusterfile.Kinds {
		for _, wanted := range file.Tables(kind) {
			switch current := live.Get(kind, wanted.Name); kind {
			case clusterfile.Settings:
				p.planSettings(wanted, current)
			case clusterfile.Topic:
				p.planTopic(wanted, current)
			case clusterfile.Group:
				p.planGroup(wanted, current)
			case clusterfile.Schedule:
				p.planSchedule(wanted, current)
			}
		}
		for _, current := range live.Tables(kind) {
			if p.isUnlisted(current) {
				p.planDeletion(current)
			}
		}
	}
	return p
}

func (p *plan) add(at stage, table *clusterfile.Table, change *apipb.Change) {
	p.steps[at] = append(p.steps[at], step{change, table})
}

// differs adds a table to the diff, unless the cluster has it already.
func (p *plan) differs(wanted, current *clusterfile.Table) bool {
	found := compare(wanted, current)
	if current != nil && len(found.Keys) == 0 {
		return false
	}
	p.diff = append(p.diff, found)
	return true
}

func (p *plan) refuse(table *clusterfile.Table, err error) {
	p.problems.Add(table.Line, fmt.Errorf("%s: %w", table.Header(), err))
}

func (p *plan) planSettings(wanted, current *clusterfile.Table) {
	if p.differs(wanted, current) {
		p.add(putSettings, wanted, &apipb.Change{Kind: &apipb.Change_SetSettings{SetSettings: wanted.Settings}})
	}
}

func (p *plan) planTopic(wanted, current *clusterfile.Table) {
	_, isQueue := ownerOf(wanted.Name)
	if isQueue {
		p.needTopic(wanted, wanted.Name)
	}
	if !p.differs(wanted, current) {
		return
	}
	request := &apipb.TopicRequest{Name: wanted.Name, Config: wanted.Topic, Shard: wanted.Shard}
	if wanted.Shards != nil {
		request.Shards = *wanted.Shards
	}
	update := &apipb.Change{Kind: &apipb.Change_UpdateTopic{UpdateTopic: request}}
	switch {
	case isQueue:
		p.add(putQueues, wanted, update)
	case current == nil:
		p.add(putTopics, wanted, &apipb.Change{Kind: &apipb.Change_CreateTopic{CreateTopic: request}})
	default:
		p.add(putTopics, wanted, update)
	}
	if current == nil {
		p.topics++
	}
}

func (p *plan) planGroup(wanted, current *clusterfile.Table) {
	var had []string
	parent := wanted.Group.GetLiteParent()
	if current != nil {
		if had = current.Reads; wanted.Group.LiteParent == nil {
			parent = current.Group.GetLiteParent()
		}
	}
	if p.live.Get(clusterfile.Topic, parent) != nil { // The broker lets a parent come later.
		p.needTopic(wanted, parent)
	}
	var added, dropped []string
	for _, topic := range wanted.Reads {
		if topic != parent || p.live.Get(clusterfile.Topic, parent) == nil {
			p.needTopic(wanted, topic)
		}
		if _, has := slices.BinarySearch(had, topic); !has {
			added = append(added, topic)
		}
	}
	for _, topic := range had {
		// A group always reads its lite parent, and a deleted topic takes its readers with it.
		if _, listed := slices.BinarySearch(wanted.Reads, topic); !listed && wanted.Reads != nil && topic != parent && !p.isPruned(clusterfile.Topic, topic) {
			dropped = append(dropped, topic)
		}
	}
	if !p.prune {
		p.unlisted, dropped = p.unlisted+len(dropped), nil
	}

	found := compare(wanted, current)
	if current == nil || len(found.Keys)+len(added) > 0 {
		p.putGroup(wanted, current == nil, added)
	}
	for _, topic := range dropped {
		p.add(unsubscribe, wanted, &apipb.Change{Kind: &apipb.Change_ForgetTopic{ForgetTopic: &apipb.ForgetRequest{Group: wanted.Name, Topic: topic}}})
	}
	if found.Subscribe, found.Unsubscribe = added, dropped; current == nil || len(found.Keys)+len(added)+len(dropped) > 0 {
		p.diff = append(p.diff, found)
	}
}

// putGroup subscribes the group in the same call as far as it can.
func (p *plan) putGroup(wanted *clusterfile.Table, isNew bool, topics []string) {
	request, later := &apipb.GroupRequest{Name: wanted.Name, Config: wanted.Group}, []string(nil)
	for _, topic := range topics {
		if _, isQueue := ownerOf(topic); isQueue || len(request.Topics) == limits.Batch {
			later = append(later, topic)
		} else {
			request.Topics = append(request.Topics, topic)
		}
	}
	if p.subscriptions += uint32(len(topics)); isNew {
		p.groups++
		p.add(putGroups, wanted, &apipb.Change{Kind: &apipb.Change_CreateGroup{CreateGroup: request}})
	} else {
		p.add(putGroups, wanted, &apipb.Change{Kind: &apipb.Change_UpdateGroup{UpdateGroup: request}})
	}
	for batch := range slices.Chunk(later, limits.Batch) {
		p.add(subscribe, wanted, &apipb.Change{Kind: &apipb.Change_UpdateGroup{UpdateGroup: &apipb.GroupRequest{Name: wanted.Name, Topics: batch}}})
	}
}

func (p *plan) planSchedule(wanted, current *clusterfile.Table) {
	topic := wanted.Schedule.GetTopic()
	if topic == "" && current == nil {
		p.refuse(wanted, errors.New(`a new schedule needs a topic; add topic = "NAME"`))
		return
	} else if topic == "" {
		topic = current.Schedule.GetTopic()
	}
	if p.needTopic(wanted, topic); !p.differs(wanted, current) {
		return
	}
	request := &apipb.ScheduleRequest{Name: wanted.Name, Config: wanted.Schedule, Paused: wanted.Paused}
	change := &apipb.Change{Kind: &apipb.Change_UpdateSchedule{UpdateSchedule: request}}
	if current == nil {
		p.schedules++
		change.Kind = &apipb.Change_CreateSchedule{CreateSchedule: request}
	}
	if listed := p.file.Get(clusterfile.Topic, topic); listed != nil {
		change.TopicType = listed.Topic.Type
	}
	p.add(putSchedules, wanted, change)
}

// needTopic refuses a table that names a topic which would not be there. Auto-create does not
// count, since the next --prune would delete what it had made.
func (p *plan) needTopic(user *clusterfile.Table, topic string) {
	kind, name := clusterfile.Topic, topic
	if owner, isQueue := ownerOf(topic); isQueue {
		kind, name = clusterfile.Group, owner
	}
	switch header := clusterfile.NewTable(kind, name).Header(); {
	case p.isPruned(kind, name):
		p.refuse(user, fmt.Errorf("it needs %s %s, which --prune would delete; add %s to the file", kind, fault.Quote(name), header))
	case p.file.Get(kind, name) == nil && p.live.Get(kind, name) == nil && topic != limits.TraceTopic:
		p.refuse(user, fmt.Errorf("it needs %s %s, which is not in the file, and was not found in the cluster; correct the name, or add %s", kind, fault.Quote(name), header))
	case p.file.Get(clusterfile.Topic, topic) == nil && p.live.Get(clusterfile.Topic, topic) == nil && !p.implied[topic]:
		p.implied[topic] = true
		p.topics++
	}
}

// isUnlisted reports whether the file leaves out something of the cluster's that a file could have made.
func (p *plan) isUnlisted(current *clusterfile.Table) bool {
	return current.Kind != clusterfile.Settings && p.file.Get(current.Kind, current.Name) == nil &&
		(current.Kind != clusterfile.Topic || !madeByBroker(current.Name))
}

func (p *plan) isPruned(kind clusterfile.Kind, name string) bool {
	if owner, isQueue := ownerOf(name); isQueue && kind == clusterfile.Topic {
		kind, name = clusterfile.Group, owner
	}
	current := p.live.Get(kind, name)
	return p.prune && current != nil && p.isUnlisted(current)
}

func (p *plan) planDeletion(current *clusterfile.Table) {
	if !p.prune {
		p.unlisted++
		return
	}
	p.diff = append(p.diff, difference{Action: deleted, Kind: current.Kind, Name: current.Name, Contents: p.live.contents[current], table: current})
	switch name := (&apipb.Name{Name: current.Name}); current.Kind {
	case clusterfile.Topic:
		p.add(deleteTopics, current, &apipb.Change{Kind: &apipb.Change_DeleteTopic{DeleteTopic: name}})
	case clusterfile.Group:
		p.add(deleteGroups, current, &apipb.Change{Kind: &apipb.Change_DeleteGroup{DeleteGroup: name}})
	case clusterfile.Schedule:
		p.add(deleteSchedules, current, &apipb.Change{Kind: &apipb.Change_DeleteSchedule{DeleteSchedule: &apipb.ScheduleName{Name: current.Name}}})
	}
}
