package importer_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/importer"
	"github.com/ferrymq/ferry/internal/importer/sourcetest"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

func TestEachGroupGetsWhatItHasNotConsumed(t *testing.T) {
	r := newRig(t, 1)
	r.broker.CreateGroup("audit", "")
	r.broker.CreateTopic("unread", sourcetest.Topic{Queues: 1})
	r.broker.Send(message("unread", 0, "kept"))
	r.send("a", "b", "c", "d", "d")
	r.broker.Commit("billing", "orders", 0, 3)
	r.broker.Commit("audit", "orders", 0, 1)
	r.broker.Commit("deleted", "orders", 0, 0)

	report := r.importAll()
	r.wantCopied(report, &apipb.ImportCounts{Messages: 5})
	r.wantCounts(report,
		importer.Count{Topic: "orders", Group: "audit", Kind: importer.Messages, Source: 4, Ferry: 4},
		importer.Count{Topic: "orders", Group: "billing", Kind: importer.Messages, Source: 2, Ferry: 2},
		importer.Count{Topic: "unread", Kind: importer.Messages, Source: 1, Ferry: 1})
	if got := fmt.Sprint(report.TopicsCreated, report.GroupsCreated); got != "[orders unread] [audit billing]" {
		t.Fatalf("created %s", got)
	}
	r.wantOwed("orders", "billing", "d#1 d#1")
	r.wantOwed("orders", "audit", "b#1 c#1 d#1 d#1")
	r.wantOwed("unread", "new", "kept#1")

	r.Advance(72 * time.Hour)
	r.wantCopied(r.importAll(), &apipb.ImportCounts{})
	r.wantOwed("orders", "audit", "")
}

func TestAMessageArrivesWhole(t *testing.T) {
	r := newRig(t, 1)
	body := strings.Repeat("long ", 2000)
	sent := message("orders", 1, "", "UNIQ_KEY", "id", "TAGS", "paid", "KEYS", "k1 k2", "__SHARDINGKEY", "ann", "region", "eu", "WAIT", "true")
	var err error
	sent.SysFlag, sent.Flag, sent.BornMs = remoting.Compressed|remoting.Zlib, 7, 1234
	sent.Body, err = remoting.Deflate([]byte(body), sent.SysFlag)
	r.must(err)
	r.broker.Send(sent)
	r.broker.Decide(r.broker.Send(message("orders", 0, "committed", "TRAN_MSG", "true", "PGROUP", "p")), true)
	r.importAll()

	got := r.drain("orders", "billing")
	slices.SortFunc(got, func(a, b *apipb.Delivery) int { return strings.Compare(a.Message.Id, b.Message.Id) })
	if len(got) != 2 || got[0].Message.Id != "committed" || len(got[0].Message.Properties) > 0 {
		t.Fatalf("got %v", got)
	}
	if m := got[1].Message; string(m.Body) != body || !maps.Equal(m.Properties, map[string]string{"region": "eu"}) ||
		fmt.Sprintln(m.Id, m.Tag, m.Keys, m.MessageGroup, m.Flag, m.BornMs, m.BornHost) != "id paid [k1 k2] ann 7 1234 127.0.0.9:4000\n" {
		m.Body = nil
		t.Fatalf("got %v", m)
	}
}

