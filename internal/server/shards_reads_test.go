package server_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardkey"
)

// readsRig calls a node that has shard 0 and no replica of shard 1.
type readsRig struct {
	*nodetest.Cluster
	n   *nodetest.Node
	api apipb.AdminServer
}

// alternating names messages so that they go to a topic's two shards in turn.
func alternating(prefix string, count int) (names []string) {
	for i := 0; len(names) < count; i++ {
		if name := fmt.Sprintf("%s%03d", prefix, i); shardkey.Of(name).Among(2) == len(names)%2 {
			names = append(names, name)
		}
	}
	return names
}

// inTurn runs a step for each name, far enough apart for the shards' clocks to order them.
func (r readsRig) inTurn(names []string, step func(name string)) {
	for _, name := range names {
		step(name)
		time.Sleep(5 * time.Millisecond)
	}
}

func (r readsRig) spread(t *testing.T, topic string) {
	t.Helper()
	_, err := r.api.CreateTopic(r.Context(), &apipb.TopicRequest{Name: topic, Shards: 2})
	check(t, err)
}

func (r readsRig) fail(t *testing.T, topic, group, id string) {
	t.Helper()
	r.n.Send(topic, &apipb.Message{Id: id, Body: []byte(id)})
	r.reject(t, topic, group)
}

func (r readsRig) reject(t *testing.T, topic, group string) {
	t.Helper()
	_, err := r.api.DeadLetter(r.Context(), &apipb.DeadLetterRequest{Topic: topic, Group: group, Handle: r.n.Take(topic, group, 1, time.Hour)[0].Handle})
	check(t, err)
}

