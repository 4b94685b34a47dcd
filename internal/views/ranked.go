package views

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// The orders of a list, as they are typed.
var (
	TopicSorts = []string{"name", "size", "rate", "timers"}
	GroupSorts = []string{"name", "backlog", "growth", "age", "dead-letters"}
)

// SortOf converts one of TopicSorts or GroupSorts.
func SortOf(word string) apipb.Sort { return apipb.Sort(apipb.Sort_value["SORT_"+enumWord(word)]) }

// HavingOf converts messages, timers, lite-topics or dead-letters. The empty word keeps every row.
func HavingOf(word string) apipb.Having {
	return apipb.Having(apipb.Having_value["HAVING_"+enumWord(word)])
}

func enumWord(word string) string { return strings.ToUpper(strings.ReplaceAll(word, "-", "_")) }

// Flow is what happened to a group in the last minute.
type Flow struct {
	InRate  float64 `json:"in_rate" doc:"Messages a second that became visible to it, over the last minute."`
	OutRate float64 `json:"out_rate" doc:"Messages a second that it acked, dead-lettered or filtered out."`
	Growth  int64   `json:"growth" doc:"How far the backlog rose in the last minute. A reset or a new subscription is no rise."`
}

// NewFlow converts from the admin API.
func NewFlow(flow *apipb.Flow) Flow {
	return Flow{flow.GetInRate(), flow.GetOutRate(), flow.GetGrowth()}
}

// FormatRate writes messages a second.
func FormatRate(rate float64) string {
	switch {
	case rate == 0 || rate >= 10:
		return strconv.FormatFloat(rate, 'f', 0, 64)
	case rate < 0.1:
		return "<0.1"
	}
	return strconv.FormatFloat(rate, 'f', 1, 64)
}

// FormatGrowth writes a change of backlog with its sign.
func FormatGrowth(growth int64) string {
	if growth == 0 {
		return "0"
	}
	return fmt.Sprintf("%+d", growth)
}

// ListedTopic is a topic in a list.
type ListedTopic struct {
	Topic
	InRate *float64 `json:"in_rate,omitempty" doc:"Messages a second that became visible, over the last minute. A leader of an older release gives none."`
}

// NewListedTopics converts a page.
func NewListedTopics(list *apipb.TopicList) []ListedTopic {
	rows := Each(list.GetTopics(), func(topic *apipb.Topic) ListedTopic { return ListedTopic{Topic: NewTopic(topic)} })
	for i, flow := range list.GetRanking().GetFlows() {
		rows[i].InRate = &flow.InRate
	}
	return rows
}

// Key is its name.
func (t ListedTopic) Key() string { return t.Name }

// Cells returns its row in a table.
func (t ListedTopic) Cells() []any {
	if t.InRate == nil {
		return append(t.Topic.Cells(), "")
	}
	return append(t.Topic.Cells(), FormatRate(*t.InRate))
}

// ListedGroup is a group in a list.
type ListedGroup struct {
	Group
	Recent *Flow `json:"recent,omitempty" doc:"A leader of an older release gives none."`

	lacksShard bool
}

// NewListedGroups converts a page.
func NewListedGroups(list *apipb.GroupList) []ListedGroup {
	rows := Each(list.GetGroups(), func(group *apipb.Group) ListedGroup {
		return ListedGroup{Group: NewGroup(group), lacksShard: LacksShard(group)}
	})
	for i, flow := range list.GetRanking().GetFlows() {
		rows[i].Recent = new(NewFlow(flow))
	}
	return rows
}

// Key is its name.
func (g ListedGroup) Key() string { return g.Name }

// Cells returns its row in a table.
func (g ListedGroup) Cells() []any {
	cells := g.Group.Cells()
	if g.lacksShard {
		cells[0] = fmt.Sprint(cells[0], ShardDown)
	}
	if g.Recent == nil {
		return append(cells, "", "")
	}
	return append(cells, FormatRate(g.Recent.OutRate), FormatGrowth(g.Recent.Growth))
}