func TestSettingsAndQueuesCarryOver(t *testing.T) {
	r := newRig(t, 1)
	second := r.addBroker("broker-b")
	r.broker.CreateGroup("custom", `{"retryMaxTimes":2,"consumeMessageOrderly":true,"groupRetryPolicy":{"type":"CUSTOMIZED","customizedRetryPolicy":{"next":[5,7]}}}`)
	r.broker.CreateGroup("doubling", `{"retryMaxTimes":9,"groupRetryPolicy":{"type":"EXPONENTIAL","exponentialRetryPolicy":{"initial":10,"max":50,"multiplier":2}}}`)
	r.broker.CreateTopic("steps", sourcetest.Topic{Queues: 40, Type: "FIFO"})
	r.broker.Send(message("steps", 39, "first"))
	r.broker.Send(message("steps", 39, "second"))
	r.node.Send("orders", &apipb.Message{Id: "own", Body: []byte("own"), MessageGroup: "x"})
	_, err := r.admin.UpdateTopic(r.Context(), &apipb.TopicRequest{Name: "orders", Config: &apipb.TopicConfig{RetentionMs: new(int64(5e9))}})
	r.must(err)
	r.broker.CreateTopic("orders", sourcetest.Topic{Queues: 15})
	second.Send(message("orders", 1, "b1"))
	second.Send(message("orders", 1, "timer", "TIMER_DELAY_SEC", "30"))
	second.Send(message("orders", 1, "b2"))
	r.importAll()

	for name, want := range map[string]string{"custom": "3 true [5 7]", "doubling": "10 false [10 20 40 50]"} {
		if config := r.node.Group(name).Config; fmt.Sprint(config.GetMaxAttempts(), config.GetFifo(), config.BackoffMs) != want {
			t.Errorf("group %s has %v, want %s", name, config, want)
		}
	}
	if config := r.node.Topic("orders").Config; config.GetQueues() != 17 || config.GetRetentionMs() != 5e9 {
		t.Errorf("the topic that existed has %v", config)
	}
	if config := r.node.Topic("steps").Config; config.GetQueues() != 40 || config.GetType() != apipb.TopicType_TOPIC_TYPE_FIFO {
		t.Errorf("the new topic has %v", config)
	}
	// A FIFO topic hands out one message of a queue at a time.
	if got := named(r.node.Receive(&apipb.ReceiveRequest{Topic: "steps", Group: "g", MaxMessages: 9, InvisibleMs: 60_000})); fmt.Sprint(got) != "[first#1]" {
		t.Errorf("got %v", got)
	}
	r.Advance(time.Minute)
	r.awaitTimers("orders", 0)
	if got := r.queue("orders", 16); !strings.HasSuffix(got, "b1 b2 timer") {
		t.Errorf("the last queue holds %q", got)
	}
}

func TestQueuesThatTakeNoMoreSendsAreCopied(t *testing.T) {
	r := newRig(t, 1)
	r.send("written")
	r.broker.Send(message("orders", 1, "consumed"))
	r.broker.Send(message("orders", 1, "draining"))
	r.broker.Commit("billing", "orders", 1, 1)
	r.broker.CreateTopic("orders", sourcetest.Topic{Queues: 2, Draining: 1})
	r.importAll()
	r.wantOwed("orders", "billing", "written#1 draining#1")
}

func TestARetryOfAGroupThatTheSurveyMissedIsReported(t *testing.T) {
	r := newRig(t, 1)
	r.send("failed")
	r.broker.Consume("late", "orders", 0, 1, failWith(5))
	r.wantGaps(r.run(importer.Config{}), "Group:late")
}

func TestTimersKeepTheirDueTimes(t *testing.T) {
	r := newRig(t, 1)
	r.broker.HideWheel()
	at := r.Now().Add(time.Hour).UnixMilli()
	want := map[string]int64{"at": at}
	r.broker.Send(message("orders", 0, "at", "TIMER_DELIVER_MS", fmt.Sprint(at)))
	want["after"] = r.broker.Send(message("orders", 0, "after", "TIMER_DELAY_SEC", "600")).StoreMs + 600_000
	want["level 3"] = r.broker.Send(message("orders", 0, "level 3", "DELAY", "3")).StoreMs + 180_000
	want["level 20"] = r.broker.Send(message("orders", 0, "level 20", "DELAY", "20")).StoreMs + 1_200_000
	r.broker.Recall(r.broker.Send(message("orders", 0, "recalled", "TIMER_DELAY_SEC", "600")))
	later := r.broker.Send(message("orders", 0, "recalled later", "TIMER_DELAY_SEC", "600"))
	r.broker.Roll()
	r.wantCounts(r.importAll(),
		importer.Count{Topic: "orders", Group: "billing", Kind: importer.Messages},
		importer.Count{Topic: "orders", Kind: importer.Timers, Source: 5, Ferry: 5})
	r.broker.Recall(later)
	r.importAll()

	listed, err := r.admin.ListTimers(r.Context(), &apipb.TimersRequest{Topic: "orders"})
	r.must(err)
	got := make(map[string]int64)
	for _, timer := range listed.Timers {
		got[timer.MessageId] = timer.DueMs
	}
	if len(listed.Timers) != len(want) || !maps.Equal(got, want) {
		t.Fatalf("Ferry has the timers %v, want %v", listed.Timers, want)
	}
	r.Advance(2 * time.Hour)
	r.broker.Checkpoint()
	r.awaitTimers("orders", 0)
	if got := r.drain("orders", "billing"); len(got) != len(want) {
		t.Fatalf("got %v", named(got))
	}
	r.wantCopied(r.importAll(), &apipb.ImportCounts{})
	r.wantOwed("orders", "billing", "")
}

