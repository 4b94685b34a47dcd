package server_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// specimen is every kind of state, under names with a prefix, and what its clients were
// told. Old fixtures hold specimens, so what check expects of one never changes: a new
// kind of state gets a new field, and is checked only if that is set.
type specimen struct {
	Prefix string
	// Receipt is of a lease that still runs.
	Receipt string
	// Timers has the handles by message id, and Due the times.
	Timers map[string]string
	Due    map[string]int64
	// Transactions has the ids by message id.
	Transactions map[string]string
	// CollidingID is that of two clients' messages. It marks the state of feature level 3.
	CollidingID string `json:",omitempty"`
	// Ticks has each schedule's first tick.
	Ticks map[string]int64 `json:",omitempty"`
}

const (
	day = 24 * time.Hour
	// specimenSpan outlasts each of a specimen's leases and expiries.
	specimenSpan = 10 * time.Hour
)

var specimenSettings = &apipb.Settings{
	CancelMemoryMs: new(specimenSpan.Milliseconds()), DedupWindowMs: new(time.Hour.Milliseconds()),
	LiteSubscriptionTimeoutMs: new(specimenSpan.Milliseconds()), TxnCheckAfterMs: new(specimenSpan.Milliseconds()),
}

// sampler makes or checks a specimen through one node.
type sampler struct {
	*specimen
	t *testing.T
	c *nodetest.Cluster
	n *nodetest.Node
}

func (s sampler) must(_ any, err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("specimen %s: %v", s.Prefix, err)
	}
}

func (s sampler) want(what string, got, want any) {
	s.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		s.t.Fatalf("specimen %s: %s: got %v, want %v", s.Prefix, what, got, want)
	}
}

func (s sampler) name(base string) string { return s.Prefix + "-" + base }

func (s sampler) message(id string, with *apipb.Message) *apipb.Message {
	with.Id, with.Body = s.name(id), []byte(id)
	return with
}

func (s sampler) send(topic, id string, with *apipb.Message) *apipb.Receipt {
	return s.n.Send(s.name(topic), s.message(id, with))[0]
}

func (s sampler) take(topic, group string, count int) []*apipb.Delivery {
	return s.n.Take(s.name(topic), s.name(group), count, time.Hour)
}

// poll returns the body and attempt of all that a group can have now.
func (s sampler) poll(topic, group, client string) (got []string) {
	for _, delivery := range s.n.Receive(&apipb.ReceiveRequest{
		Topic: s.name(topic), Group: s.name(group), ClientId: client, MaxMessages: 100, InvisibleMs: specimenSpan.Milliseconds(),
	}) {
		got = append(got, fmt.Sprintf("%s#%d", delivery.Message.Body, delivery.Attempt))
	}
	return got
}

func (s sampler) cancel(id string) *apipb.Cancelled {
	response, err := s.n.Admin().CancelTimers(s.c.Context(), &apipb.CancelRequest{Topic: s.name("timers"), Handles: []string{s.Timers[id]}})
	s.must(nil, err)
	return response.Results[0]
}

func (s sampler) end(id string, commit bool) apipb.Code {
	_, err := s.n.Admin().EndTransaction(s.c.Context(), &apipb.EndTransactionRequest{TransactionId: s.Transactions[id], Commit: commit})
	return fault.CodeOf(err)
}

func (s sampler) pause(topic string, paused bool) {
	s.must(s.n.Admin().PauseTimers(s.c.Context(), &apipb.PauseRequest{Topic: s.name(topic), Paused: paused}))
}

func richMessage() *apipb.Message {
	return &apipb.Message{Tag: "tag", Keys: []string{"k1", "k2"}, Properties: map[string]string{"région": "europe"}, BornMs: 7}
}

func makeSpecimen(t *testing.T, c *nodetest.Cluster, prefix string) *specimen {
	s := sampler{&specimen{Prefix: prefix, Timers: map[string]string{}, Due: map[string]int64{}, Transactions: map[string]string{}}, t, c, c.Leader()}
	s.n.Set(specimenSettings)
	s.makeQueues()
	s.makeTimers()
	for _, id := range []string{"open", "committed", "rolled-back"} {
		s.Transactions[id] = s.send("payments", id, &apipb.Message{Transactional: true}).TransactionId
	}
	s.want("the decisions", []apipb.Code{s.end("committed", true), s.end("rolled-back", false)}, []apipb.Code{succeeded, succeeded})
	s.makeLite()
	s.makeUser()
	s.makeLevelThree()
	s.makeSchedules()
	return s.specimen
}

