package stats

import (
	"cmp"
	"math"
	"strings"

	"github.com/tidwall/btree"

	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// rowBytes is about what a row of Figures takes beside its names.
const rowBytes = 64

// Figures returns a page of the board's rows, for Add. Only the catalog lists the groups that have no figures.
func (b *Board) Figures(request *forwardpb.FiguresRequest, ofCatalog bool) (*forwardpb.Figures, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	most := math.MaxInt
	if request.Transactions { // That is for the overview.
		most = quickReadings
	}
	if err := b.update(most); err != nil {
		return nil, err
	}
	s, wanted, room := b.sheetFor(viewerOf(request.Scope)), filter.Containing(request.Match), memory.MediumBytes
	page, rest := &forwardpb.Figures{AsOfMs: s.asOf, WindowMs: int64(s.recent)}, &forwardpb.FiguresRequest{Scope: request.Scope, Match: request.Match}
	timeOf := func(clock int64) int64 { return s.asOf - s.clock + clock }
	if request.TopicsFrom != nil {
		for f := range s.topics.from(*request.TopicsFrom, wanted) {
			if room -= len(f.name) + len(f.holder) + rowBytes; room < 0 {
				page.Rest, rest.TopicsFrom, rest.GroupsFrom = rest, &f.name, request.GroupsFrom
				return page, nil
			}
			row := &forwardpb.TopicRow{
				Name: f.name, Messages: f.messages, Bytes: f.bytes, LiteTopics: f.liteTopics, Timers: f.timers, TimerBytes: f.timerBytes, In: f.in, FirstDueMs: f.firstDueMs,
				Paused: f.paused, TimersHeld: f.timersHeld, Lite: f.lite, Holder: f.holder, HeldMessages: f.heldMessages, HeldBytes: f.heldBytes,
			}
			if f.overdueClock != 0 {
				row.OverdueMs = timeOf(f.overdueClock)
			}
			page.Topics = append(page.Topics, row)
		}
	}
	if request.GroupsFrom != nil {
		for f := range s.groups.from(*request.GroupsFrom, wanted) {
			if !ofCatalog && f == (groupFigures{name: f.name}) {
				continue
			} else if room -= len(f.name) + rowBytes; room < 0 {
				page.Rest, rest.GroupsFrom = rest, &f.name
				return page, nil
			}
			row := &forwardpb.GroupRow{
				Name: f.name, Backlog: f.backlog, DeadLetters: f.deadLetters, DeadLettersHidden: f.lettersHidden, In: f.recent.in, Out: f.recent.out, Growth: f.recent.growth,
			}
			if f.backlog > 0 {
				row.OldestMs = timeOf(f.oldestClock)
			}
			page.Groups = append(page.Groups, row)
		}
	}
	return page, nil
}

// CountKept sets how many messages each holder keeps on this replica.
func (b *Board) CountKept(holders []*apipb.Holder) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, holder := range holders {
		holder.Messages = 0
		t, exists := b.topics.byName.Get(holder.Topic)
		if !exists {
			continue
		}
		if group, messages, _ := t.holder(); group == holder.Group {
			holder.Messages = messages
		} else if g, exists := b.groups.byName.Get(holder.Group); exists && b.subscriptions[[2]uint64{g.ID, t.ID}] != nil {
			holder.Messages = b.subscriptions[[2]uint64{g.ID, t.ID}].backlog
		}
	}
}

// A Sum has the figures of a split cluster. A name's figures are added up before anything is ranked,
// since the greatest in all may be the greatest on no shard. Its clock is cluster time.
type Sum struct {
	sheet        sheet
	transactions *apipb.OpenTransactions
}