func TestARolledTimerWhoseFirstRecordIsGoneIsNotEarly(t *testing.T) {
	r := newRig(t, 1)
	due := r.broker.Send(message("orders", 0, "far", "TIMER_DELAY_SEC", "259000")).StoreMs + 259_000_000
	r.Advance(48 * time.Hour)
	r.broker.Roll()
	r.broker.ExpireWheel()
	r.importAll()
	listed, err := r.admin.ListTimers(r.Context(), &apipb.TimersRequest{Topic: "orders"})
	// The stand-in reads its clock twice for a send.
	if r.must(err); len(listed.Timers) != 1 || listed.Timers[0].DueMs < due-100 || listed.Timers[0].DueMs > due+1000 {
		t.Fatalf("Ferry has %v, want one timer at %d or within a slot after", listed.Timers, due)
	}
}

func TestATimerThatWasConsumedAheadOfTheCheckpointDoesNotComeAgain(t *testing.T) {
	r := newRig(t, 1)
	r.send("old", "older")
	r.Advance(time.Hour)
	r.broker.Send(message("orders", 0, "timer", "TIMER_DELAY_SEC", "10"))
	r.broker.Checkpoint()
	r.Advance(11 * time.Second)
	r.broker.Fire(0)
	r.send("consumed", "owed")
	r.broker.Commit("billing", "orders", 0, 4)
	r.importAll()
	r.wantOwed("orders", "billing", "owed#1")
	if served := r.broker.Served(); served != 4 {
		t.Errorf("the import read %d records, want the timer and the 3 messages from its copy on", served)
	}
}

func TestRetriesAndDeadLettersGoToTheirGroup(t *testing.T) {
	r := newRig(t, 1)
	r.broker.CreateGroup("audit", "")
	r.send("twice", "due", "dead", "waiting")
	r.broker.Commit("audit", "orders", 0, 4)
	r.broker.Consume("billing", "orders", 0, 2, failWith(1))
	r.broker.Consume("billing", "orders", 0, 1, failWith(-1))
	r.Advance(61 * time.Second)
	r.broker.Fire(0)
	r.broker.Consume("billing", "%RETRY%billing", 0, 1, failWith(10))
	r.broker.Consume("billing", "orders", 0, 1, failWith(5))

	report := r.importAll()
	r.wantCopied(report, &apipb.ImportCounts{Retries: 3, DeadLetters: 1})
	if backlog := r.node.Group("audit").Backlog; backlog != 0 {
		t.Errorf("the other group has a backlog of %d", backlog)
	}
	r.wantOwed("orders", "billing", "due#2")
	r.Advance(6 * time.Minute)
	r.wantOwed("orders", "billing", "waiting#2")
	r.Advance(5 * time.Minute)
	r.wantOwed("orders", "billing", "twice#3")

	if letters := r.node.DeadLetters("billing"); len(letters) != 1 || letters[0].Origin.Topic != "orders" || letters[0].Origin.Attempts != 1 {
		t.Fatalf("the dead letters are %v", letters)
	}
	_, err := r.admin.RedriveDeadLetters(r.Context(), &apipb.DeadLetterSelection{Group: "billing"})
	r.must(err)
	r.broker.Fire(0)
	r.wantCopied(r.importAll(), &apipb.ImportCounts{})
	r.wantOwed("orders", "billing", "dead#1")
	r.wantOwed("orders", "audit", "")
}

func TestWhatPopHasInFlightBecomesARetry(t *testing.T) {
	r := newRig(t, 1)
	r.broker.CreateGroup("billing_orders_x", "")
	r.send("revived", "acked", "held", "failed", "acked later")
	r.broker.Pop("billing", "orders", 0, 1, 30*time.Second)
	r.Advance(time.Minute)
	r.broker.Checkpoint()
	receipts := r.broker.Pop("billing", "orders", 0, 4, time.Minute)
	r.broker.Roll()
	r.broker.Ack(receipts[0])
	r.importAll()
	r.broker.Roll()
	r.broker.Postpone(receipts[2], time.Hour)
	r.broker.Ack(receipts[3])
	r.importAll()

	r.wantOwed("orders", "billing", "revived#2")
	r.Advance(2 * time.Minute)
	r.wantOwed("orders", "billing", "held#2")
	r.Advance(time.Hour)
	r.broker.Checkpoint()
	r.wantCopied(r.importAll(), &apipb.ImportCounts{})
	r.wantOwed("orders", "billing", "failed#2")
}

