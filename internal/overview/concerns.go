package overview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/stopcheck"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

const (
	critical = "critical"
	warning  = "warning"
	// toleratedSkewMs is how far a clock may be off before the cluster stops trusting it.
	toleratedSkewMs = 250
)

// A Concern is something that needs attention.
type Concern struct {
	Kind     string `json:"kind" enum:"no_cluster,no_leader,no_figures,node,shard,behind,growing,dead_letters,late_timers,paused_timers,transactions,past_retention"`
	Severity string `json:"severity" enum:"critical,warning"`
	Text     string `json:"text"`
	Name     string `json:"name,omitempty" doc:"The node, shard, group or topic that the text names."`
	Others   uint64 `json:"others,omitempty" doc:"How many more have the same trouble."`
}

func gravestFirst(concerns []Concern) []Concern {
	slices.SortStableFunc(concerns, func(a, b Concern) int { return strings.Compare(a.Severity, b.Severity) })
	return views.OrEmpty(concerns)
}

func ofNodes(status *apipb.ClusterStatusResponse) (concerns []Concern) {
	switch {
	case status.ClusterId == "" && status.WaitingFor == "":
		return []Concern{{Kind: "no_cluster", Severity: critical, Text: "This node is in no cluster yet. Run `ferry cluster init` on it, or `ferry cluster join` on a member."}}
	case status.WaitingFor != "":
		concerns = append(concerns, Concern{Kind: "no_cluster", Severity: critical, Text: "This node has not joined its cluster yet. It is waiting for " + status.WaitingFor + "."})
	case status.Leader == "" && len(status.Shards) > 0:
		concerns = append(concerns, Concern{Kind: "no_leader", Severity: critical, Text: "The catalog has no leader. No topic, group, user or setting can be made or changed until a majority of its voters can reach one another."})
	case status.Leader == "":
		concerns = append(concerns, Concern{Kind: "no_leader", Severity: critical, Text: "There is no leader. Nothing is sent or delivered until a majority of the nodes can reach one another."})
	}
	for _, node := range status.Nodes {
		name := node.GetMember().GetName()
		add := func(severity, text string) {
			concerns = append(concerns, Concern{Kind: "node", Severity: severity, Name: name, Text: "Node " + name + " " + text + "."})
		}
		if flaw := stopcheck.Flaw(node); node.Role != apipb.Role_ROLE_DOWN && (node.Trouble == apipb.Trouble_TROUBLE_LAGGING || node.Trouble == apipb.Trouble_TROUBLE_STOPPING) {
			if status.Leader != "" { // With no leader every node lags.
				add(warning, flaw)
			}
		} else if flaw != "" {
			add(critical, flaw)
		}
		if skew := max(node.ClockSkewMs, -node.ClockSkewMs); skew > toleratedSkewMs {
			add(warning, "has a clock that is off by "+units.FormatMillis(skew))
		}
		if node.SetAside > 0 {
			add(warning, "keeps "+units.Count(int(node.SetAside), "folder")+" in set-aside/, which may hold acknowledged messages that the cluster lacks")
		}
	}
	return concerns
}

func ofFigures(f *Figures) []Concern {
	concerns := slices.Concat(
		f.Behind.concern("behind", func(g GroupFigures) string {
			return fmt.Sprintf("is behind: the oldest of its %s has waited %s", counted(g.Backlog, "unfinished message"), units.FormatAge(g.OldestAgeMs))
		}),
		f.Growing.concern("growing", func(g GroupFigures) string {
			return fmt.Sprintf("has a growing backlog: it rose by %d in the last minute, to %d", g.Recent.Growth, g.Backlog)
		}),
		f.DeadLetters.concern("dead_letters", func(g GroupFigures) string { return "has " + counted(g.DeadLetters, "dead letter") }),
		f.LateTimers.concern("late_timers", func(t TopicFigures) string { return "has timers that are up to " + units.FormatAge(t.LateMs) + " late" }),
		f.PausedTimers.concern("paused_timers", func(t TopicFigures) string {
			if t.TimersHeld {
				return fmt.Sprintf("has its timers held since a restore or a recovery, with %d pending", t.TimersPending)
			}
			return fmt.Sprintf("has its timers paused, with %d pending", t.TimersPending)
		}),
		f.PastRetention.concern("past_retention", func(t TopicFigures) string {
			holder := "a first group"
			if t.Holder.Group != "" {
				holder = "group " + t.Holder.Group
			}
			return fmt.Sprintf("keeps %s past its retention, for %s", counted(t.Holder.Overdue, "message"), holder)
		}),
	)
	if open := f.Transactions; open.OldTopic != "" || open.Parked > 0 {
		text := counted(open.Undecided, "transaction") + " undecided"
		if open.OldTopic != "" {
			text += fmt.Sprintf(", the oldest for %s in topic %s", units.FormatAge(open.OldAgeMs), open.OldTopic)
		}
		if open.Parked > 0 {
			text += fmt.Sprintf("; %d parked, and no longer checked", open.Parked)
		}
		concerns = append(concerns, Concern{Kind: "transactions", Severity: warning, Name: open.OldTopic, Text: text + "."})
	}
	return concerns
}

func (top TopGroups) concern(kind string, say func(GroupFigures) string) []Concern {
	if len(top.First) == 0 {
		return nil
	}
	return shared(kind, "Group", top.First[0].Name, say(top.First[0]), top.Count-1)
}

func (top TopTopics) concern(kind string, say func(TopicFigures) string) []Concern {
	if len(top.First) == 0 {
		return nil
	}
	return shared(kind, "Topic", top.First[0].Name, say(top.First[0]), top.Count-1)
}

// shared words a trouble by its worst case.
func shared(kind, noun, name, trouble string, others uint64) []Concern {
	text := fmt.Sprintf("%s %s %s.", noun, name, trouble)
	if others > 0 {
		text += fmt.Sprintf(" It is the worst of %d such %ss.", others+1, strings.ToLower(noun))
	}
	return []Concern{{Kind: kind, Severity: warning, Text: text, Name: name, Others: others}}
}

func counted(count uint64, noun string) string { return units.Count(int64(count), noun) }

// WorstGroups returns, once each, the groups that are behind, are growing or have the largest backlogs.
func (f *Figures) WorstGroups() []GroupFigures {
	groups := slices.Concat(f.Behind.First, f.Growing.First, f.Backlogs.First)
	slices.SortFunc(groups, func(a, b GroupFigures) int {
		return cmp.Or(cmp.Compare(b.Backlog, a.Backlog), strings.Compare(a.Name, b.Name))
	})
	return slices.Compact(groups)
}
