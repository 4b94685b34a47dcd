package importer

import (
	"slices"
	"sync"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// namedRefusals is how many refused messages a report names.
const namedRefusals = 100

// Report is what a run has done, and what it has left behind.
type Report struct {
	TopicsCreated, GroupsCreated []string
	// Copied is what this run has stored, or would. It lacks what a lost answer stored.
	Copied *apipb.ImportCounts
	// Counts compare the source with what all runs have brought. A dry run leaves Ferry's side at 0.
	Counts []Count
	Gaps   []Gap
}

// Complete reports whether Ferry has all that the source's consumers still need.
func (r *Report) Complete() bool {
	return len(r.Gaps) == 0 && !slices.ContainsFunc(r.Counts, func(count Count) bool { return count.Source != count.Ferry })
}

// Kind is what a Count counts.
type Kind string

// The kinds.
const (
	// Messages are those that a group has not consumed, or with no group all that the topic holds.
	Messages    Kind = "messages"
	Timers      Kind = "timers"
	Retries     Kind = "retries"
	DeadLetters Kind = "dead_letters"
)

// Count is how many the source has of something, and how many of those Ferry was given.
type Count struct {
	Topic, Group  string
	Kind          Kind
	Source, Ferry uint64
}

// Gap is something that was not imported. Fields that do not apply are zero.
type Gap struct {
	Topic, Group, MessageID string
	Count                   uint64
	Reason                  string
}

// tally adds up a run's passes. Its methods are safe for concurrent use.
type tally struct {
	topics, groups []string

	mu      sync.Mutex
	stored  apipb.ImportCounts
	refused []Gap
	unnamed uint64
}

func (t *tally) addStored(counts *apipb.ImportCounts) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stored.Messages += counts.GetMessages()
	t.stored.Timers += counts.GetTimers()
	t.stored.Retries += counts.GetRetries()
	t.stored.DeadLetters += counts.GetDeadLetters()
}

func (t *tally) addRefused(gap Gap) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case slices.Contains(t.refused, gap): // A pass has started again.
	case len(t.refused) < namedRefusals:
		t.refused = append(t.refused, gap)
	default:
		t.unnamed++
	}
}

// addUnplannedRetry reports a waiting retry that the import passes, as its group started after the survey or is gone.
func (t *tally) addUnplannedRetry(topic, group string) {
	t.addRefused(Gap{Topic: topic, Group: group, Reason: "it has retries that wait, and was not known to read the topic; if it does, import again once they are due"})
}

// Summary is what the run has done so far, with no comparison.
func (im *Importer) Summary() *Report {
	t := im.tally
	report := &Report{TopicsCreated: t.topics, GroupsCreated: t.groups, Copied: t.stored.CloneVT(), Gaps: slices.Clone(t.refused)}
	if t.unnamed > 0 {
		report.Gaps = append(report.Gaps, Gap{Count: t.unnamed, Reason: "more messages were refused, which are not listed"})
	}
	return report
}