func TestTopicsCanComeOneAtATime(t *testing.T) {
	r := newRig(t, 1)
	r.broker.CreateTopic("mail", sourcetest.Topic{Queues: 1})
	r.broker.CreateGroup("mailer", "")
	r.broker.Commit("mailer", "mail", 0, 0)
	r.broker.Send(message("mail", 0, "mail", "DELAY", "1"))
	r.broker.Send(message("orders", 0, "order", "DELAY", "1"))
	if report := r.run(importer.Config{Topics: []string{"orders"}}); fmt.Sprint(report.TopicsCreated, report.GroupsCreated) != "[orders] [billing]" {
		t.Fatalf("got %+v", report)
	}
	r.wantCopied(r.importAll(), &apipb.ImportCounts{Timers: 1})

	// A topic that was deleted in Ferry comes anew.
	_, err := r.admin.DeleteTopic(r.Context(), &apipb.Name{Name: "mail"})
	r.must(err)
	r.wantCopied(r.importAll(), &apipb.ImportCounts{Timers: 1})

	if err := r.importer(importer.Config{Topics: []string{"typo"}}).Pass(r.Context()); err == nil || !strings.Contains(err.Error(), `the topic "typo"`) {
		t.Fatalf("got %v", err)
	}
}

func TestATopicThatIsNewerThanTheSurveyKeepsItsTimers(t *testing.T) {
	r := newRig(t, 1)
	var once sync.Once
	r.source.Before(func(request *remoting.Frame) bool {
		if request.Code == remoting.GetTopicStats {
			once.Do(func() {
				r.broker.CreateTopic("new", sourcetest.Topic{Queues: 1})
				r.broker.Send(message("new", 0, "timer", "TIMER_DELAY_SEC", "600"))
			})
		}
		return false
	})
	following := r.importer(importer.Config{})
	r.wantCopied(r.finish(following), &apipb.ImportCounts{})
	r.wantCopied(r.finish(following), &apipb.ImportCounts{Timers: 1})
}

func TestADryRunWritesNothing(t *testing.T) {
	r := newRig(t, 1)
	r.send("a", "b", "c", "d")
	r.broker.Send(message("orders", 0, "timer", "DELAY", "1"))
	r.broker.Consume("billing", "orders", 0, 1, failWith(1))
	r.broker.Consume("billing", "orders", 0, 1, failWith(-1))
	want := &apipb.ImportCounts{Messages: 2, Timers: 1, Retries: 1, DeadLetters: 1}
	r.wantCopied(r.run(importer.Config{DryRun: true}), want)
	topics, err := r.admin.ListTopics(r.Context(), &apipb.Page{})
	r.must(err)
	groups, err := r.admin.ListGroups(r.Context(), &apipb.Page{})
	if r.must(err); len(topics.Topics)+len(groups.Groups) > 0 {
		t.Fatalf("Ferry has %v and %v", topics, groups)
	}
	r.wantCopied(r.importAll(), want)
	r.send("e")
	r.wantCopied(r.run(importer.Config{DryRun: true}), &apipb.ImportCounts{Messages: 1})
	r.wantOwed("orders", "billing", "c#1 d#1")
}

func TestItSaysWhatItLeavesBehind(t *testing.T) {
	r := newRig(t, 1)
	r.send("fine")
	garbled := message("orders", 0, "garbled")
	garbled.SysFlag = remoting.Compressed
	r.broker.Send(garbled)
	r.broker.Send(message("orders", 0, strings.Repeat("x", limits.BodyBytes+1), "UNIQ_KEY", "huge", "DELAY", "1"))
	r.broker.Send(message("orders", 0, "undecided", "TRAN_MSG", "true"))
	r.broker.Decide(r.broker.Send(message("orders", 0, "rolled back", "TRAN_MSG", "true")), false)
	r.broker.CreateTopic("chat", sourcetest.Topic{Queues: 1, Type: "LITE"})
	r.broker.CreateTopic("closed", sourcetest.Topic{Queues: 1, Perm: remoting.PermWrite})
	r.broker.Send(message("closed", 0, "shut in"))
	r.broker.CreateGroup(strings.Repeat("g", 200), "")
	r.broker.CreateGroup("everyone", "")
	r.node.CreateGroup("everyone", &apipb.GroupConfig{Broadcast: new(true)})
	r.broker.Set("popConsumerKVServiceEnable", "true")

	lasting := []string{"Count:1 Reason:broker \"broker-a\" has undecided", "lite topics", "lets nobody read", "has 200 bytes", "broadcasts", "popConsumerKVServiceEnable"}
	counts := []importer.Count{
		{Topic: "closed", Kind: importer.Messages, Source: 1},
		{Topic: "orders", Group: "billing", Kind: importer.Messages, Source: 2, Ferry: 1},
		{Topic: "orders", Kind: importer.Timers, Source: 1},
	}
	report := r.run(importer.Config{})
	r.wantGaps(report, append(lasting, "MessageID:garbled", "MessageID:huge")...)
	r.wantCounts(report, counts...)

	// A repeat no longer reads the refused messages, and still counts them.
	report = r.run(importer.Config{})
	r.wantGaps(report, lasting...)
	r.wantCounts(report, counts...)
}