func (s sampler) makeQueues() {
	ctx, topic, group := s.c.Context(), s.name("plain"), s.name("workers")
	s.must(s.n.Admin().CreateTopic(ctx, &apipb.TopicRequest{Name: topic, Config: &apipb.TopicConfig{RetentionMs: new((30 * day).Milliseconds())}}))
	s.n.CreateGroup(group, &apipb.GroupConfig{MaxAttempts: new(uint32(5))})
	for _, id := range []string{"acked", "retried", "acked-past-a-hole", "dead", "redriven", "leased"} {
		s.send("plain", id, &apipb.Message{})
	}
	taken := s.take("plain", "workers", 6)
	s.n.Ack(group, taken[0], taken[2])
	s.Receipt = taken[5].Handle
	s.n.ChangeInvisible(group, taken[1], 100*time.Millisecond)
	s.take("plain", "workers", 1)
	for _, dead := range taken[3:5] {
		s.must(s.n.Admin().DeadLetter(ctx, &apipb.DeadLetterRequest{Topic: topic, Group: group, Handle: dead.Handle}))
	}
	s.must(s.n.Admin().RedriveDeadLetters(ctx, &apipb.DeadLetterSelection{Group: group, MessageIds: []string{s.name("redriven")}}))
	s.send("plain", "unread", richMessage())

	s.send("fifo", "first", &apipb.Message{MessageGroup: "key"})
	s.send("fifo", "second", &apipb.Message{MessageGroup: "key"})
	s.take("fifo", "workers", 1)
	s.send("ranked", "low", &apipb.Message{Priority: new(int32(1))})
	s.send("ranked", "high", &apipb.Message{Priority: new(int32(9))})
}

func (s sampler) makeTimers() {
	s.send("timers", "fired", &apipb.Message{DelayMs: new(int64(50))})
	s.n.Ack(s.name("workers"), s.take("timers", "workers", 1)...)
	for id, delay := range map[string]time.Duration{"near": day, "far": 3000 * day, "cancelled": day, "moved": day, "spare": day} {
		receipt := s.send("timers", id, &apipb.Message{DelayMs: new(delay.Milliseconds()), Keys: []string{id}})
		s.Timers[id], s.Due[id] = receipt.Handle, receipt.GetDueMs()
	}
	s.want("a cancel", s.cancel("cancelled").Count, 1)
	s.Due["moved"] += day.Milliseconds()
	s.must(s.n.Admin().RescheduleTimer(s.c.Context(), &apipb.RescheduleRequest{Topic: s.name("timers"), Handle: s.Timers["moved"], DueMs: new(s.Due["moved"])}))
	s.send("paused", "held", &apipb.Message{DelayMs: new(day.Milliseconds())})
	s.pause("paused", true)
}

func (s sampler) makeLite() {
	s.n.CreateGroup(s.name("readers"), &apipb.GroupConfig{LiteParent: new(s.name("chats")), Exclusive: new(true)})
	s.send("chats", "read", &apipb.Message{LiteTopic: "room"})
	s.send("chats", "waiting", &apipb.Message{LiteTopic: "room"})
	for _, client := range []string{"evicted", "owner"} {
		s.must(s.n.Admin().SyncLite(s.c.Context(), &apipb.SyncLiteRequest{
			Topic: s.name("chats"), Group: s.name("readers"), ClientId: client, LiteTopics: []string{"room"},
		}))
	}
	s.n.Ack(s.name("readers"), s.n.Receive(&apipb.ReceiveRequest{
		Topic: s.name("chats"), Group: s.name("readers"), ClientId: "owner", MaxMessages: 1, InvisibleMs: time.Hour.Milliseconds(),
	})...)
}

func (s sampler) grant() *apipb.Grant {
	return &apipb.Grant{Right: apipb.Right_RIGHT_CONSUME, Topics: s.name("*"), Groups: s.name("workers")}
}

func (s sampler) makeUser() {
	ctx, name := s.c.Context(), s.name("user")
	s.must(s.n.Admin().CreateUser(ctx, &apipb.CreateUserRequest{Name: name, Secret: "the-specimens-first-secret"}))
	s.must(s.n.Admin().RotateSecret(ctx, &apipb.RotateRequest{Name: name, Secret: "the-specimens-second-secret", GraceMs: day.Milliseconds()}))
	s.must(s.n.Admin().ChangeGrant(ctx, &apipb.GrantRequest{Name: name, Grant: s.grant()}))
}