// TopicTotals sums up topics.
type TopicTotals struct {
	Topics        uint64  `json:"topics"`
	Messages      uint64  `json:"messages"`
	Bytes         uint64  `json:"bytes"`
	TimersPending uint64  `json:"timers_pending"`
	TimerBytes    uint64  `json:"timer_bytes"`
	LiteTopics    uint64  `json:"lite_topics"`
	InRate        float64 `json:"in_rate"`
}

// NewTopicTotals returns nil for nil.
func NewTopicTotals(t *apipb.TopicTotals) *TopicTotals {
	if t == nil {
		return nil
	}
	return &TopicTotals{t.Topics, t.Messages, t.Bytes, t.TimersPending, t.TimerBytes, t.LiteTopics, t.InRate}
}

func (t TopicTotals) String() string {
	return fmt.Sprintf("%s: %s, %s, %s, %s in a second", counted(t.Topics, "topic"), counted(t.Messages, "message"),
		units.FormatSize(t.Bytes), counted(t.TimersPending, "timer"), FormatRate(t.InRate))
}

// GroupTotals sums up groups.
type GroupTotals struct {
	Groups      uint64 `json:"groups"`
	Backlog     uint64 `json:"backlog"`
	DeadLetters uint64 `json:"dead_letters"`
	Recent      Flow   `json:"recent"`
}

// NewGroupTotals returns nil for nil.
func NewGroupTotals(t *apipb.GroupTotals) *GroupTotals {
	if t == nil {
		return nil
	}
	return &GroupTotals{t.Groups, t.Backlog, t.DeadLetters, NewFlow(t.Flow)}
}

func (t GroupTotals) String() string {
	return fmt.Sprintf("%s: a backlog of %d, %s, %s out a second", counted(t.Groups, "group"), t.Backlog,
		counted(t.DeadLetters, "dead letter"), FormatRate(t.Recent.OutRate))
}

func counted(count uint64, noun string) string { return units.Count(int64(count), noun) }

// MissingShard is a shard that gave no figures.
type MissingShard struct {
	Shard uint32 `json:"shard"`
	Error string `json:"error"`
}

// NewMissingShards returns nil for none.
func NewMissingShards(missing []*apipb.MissingShard) (shards []MissingShard) {
	for _, one := range missing {
		shards = append(shards, MissingShard{one.Shard, one.Fault.GetMessage()})
	}
	return shards
}

// History is the last hour of backlog and rates.
type History struct {
	Start    string     `json:"start,omitempty" doc:"When the first step began: an hour ago, or when the topic or group was created."`
	StepMs   int64      `json:"step_ms"`
	Backlog  []*uint64  `json:"backlog" doc:"At the end of each step. The last step is under way. A null is a gap, in which no node that answered was following the log."`
	InRate   []*float64 `json:"in_rate" doc:"Messages a second that became visible in the topics or, for a group, to it."`
	OutRate  []*float64 `json:"out_rate" doc:"Messages a second that the groups acked, dead-lettered or filtered out."`
	Averaged bool       `json:"averaged" doc:"Some rates are means over several steps, since very many topics and groups were active."`

	MissingShards []uint32 `json:"missing_shards,omitempty" doc:"No node that has one of these shards answered, so every step is a gap."`
}

// NewHistory converts from the admin API.
func NewHistory(history *apipb.HistoryResponse) History {
	count := len(history.Points)
	view := History{
		StepMs: history.StepMs, Averaged: history.Coarse, MissingShards: history.MissingShards,
		Backlog: make([]*uint64, count), InRate: make([]*float64, count), OutRate: make([]*float64, count),
	}
	if count > 0 {
		view.Start = units.FormatTime(history.StartMs)
	}
	for i, point := range history.Points {
		if point.Known {
			view.Backlog[i], view.InRate[i], view.OutRate[i] = &point.Backlog, &point.InRate, &point.OutRate
		}
	}
	return view
}