func TestTheCountsShowWhatCameTooLate(t *testing.T) {
	r := newRig(t, 1)
	second := r.addBroker("broker-b")
	r.send("a", "b", "c")
	r.broker.Commit("billing", "orders", 0, 2)
	r.importAll()

	r.broker.Commit("billing", "orders", 0, 0)
	r.wantCounts(r.run(importer.Config{}), importer.Count{Topic: "orders", Group: "billing", Kind: importer.Messages, Source: 3, Ferry: 1})
	r.broker.Commit("billing", "orders", 0, 2)

	second.SetDown(true)
	r.wantGaps(r.run(importer.Config{}), `broker "broker-b", which the name servers no longer list`)
	second.SetDown(false)

	r.send("expired", "d")
	r.broker.Expire("orders", 0, 4)
	report := r.run(importer.Config{})
	if r.wantCounts(report, importer.Count{Topic: "orders", Group: "billing", Kind: importer.Messages, Source: 3, Ferry: 2}); report.Complete() {
		t.Fatal("the import counts as complete")
	}
}

func TestAnotherSourceWithTheSameNamesIsRefused(t *testing.T) {
	r := newRig(t, 1)
	r.send("a", "b")
	r.importAll()
	r.Advance(time.Minute)
	r.replaceSource()
	for _, body := range []string{"x", "y", "z"} { // It is shorter, as long, and longer.
		r.send(body)
		if err := r.importer(importer.Config{}).Pass(r.Context()); err == nil || !strings.Contains(err.Error(), "--source-name") {
			t.Fatalf("after %s: got %v", body, err)
		}
	}
	if report := r.run(importer.Config{Name: "second"}); !report.Complete() {
		t.Fatalf("got %+v", report)
	}
	r.wantOwed("orders", "billing", "a#1 b#1 x#1 y#1 z#1")
}

func TestLongALargeImportOutlivesItsLeaderAndARepeatReadsLittle(t *testing.T) {
	const groups, messages, timers = 8, limits.ImportFinishes/8 + 100, 10_500
	r := newRig(t, 3)
	r.broker.CreateTopic("idle", sourcetest.Topic{Queues: 1})
	for i := range groups {
		r.broker.CreateGroup(fmt.Sprint("g", i), "")
		r.broker.Commit(fmt.Sprint("g", i), "orders", 0, 0)
	}
	for i := range messages {
		r.send(fmt.Sprint(i))
	}
	for i := range timers {
		r.broker.Send(message("orders", 0, fmt.Sprint("t", i), "TIMER_DELAY_SEC", "3600"))
	}
	var (
		pulls     atomic.Int64
		importErr = make(chan error)
	)
	halfway := make(chan struct{})
	r.source.Before(func(request *remoting.Frame) (hangUp bool) {
		count := pulls.Add(1)
		if count == 200 {
			close(halfway)
		}
		return count%150 == 0
	})
	first := r.importer(importer.Config{})
	go func() { importErr <- first.Pass(context.Background()) }()
	<-halfway
	leader := r.Leader()
	leader.Crash()
	r.must(<-importErr)
	leader.Start()

	// The consumers have gone further than one command can follow.
	for i := range groups {
		r.broker.Commit(fmt.Sprint("g", i), "orders", 0, messages-2)
	}
	before := r.broker.Served()
	r.wantCopied(r.importAll(), &apipb.ImportCounts{})
	if read := r.broker.Served() - before; read > 1 {
		t.Errorf("the repeat read %d records", read)
	}
	if topic := r.node.Topic("orders"); topic.NextOffset != messages || topic.TimersPending != timers {
		t.Errorf("Ferry has %v", topic)
	}
	r.wantOwed("orders", "g7", fmt.Sprintf("%d#1 %d#1", messages-2, messages-1))
	r.Verify()
}