// checkSpecimens uses up the specimens of a cluster in which no timer has fired since they
// were made. It moves the clock years on.
func checkSpecimens(t *testing.T, c *nodetest.Cluster, specimens ...*specimen) {
	c.Verify()
	each := func(step func(sampler)) {
		for _, one := range specimens {
			step(sampler{one, t, c, c.Leader()})
		}
	}
	if c.Leader().Running.Cluster().FSM().Sharding() == nil {
		c.AwaitMetric(tombstones, float64(len(specimens)))
	} else {
		var count uint64
		for _, shard := range c.Shards() {
			gauges, err := c.ShardLeader(shard.Id).Replica(shard.Id).FSM().Query().Gauges()
			check(t, err)
			count += gauges.LiteTombstones
		}
		if count != uint64(len(specimens)) {
			t.Fatalf("the shards have %d tombstones", count)
		}
	}
	each(sampler.checkAsLeft)
	each(sampler.checkLevelThree)
	each(sampler.checkSchedules)
	c.Advance(2 * time.Hour)
	each(func(s sampler) {
		s.want("what was leased", s.poll("plain", "workers", ""), []string{"retried#3"})
		s.want("a message group", s.poll("fifo", "workers", ""), []string{"first#2"})
	})
	c.Advance(3000 * day)
	each(func(s sampler) {
		s.pause("timers", false)
		s.want("the timers that fired", nodetest.Bodies(s.take("timers", "workers", 3)), []string{"near", "moved", "far"})
		s.want("the entries of their topic", s.n.Topic(s.name("timers")).NextOffset, 4)
		s.want("the timers of a paused topic", s.n.Topic(s.name("paused")).TimersPending, 1)
	})
	each(sampler.checkTicks)
	c.Verify()
}

func (s sampler) checkAsLeft() {
	ctx, group := s.c.Context(), s.name("workers")
	settings, err := s.n.Admin().GetSettings(ctx, &apipb.Empty{})
	s.must(nil, err)
	s.want("a setting", settings.GetCancelMemoryMs(), specimenSpan.Milliseconds())
	s.want("the retention", s.n.Topic(s.name("plain")).Config.GetRetentionMs(), (30 * day).Milliseconds())
	s.want("max-attempts", s.n.Group(group).Config.GetMaxAttempts(), 5)
	user := s.n.Running.Cluster().FSM().User(s.name("user"))
	s.want("a user's secrets", []string{user.GetPreviousSecret(), user.GetSecret()}, []string{"the-specimens-first-secret", "the-specimens-second-secret"})
	s.want("a user's grants", user.Grants, []*apipb.Grant{s.grant()})
	s.want("a repeated send is known", s.send("plain", "acked", &apipb.Message{}).Duplicate, true)

	all := s.take("plain", "newcomers", 7)
	s.want("the messages", nodetest.Bodies(all), []string{"acked", "retried", "acked-past-a-hole", "dead", "redriven", "leased", "unread"})
	s.want("a message's fields are kept", proto.Equal(all[6].Message, s.message("unread", richMessage())), true)
	s.want("the backlog", s.poll("plain", "workers", ""), []string{"redriven#1", "unread#1"})
	s.n.Ack(group, &apipb.Delivery{Topic: s.name("plain"), Handle: s.Receipt, Message: &apipb.Message{Id: "leased"}})
	s.want("the dead letters", nodetest.Bodies(s.n.DeadLetters(group)), []string{"dead"})
	s.want("a blocked message group", s.poll("fifo", "workers", ""), []string{})
	s.want("the priorities", s.poll("ranked", "workers", ""), []string{"high#1", "low#1"})

	for _, id := range []string{"near", "far", "moved"} {
		listed, err := s.n.Admin().ListTimers(ctx, &apipb.TimersRequest{Topic: s.name("timers"), Key: id})
		s.must(nil, err)
		s.want("timer "+id, slices.ContainsFunc(listed.Timers, func(timer *apipb.Timer) bool {
			return timer.Handle == s.Timers[id] && timer.DueMs == s.Due[id]
		}), true)
	}
	s.want("a cancel is remembered", s.cancel("cancelled").Repeat, true)
	s.want("a cancel by an old handle", s.cancel("spare").Count, 1)

	s.want("the decisions", []apipb.Code{s.end("open", true), s.end("committed", true), s.end("rolled-back", true)},
		[]apipb.Code{succeeded, succeeded, apipb.Code_FAILED_PRECONDITION})
	s.want("the committed messages", s.poll("payments", "workers", ""), []string{"committed#1", "open#1"})

	s.want("what an evicted client gets", s.poll("chats", "readers", "evicted"), []string{})
	s.want("what a lite topic's owner gets", s.poll("chats", "readers", "owner"), []string{"waiting#1"})
}
