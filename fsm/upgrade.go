package fsm

import (
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// raiseLevel moves the state to a feature level, if that is higher than its own.
// Every replica does so at the same entry.
func (f *FSM) raiseLevel(level uint32) {
	before := f.root.FeatureLevel
	f.root.FeatureLevel = max(before, level)
	f.queues.Level = f.root.FeatureLevel
	if before < 3 && level >= 3 {
		f.upgradeUsers()
		f.upgradeCatalog()
		f.upgradeMemos()
		f.root.SendMarks = &statepb.SendMarks{}
	}
}

// upgradeCatalog gives topics and groups the defaults of level 3. What was stored
// does not tell a setting that was chosen from one that was left, so all get them.
func (f *FSM) upgradeCatalog() {
	for _, topic := range f.catalog.topics.Values() {
		change := &apipb.TopicConfig{KeepUnacked: new(true)}
		if isDeadLetters(topic.Name) { // Its limits had no effect, and must not begin to unasked.
			change = f.defaultTopicConfig(topic.Name)
		}
		f.configureTopic(topic, change)
	}
	for _, group := range f.catalog.groups.Values() {
		for cursor := range f.queues.CursorsOf(group.Id) {
			cursor.RememberLastFilter()
		}
		f.configureGroup(group, &apipb.GroupConfig{MaxHoldMs: new(int64(defaultHoldMillis))})
	}
}