// expectPages reads a list to its end.
func expectPages(t *testing.T, want []string, read func(page string) (rows []string, next string, err error)) {
	t.Helper()
	var got []string
	for page, more := "", true; more; more = page != "" {
		rows, next, err := read(page)
		check(t, err)
		got, page = append(got, rows...), next
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func expectRefusedWith(t *testing.T, err error, code apipb.Code, says string) {
	t.Helper()
	if fault.CodeOf(err) != code || !strings.Contains(err.Error(), says) {
		t.Errorf("got %v, want %v with %q", err, code, says)
	}
}

func TestLongReadsSpanShards(t *testing.T) {
	c := nodetest.StartSharded(t, 5, 2)
	hosts, others := c.Hosts(1)
	r := readsRig{c, others[0], others[0].Admin()}
	t.Run("dead letters", r.deadLetters)
	t.Run("messages", r.messages)
	t.Run("timers", r.timers)
	t.Run("transactions and lite topics", r.transactionsAndLiteTopics)
	t.Run("figures", r.figures)
	for _, n := range hosts {
		if n.Replica(0) == nil {
			n.Crash()
		}
	}
	t.Run("a shard that is down", r.shardDown)
}

func (r readsRig) deadLetters(t *testing.T) {
	r.spread(t, "failing")
	ids := alternating("d", 8)
	r.inTurn(ids, func(id string) { r.fail(t, "failing", "dl", id) })
	expectPages(t, ids, func(page string) ([]string, string, error) {
		list, err := r.api.ListDeadLetters(r.Context(), &apipb.DeadLettersRequest{Group: "dl", Page: page, Limit: 3})
		return nodetest.Bodies(list.GetDeliveries()), list.GetNextPage(), err
	})
	_, err := r.api.ListDeadLetters(r.Context(), &apipb.DeadLettersRequest{Group: "dl", FromOffset: 1})
	expectRefusedWith(t, err, apipb.Code_BAD_REQUEST, "next_page")
	counted, err := r.api.SearchDeadLetters(r.Context(), &apipb.DeadLetterSearch{Group: "dl", CountOnly: true})
	if check(t, err); counted.Count != 8 || counted.EndOffsets[0] != 4 || counted.EndOffsets[1] != 4 {
		t.Errorf("counted %v", counted)
	}

	last := r.n.DeadLetters("dl")[7]
	purge := &apipb.DeadLetterSweep{Group: "dl", Purge: true, Filter: &apipb.DeadLetterFilter{Offsets: []uint64{last.Offset}}}
	_, err = r.api.SweepDeadLetters(r.Context(), purge)
	expectRefusedWith(t, err, apipb.Code_BAD_REQUEST, "give the shard too")
	purge.Filter.Shard = &last.Shard
	outcome, err := r.api.SweepDeadLetters(r.Context(), purge)
	if check(t, err); !slices.Equal(outcome.Taken, ids[7:]) || !last.Sharded {
		t.Errorf("the purge of %v took %v", last, outcome.Taken)
	}

	// Each redriven letter fails again, and each page after the first is sent twice.
	var taken []string
	for request, more := (&apipb.DeadLetterSelection{Group: "dl", Limit: 2}), true; more; more = request.Page != "" {
		for range min(len(request.Page), 1) + 1 {
			outcome, err = r.api.RedriveDeadLetters(r.Context(), request)
			check(t, err)
			for range outcome.Taken {
				r.reject(t, "failing", "dl")
			}
			taken = append(taken, outcome.Taken...)
		}
		request.Page = outcome.NextPage
	}
	if !slices.Equal(slices.Sorted(slices.Values(taken)), ids[:7]) {
		t.Errorf("redrove %v, want each of %v once", taken, ids[:7])
	}
	purge.Filter = &apipb.DeadLetterFilter{EndOffsets: counted.EndOffsets}
	if outcome, err = r.api.SweepDeadLetters(r.Context(), purge); err != nil || len(outcome.Taken) > 0 {
		t.Errorf("a purge of what was counted took later letters: %v, %v", outcome, err)
	}

	named := &apipb.DeadLetterSelection{Group: "dl", MessageIds: []string{ids[0], ids[1], "nowhere"}}
	for _, want := range []int{2, 0} {
		outcome, err = r.api.RedriveDeadLetters(r.Context(), named)
		if check(t, err); len(outcome.Taken) != want || !slices.Equal(outcome.Redriven, ids[:2]) || outcome.NextPage != "" {
			t.Errorf("got %v, want %d taken", outcome, want)
		}
	}
}

func (r readsRig) messages(t *testing.T) {
	r.spread(t, "log")
	ids := alternating("m", 7)
	r.inTurn(ids, func(id string) { r.n.Send("log", &apipb.Message{Id: id, Body: []byte(id), Keys: []string{"k"}}) })
	var previous string
	expectPages(t, ids, func(page string) ([]string, string, error) {
		reply, err := r.api.BrowseMessages(r.Context(), &apipb.BrowseRequest{Topic: "log", Page: page, Limit: 3})
		previous = reply.GetPreviousPage()
		return nodetest.Bodies(reply.GetDeliveries()), reply.GetNextPage(), err
	})
	back, err := r.api.BrowseMessages(r.Context(), &apipb.BrowseRequest{Topic: "log", Page: previous, Limit: 3})
	if check(t, err); !slices.Equal(nodetest.Bodies(back.Deliveries), ids[3:6]) {
		t.Errorf("the page before the last has %v", nodetest.Bodies(back.Deliveries))
	}
	_, err = r.api.BrowseMessages(r.Context(), &apipb.BrowseRequest{Topic: "log", Offset: new(uint64(0))})
	expectRefusedWith(t, err, apipb.Code_BAD_REQUEST, "give the shard too")

	// A skip gives one message a second copy, and its group a queue on one shard only.
	r.n.Take("log", "reader", len(ids), time.Hour)
	stuck := back.Deliveries[0]
	skip := &apipb.SkipRequest{Topic: "log", Group: "reader", MessageId: stuck.Message.Id, TopicOffset: stuck.Offset}
	_, err = r.api.SkipMessage(r.Context(), skip)
	expectRefusedWith(t, err, apipb.Code_BAD_REQUEST, "give the shard too")
	skip.Shard = &stuck.Shard
	_, err = r.api.SkipMessage(r.Context(), skip)
	check(t, err)
	queue, err := r.api.BrowseMessages(r.Context(), &apipb.BrowseRequest{Topic: "%DLQ%reader"})
	if check(t, err); !slices.Equal(nodetest.Bodies(queue.Deliveries), ids[3:4]) {
		t.Errorf("the queue has %v", queue)
	}
	expectPages(t, []string{"1" + ids[6], "2" + ids[5], "1" + ids[4], "2" + ids[3], "2" + ids[3], "1" + ids[2], "2" + ids[1], "1" + ids[0]},
		func(page string) (rows []string, _ string, _ error) {
			list, err := r.api.FindMessages(r.Context(), &apipb.FindRequest{Key: "k", Page: page, Limit: 2})
			for _, found := range list.GetFound() {
				rows = append(rows, fmt.Sprint(found.Message, found.Delivery.Message.Id))
			}
			return rows, list.GetNextPage(), err
		})

	worker := apipb.NewAdminClient(dialPlaintext(t, r.n.Address))
	r.Eventually(func() error {
		_, err := worker.Receive(r.Context(), &apipb.ReceiveRequest{Topic: "log", Group: "holder", ClientId: "worker", MaxMessages: 10, InvisibleMs: time.Hour.Milliseconds()})
		check(t, err)
		list, err := r.api.ListClients(r.Context(), &apipb.ClientsRequest{Group: "holder"})
		if clients := list.GetClients(); err == nil && (len(clients) != 1 || clients[0].Held.GetCount() != uint64(len(ids))) {
			err = fmt.Errorf("got %v", list)
		}
		return err
	})
}

func (r readsRig) timers(t *testing.T) {
	r.spread(t, "later")
	ids, due := alternating("t", 5), time.Now().Add(time.Hour).Truncate(time.Minute)
	r.inTurn(ids, func(id string) {
		due = due.Add(-time.Minute)
		r.n.Send("later", &apipb.Message{Id: id, Body: []byte(id), Keys: []string{id, "all"}, DueMs: new(due.UnixMilli())})
	})
	var handles []string
	byDue := slices.Clone(ids)
	slices.Reverse(byDue)
	for key, want := range map[string][]string{"": byDue, "all": ids} {
		expectPages(t, want, func(page string) (rows []string, _ string, _ error) {
			list, err := r.api.ListTimers(r.Context(), &apipb.TimersRequest{Topic: "later", Key: key, Page: page, Limit: 2})
			for _, timer := range list.GetTimers() {
				rows, handles = append(rows, timer.MessageId), append(handles, timer.Handle)
			}
			return rows, list.GetNextPage(), err
		})
	}
	cancelled, err := r.api.CancelTimers(r.Context(), &apipb.CancelRequest{Topic: "later", Handles: handles[1:3]})
	if check(t, err); cancelled.Results[0].Fault != nil || cancelled.Results[1].Fault != nil {
		t.Errorf("the listed handles gave %v", cancelled)
	}
	counts, err := r.api.CountTimers(r.Context(), &apipb.CountTimersRequest{Topic: "later", StepMs: time.Minute.Milliseconds()})
	if check(t, err); counts.Count != 3 || len(counts.Buckets) != 5 || counts.GetFirstDueMs() != due.UnixMilli() {
		t.Errorf("got %v", counts)
	}
}

func (r readsRig) transactionsAndLiteTopics(t *testing.T) {
	r.spread(t, "both")
	names := alternating("x", 5)
	r.inTurn(names, func(name string) {
		r.n.Send("both", &apipb.Message{Id: name, Body: []byte(name), Transactional: true})
		r.n.Send("both", &apipb.Message{Id: "in-" + name, Body: []byte(name), LiteTopic: name})
	})
	expectPages(t, names, func(page string) (rows []string, _ string, _ error) {
		list, err := r.api.ListTransactions(r.Context(), &apipb.TransactionsRequest{Page: page, Limit: 2})
		for _, open := range list.GetTransactions() {
			_, err := r.api.EndTransaction(r.Context(), &apipb.EndTransactionRequest{TransactionId: open.TransactionId})
			check(t, err)
			rows = append(rows, open.MessageId)
		}
		return rows, list.GetNextPage(), err
	})
	expectPages(t, names[1:], func(page string) (rows []string, _ string, _ error) {
		if page == "" {
			page = names[0]
		}
		list, err := r.api.ListLiteTopics(r.Context(), &apipb.LiteTopicsRequest{Topic: "both", Page: page, Limit: 3})
		for _, lite := range list.GetLiteTopics() {
			rows = append(rows, lite.Name)
		}
		return rows, list.GetNextPage(), err
	})
}

func (r readsRig) figures(t *testing.T) {
	// The group that leads in all leads on neither shard.
	for shard := range uint32(2) {
		for topic, count := range map[string]int{fmt.Sprint("rank-big", shard): 30, fmt.Sprint("rank-half", shard): 20} {
			_, err := r.api.CreateTopic(r.Context(), &apipb.TopicRequest{Name: topic, Shard: &shard})
			check(t, err)
			r.n.Send(topic, nodetest.Messages(topic, count)...)
		}
	}
	for group, topics := range map[string][]string{"rank-a": {"rank-big0"}, "rank-b": {"rank-big1"}, "rank-c": {"rank-half0", "rank-half1"}, "rank-idle": nil} {
		_, err := r.api.CreateGroup(r.Context(), &apipb.GroupRequest{Name: group, Topics: topics})
		check(t, err)
	}
	r.expectBacklogs(t, nil, "rank-c 40", "rank-a 30", "rank-b 30", "rank-idle 0")
	r.expectBacklogs(t, &apipb.Scope{Grants: []*apipb.Grant{{Right: apipb.Right_RIGHT_CONSUME, Topics: "*1", Groups: "rank-*"}}},
		"rank-b 30", "rank-c 20", "rank-a 0", "rank-idle 0")

	overview, err := r.api.Overview(r.Context(), &apipb.OverviewRequest{})
	if check(t, err); overview.Backlogs.First[0].Name != "rank-c" || overview.DeadLetters.First[0].DeadLetters != 5 || overview.Groups.Groups != 7 ||
		overview.Holders.First[0].Holder.Messages != 30 || len(overview.Missing) > 0 {
		t.Errorf("got %v", overview)
	}
	r.Eventually(func() error {
		history, err := r.api.History(r.Context(), &apipb.HistoryRequest{Group: "rank-c"})
		if points := history.GetPoints(); err == nil && (len(points) == 0 || points[len(points)-1].Backlog != 40) {
			err = fmt.Errorf("got %v", history)
		}
		return err
	})
}

func (r readsRig) expectBacklogs(t *testing.T, scope *apipb.Scope, want ...string) {
	t.Helper()
	expectPages(t, want, func(page string) (rows []string, _ string, _ error) {
		list, err := r.api.RankGroups(r.Context(), &apipb.RankRequest{Sort: apipb.Sort_SORT_BACKLOG, Match: "rank-", Page: page, Limit: 3, Scope: scope})
		for _, group := range list.GetGroups() {
			rows = append(rows, fmt.Sprint(group.Name, " ", group.Backlog))
		}
		return rows, list.GetRanking().GetNextPage(), err
	})
}

func (r readsRig) shardDown(t *testing.T) {
	// These calls wait for the shard until their deadline, which a slow machine may miss for another.
	soon := func(check func(ctx context.Context) error) {
		r.Eventually(func() error {
			ctx, cancel := context.WithTimeout(r.Context(), time.Second)
			defer cancel()
			return check(ctx)
		})
	}
	soon(func(ctx context.Context) error {
		overview, err := r.api.Overview(ctx, &apipb.OverviewRequest{})
		if err == nil && (len(overview.Missing) != 1 || !strings.HasPrefix(overview.Missing[0].Fault.Message, "shard 1: ") || overview.Backlogs.First[0].Name != "rank-a") {
			err = fmt.Errorf("got %v", overview)
		}
		return err
	})
	soon(func(ctx context.Context) error {
		list, err := r.api.RankTopics(ctx, &apipb.RankRequest{Match: "rank-big"})
		if topics := list.GetTopics(); err == nil && (len(topics) != 2 || topics[0].Fault != nil || topics[0].NextOffset != 30 || topics[1].Fault == nil) {
			err = fmt.Errorf("got %v", list)
		}
		return err
	})
	soon(func(ctx context.Context) error {
		if _, err := r.api.SearchDeadLetters(ctx, &apipb.DeadLetterSearch{Group: "dl"}); err == nil || !strings.HasPrefix(err.Error(), "shard 1: ") {
			return fmt.Errorf("a search of both shards gave %w", err)
		}
		return nil
	})
	found, err := r.api.SearchDeadLetters(r.Context(), &apipb.DeadLetterSearch{Group: "dl", Filter: &apipb.DeadLetterFilter{Shard: new(uint32(0))}})
	if check(t, err); len(found.Letters) == 0 {
		t.Error("the shard that is up gave no letter")
	}
}