// Add adds up pages of Figures, of which there is at least one.
func Add(pages []*forwardpb.Figures) *Sum {
	sum := &Sum{sheet: sheet{asOf: math.MaxInt64}, transactions: &apipb.OpenTransactions{}}
	s := &sum.sheet
	for _, page := range pages {
		s.asOf, s.recent = min(s.asOf, page.AsOfMs), max(s.recent, window(page.WindowMs))
	}
	s.clock = s.asOf
	var (
		topics btree.Map[string, *topicFigures]
		groups btree.Map[string, *groupFigures]
	)
	kept := make(map[[2]string]uint64)
	for _, page := range pages {
		// A replica that has just started has counted for less time than the others.
		scaled := func(count int64) int64 {
			return int64(math.Round(float64(count) * float64(s.recent) / float64(page.WindowMs)))
		}
		for _, row := range page.Topics {
			f := entry(&topics, row.Name, func(name string) *topicFigures { return &topicFigures{name: name} })
			f.add(row, scaled(row.In))
			// The holder is the group that keeps the most, over the shards on which it is the holder.
			pair := [2]string{row.Name, row.Holder}
			if kept[pair] += row.HeldMessages; kept[pair] > f.heldMessages {
				f.holder, f.heldMessages = row.Holder, kept[pair]
			}
		}
		for _, row := range page.Groups {
			entry(&groups, row.Name, func(name string) *groupFigures { return &groupFigures{name: name} }).add(row, flow{scaled(row.In), scaled(row.Out), row.Growth})
		}
		open := page.GetTransactions()
		sum.transactions.Undecided, sum.transactions.Parked = sum.transactions.Undecided+open.GetUndecided(), sum.transactions.Parked+open.GetParked()
		if open.GetOldAgeMs() > sum.transactions.OldAgeMs {
			sum.transactions.OldTopic, sum.transactions.OldAgeMs = open.OldTopic, open.OldAgeMs
		}
	}
	s.topics = rowsOf(&topics, []string{""}, everyone.seesTopic, func(f *topicFigures) topicFigures { return *f })
	s.groups = rowsOf(&groups, []string{""}, everyone.seesGroup, func(f *groupFigures) groupFigures { return *f })
	return sum
}

// entry copies a new name, which a kept order may hold on to long after its reply.
func entry[Figures any](byName *btree.Map[string, *Figures], name string, fresh func(name string) *Figures) *Figures {
	figures, exists := byName.Get(name)
	if !exists {
		name = strings.Clone(name)
		figures = fresh(name)
		byName.Set(name, figures)
	}
	return figures
}

func (f *topicFigures) add(row *forwardpb.TopicRow, in int64) {
	if row.Timers > 0 && (f.timers == 0 || row.FirstDueMs < f.firstDueMs) {
		f.firstDueMs = row.FirstDueMs
	}
	if row.OverdueMs != 0 {
		f.overdueClock = min(cmp.Or(f.overdueClock, row.OverdueMs), row.OverdueMs)
	}
	f.messages, f.bytes, f.liteTopics, f.in = f.messages+row.Messages, f.bytes+row.Bytes, f.liteTopics+row.LiteTopics, f.in+in
	f.timers, f.timerBytes, f.heldBytes = f.timers+row.Timers, f.timerBytes+row.TimerBytes, f.heldBytes+row.HeldBytes
	f.paused, f.timersHeld, f.lite = f.paused || row.Paused, f.timersHeld || row.TimersHeld, f.lite || row.Lite
}

func (f *groupFigures) add(row *forwardpb.GroupRow, recent flow) {
	if row.Backlog > 0 && (f.backlog == 0 || row.OldestMs < f.oldestClock) {
		f.oldestClock = row.OldestMs
	}
	f.backlog, f.deadLetters = f.backlog+row.Backlog, f.deadLetters+row.DeadLetters
	if f.lettersHidden = f.lettersHidden || row.DeadLettersHidden; f.lettersHidden {
		f.deadLetters = 0
	}
	f.recent.add(recent, +1)
}

// Overview returns all but how many of a holder's messages are overdue.
func (s *Sum) Overview(scope *apipb.Scope) *apipb.OverviewResponse {
	overview := s.sheet.overview(s.sheet.summary(), scope != nil)
	overview.Transactions = s.transactions
	return overview
}

// RankTopicsIn is RankTopics for a sum. The board only keeps the order.
func (b *Board) RankTopicsIn(sum *Sum, request *apipb.RankRequest) ([]string, *apipb.Ranking, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.orders.topics(sum.sheet, request)
}

// RankGroupsIn is RankTopicsIn for groups.
func (b *Board) RankGroupsIn(sum *Sum, request *apipb.RankRequest) ([]string, *apipb.Ranking, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.orders.groups(sum.sheet, request)
}
