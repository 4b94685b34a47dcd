// Package overview makes the calls behind the overview and the sorted lists, and says in words what
// needs attention. The CLI and the HTTP API share it. It has no state.
package overview

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

// Overview is the state of a cluster at a glance.
type Overview struct {
	Well      bool          `json:"well" doc:"Nothing needs attention."`
	Attention []Concern     `json:"attention" doc:"The gravest first."`
	Cluster   views.Cluster `json:"cluster"`
	Figures   *Figures      `json:"figures,omitempty" doc:"Absent if no leader answered."`
}

// Figures is what the leader says of the topics and groups.
type Figures struct {
	AsOf          string            `json:"as_of" doc:"When the figures held. On a busy cluster that is up to 10 s ago."`
	PartlyHidden  bool              `json:"partly_hidden" doc:"They cover only what the user's grants show."`
	Topics        views.TopicTotals `json:"topics"`
	Groups        views.GroupTotals `json:"groups"`
	Backlogs      TopGroups         `json:"backlogs" doc:"The groups with a backlog, the largest first."`
	Behind        TopGroups         `json:"behind" doc:"Those whose oldest message has waited 5 minutes, the longest first."`
	Growing       TopGroups         `json:"growing" doc:"Those whose backlog rose in the last minute by 10 messages, and by 5% of their arrivals."`
	DeadLetters   TopGroups         `json:"dead_letters"`
	LateTimers    TopTopics         `json:"late_timers" doc:"The topics with a timer that fell due 10 s ago."`
	PausedTimers  TopTopics         `json:"paused_timers"`
	Holders       TopTopics         `json:"holders" doc:"The topics that keep unfinished messages, the most bytes first."`
	PastRetention TopTopics         `json:"past_retention" doc:"Those that keep them past the retention, the longest first."`
	Transactions  OpenTransactions  `json:"transactions"`

	MissingShards []views.MissingShard `json:"missing_shards,omitempty" doc:"These did not answer, so the figures leave out what they hold."`
}

// TopGroups is how many groups have something in common, and the first five.
type TopGroups struct {
	Count uint64         `json:"count"`
	First []GroupFigures `json:"first"`
}

// GroupFigures is a row of TopGroups.
type GroupFigures struct {
	Name        string     `json:"name"`
	Backlog     uint64     `json:"backlog"`
	OldestAgeMs int64      `json:"oldest_age_ms"`
	DeadLetters uint64     `json:"dead_letters"`
	Recent      views.Flow `json:"recent"`
}

// TopTopics is TopGroups for topics.
type TopTopics struct {
	Count uint64         `json:"count"`
	First []TopicFigures `json:"first"`
}

// TopicFigures is a row of TopTopics.
type TopicFigures struct {
	Name          string `json:"name"`
	TimersPending uint64 `json:"timers_pending"`
	LateMs        int64  `json:"late_ms"`
	TimersHeld    bool   `json:"timers_held"`
	Holder        *Held  `json:"holder,omitempty"`
}

// Held is what the group with the largest backlog keeps in a topic.
type Held struct {
	views.TopicHolder
	Bytes uint64 `json:"bytes" doc:"An estimate, from the topic's mean message size."`
}

// OpenTransactions sums up the undecided transactions.
type OpenTransactions struct {
	Undecided uint64 `json:"undecided"`
	Parked    uint64 `json:"parked"`
	OldTopic  string `json:"old_topic,omitempty" doc:"That of the oldest, once it is 2 minutes old."`
	OldAgeMs  int64  `json:"old_age_ms,omitempty"`
}

// Fetch returns the overview. If no leader gives the figures, it has the nodes, and says why.
func Fetch(ctx context.Context, admin apipb.AdminClient, clientsUseTLS bool) (Overview, error) {
	status, err := admin.ClusterStatus(ctx, &apipb.Empty{})
	if err != nil {
		return Overview{}, err
	}
	overview := Overview{Cluster: views.NewCluster(status, clientsUseTLS)}
	concerns := ofNodes(status)
	var missing []views.MissingShard
	// Shards give their figures whether or not the catalog has a leader.
	if status.Leader != "" || len(status.Shards) > 0 {
		switch reply, err := askLeader(ctx, admin); {
		case err == nil:
			overview.Figures = newFigures(reply)
			concerns, missing = append(concerns, ofFigures(overview.Figures)...), overview.Figures.MissingShards
		case ctx.Err() != nil, fault.CodeOf(err) == apipb.Code_UNAUTHENTICATED:
			return Overview{}, err
		default:
			concerns = append(concerns, Concern{Kind: "no_figures", Severity: warning, Text: "The leader gave no figures: " + err.Error() + "."})
		}
	}
	concerns = append(ofShards(status.Shards, missing), concerns...)
	overview.Well, overview.Attention = len(concerns) == 0, gravestFirst(concerns)
	return overview, nil
}

// askLeader leaves time to show the nodes if the leader has just gone.
func askLeader(ctx context.Context, admin apipb.AdminClient) (*apipb.OverviewResponse, error) {
	wait := 5 * time.Second
	if deadline, bounded := ctx.Deadline(); bounded {
		wait = time.Until(deadline) * 3 / 4
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	return admin.Overview(ctx, &apipb.OverviewRequest{})
}

func newFigures(reply *apipb.OverviewResponse) *Figures {
	open := reply.Transactions
	return &Figures{
		AsOf: units.FormatTime(reply.AsOfMs), PartlyHidden: reply.PartlyHidden,
		Topics: *views.NewTopicTotals(reply.Topics), Groups: *views.NewGroupTotals(reply.Groups),
		Backlogs: newTopGroups(reply.Backlogs), Behind: newTopGroups(reply.Behind), Growing: newTopGroups(reply.Growing), DeadLetters: newTopGroups(reply.DeadLetters),
		LateTimers: newTopTopics(reply.LateTimers), PausedTimers: newTopTopics(reply.PausedTimers),
		Holders: newTopTopics(reply.Holders), PastRetention: newTopTopics(reply.PastRetention),
		Transactions:  OpenTransactions{open.GetUndecided(), open.GetParked(), open.GetOldTopic(), open.GetOldAgeMs()},
		MissingShards: views.NewMissingShards(reply.Missing),
	}
}

func newTopGroups(top *apipb.TopGroups) TopGroups {
	return TopGroups{top.GetCount(), views.Each(top.GetFirst(), func(g *apipb.GroupFigures) GroupFigures {
		return GroupFigures{g.Name, g.Backlog, g.OldestAgeMs, g.DeadLetters, views.NewFlow(g.Flow)}
	})}
}

func newTopTopics(top *apipb.TopTopics) TopTopics {
	return TopTopics{top.GetCount(), views.Each(top.GetFirst(), func(t *apipb.TopicFigures) TopicFigures {
		row := TopicFigures{Name: t.Name, TimersPending: t.TimersPending, LateMs: t.LateMs, TimersHeld: t.TimersHeld}
		if h := t.Holder; h != nil {
			row.Holder = &Held{views.TopicHolder{Group: h.Group, Messages: h.Messages, Overdue: h.Overdue}, h.Bytes}
		}
		return row
	})}
}
