package stats

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// sumOf takes the first bench for the catalog.
func sumOf(scope *apipb.Scope, benches ...*bench) (_ *Sum, pageCount int) {
	var pages []*forwardpb.Figures
	for i, b := range benches {
		for ask := (&forwardpb.FiguresRequest{Scope: scope, TopicsFrom: new(""), GroupsFrom: new("")}); ask != nil; {
			page, err := b.Figures(ask, i == 0)
			b.must(err)
			pages, ask = append(pages, page), page.Rest
		}
	}
	return Add(pages), len(pages)
}

func TestAGroupRanksByItsTotalOverShards(t *testing.T) {
	catalog, a, b := newBench(t, 5000), newBench(t, 20), newBench(t, 20)
	// The last group is among the first five on neither shard, and grows enough on neither.
	for i := range 6 {
		a.move(i, 8, 0)
		b.move(6+i, 8, 0)
	}
	a.move(19, 6, 0)
	b.move(19, 6, 0)
	sum, pages := sumOf(nil, catalog, a, b)
	overview := sum.Overview(nil)
	got := fmt.Sprint(overview.Groups.Groups, overview.Groups.Backlog, overview.Topics.Topics, overview.Backlogs.Count, overview.Growing.Count, overview.Backlogs.First[0].Backlog)
	if want := "5000 108 1 13 1 12"; got != want || pages < 4 {
		t.Errorf("got %s from %d pages, want %s", got, pages, want)
	}
	request := &apipb.RankRequest{Sort: apipb.Sort_SORT_BACKLOG, Limit: 2}
	var names []string
	for range 2 {
		page, ranking, err := catalog.RankGroupsIn(sum, request)
		catalog.must(err)
		names, request.Page = append(names, page...), ranking.NextPage
	}
	if want := []string{"g019", "g000", "g001", "g002"}; !slices.Equal(names, want) {
		t.Errorf("got %v, want %v", names, want)
	}
}

func TestAgesAreComparedInClusterTime(t *testing.T) {
	a, b := newBench(t, 2), newBench(t, 2)
	a.move(0, 1, 0)
	b.move(1, 1, 0)
	// This shard's lease clock is an hour ahead, and its message as old as the other's.
	b.pending.Subscriptions[0].OldestClock += time.Hour.Milliseconds()
	b.config.Source = clockAhead{b, time.Hour.Milliseconds()}
	a.pass(6 * time.Minute)
	b.pass(6 * time.Minute)
	sum, _ := sumOf(nil, a, b)
	behind := sum.Overview(nil).Behind.First
	if len(behind) != 2 || behind[0].OldestAgeMs != 360_000 || behind[1].OldestAgeMs != 359_999 {
		t.Errorf("got %v", behind)
	}
}

type clockAhead struct {
	Source
	ms int64
}

func (c clockAhead) Changes(now int64, most int) (*Changes, error) {
	changes, err := c.Source.Changes(now, most)
	changes.Clock += c.ms
	return changes, err
}

func TestDeadLettersThatOneShardHidesAreHiddenInTheSum(t *testing.T) {
	sum := Add([]*forwardpb.Figures{
		{WindowMs: 1, Groups: []*forwardpb.GroupRow{{Name: "g", DeadLettersHidden: true}}},
		{WindowMs: 1, Groups: []*forwardpb.GroupRow{{Name: "g", DeadLetters: 3}}},
	})
	if overview := sum.Overview(&apipb.Scope{}); overview.Groups.DeadLetters != 0 || overview.DeadLetters.Count != 0 {
		t.Errorf("got %v", overview)
	}
}

func TestHistoriesAddUpAndAShardThatIsMissingIsAGap(t *testing.T) {
	old := newBench(t, 1)
	old.move(0, 10, 0)
	old.pass(20 * time.Second)
	young := &bench{t: t, now: old.now, current: true, backlogs: make([]uint64, 1)}
	young.Board = New(Config{Source: young, Now: func() int64 { return young.now }, Current: func() bool { return true }, MemoryBytes: ampleBytes})
	young.pending = Changes{Whole: true, Topics: []TopicReading{{ID: topicID, Name: "t", CreatedMs: old.now}}, Groups: []GroupReading{{Name: nameOf(0), CreatedMs: epoch}}}
	young.must(young.Update())
	young.move(0, 30, 0)
	var parts []*apipb.HistoryResponse
	for _, b := range []*bench{old, young} {
		b.pass(20 * time.Second)
		part, err := b.ShardHistory(&apipb.HistoryRequest{Group: nameOf(0)})
		b.must(err)
		parts = append(parts, part)
	}
	wantPoints(t, SumHistories(parts), "10 1", "10 0", "40 3", "40 0", "40 0")
	wantPoints(t, SumHistories(append(parts, nil)), slices.Repeat([]string{"gap"}, 5)...)
}
