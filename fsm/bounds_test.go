package fsm

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Work that is too much for one command, and what is left when all is gone.

// fill sends count messages like one to the topic t, with the ids prefix0 and on.
func (r *rig) fill(prefix string, count int, like *apipb.Message) {
	messages := make([]*apipb.Message, count)
	for i := range messages {
		messages[i] = like.CloneVT()
		messages[i].Id = fmt.Sprint(prefix, i)
	}
	for batch := range slices.Chunk(messages, limits.Batch) {
		r.do(produce("t", batch...))
	}
}

func pollOf(group string, count uint32, selection *statepb.Filter) *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_Lease{Lease: &statepb.Lease{
		Topic: "t", Group: group, Holder: "ann", MaxMessages: count, InvisibleMs: 1000, Filter: selection,
	}}}
}

func subscribeAt(group string, offset uint64, names ...string) *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_SyncLite{SyncLite: &apipb.SyncLiteRequest{
		Topic: "t", Group: group, ClientId: "ann", LiteTopics: names, Start: &apipb.LiteStart{Place: &apipb.LiteStart_Offset{Offset: offset}},
	}}}
}

// finish repeats a command under one request id, as the broker does, and fails
// the test unless that takes so many commands. It calls between after the first.
func (r *rig) finish(command *statepb.Command, commands int, between ...func()) (result *statepb.Result) {
	r.t.Helper()
	command.RequestId = fmt.Append(nil, r.Applied())
	for i := 1; i <= commands; i++ {
		if result = r.do(command); result.Unfinished != (i < commands) {
			r.t.Fatalf("after %d of %d commands, unfinished is %v", i, commands, result.Unfinished)
		}
		for ; len(between) > 0; between = between[1:] {
			between[0]()
		}
	}
	return result
}

func (r *rig) wantLeased(result *statepb.Result, want ...string) {
	r.t.Helper()
	var got []string
	for _, at := range result.Leased {
		got = append(got, r.idAt(result.TopicId, at))
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("the poll got %v, want %v", got, want)
	}
}

func (r *rig) wantTables(want string) {
	r.t.Helper()
	if got := r.tables(); got != want {
		r.t.Fatalf("the tables %q have rows, want %q", got, want)
	}
}

func TestALongSeekTakesSeveralCommands(t *testing.T) {
	r := newRig(t, 4<<20)
	r.fill("a", seekMessages+100, &apipb.Message{LiteTopic: "a"})
	r.fill("b", 3, &apipb.Message{LiteTopic: "b"})
	r.finish(subscribeAt("g", seekMessages+50, "a", "b"), 2, func() { r.wantLeased(r.do(pollOf("g", 9, nil))) })
	r.wantLeased(r.do(pollOf("g", 9, nil)), fmt.Sprint("a", seekMessages+50))
	r.finish(subscribeAt("g", 1, "a", "b"), 2)
	r.wantLeased(r.do(pollOf("g", 9, nil)), "a1", "b1")
	if backlog := r.backlogs()["g"]; backlog != seekMessages+99+2 {
		t.Fatalf("the backlog is %d", backlog)
	}
}

func TestLongASeekGoesBackOverAnotherGroupsRedrives(t *testing.T) {
	r := newRig(t, 4<<20)
	r.fill("a", seekMessages+1, &apipb.Message{LiteTopic: "a"})
	r.do(pollOf("failing", 1, nil))
	take := &statepb.TakeDeadLetters{Redrive: true}
	for offset := range uint64(seekMessages + 1) {
		take.Offsets = append(take.Offsets, offset)
		r.do(&statepb.Command{Kind: &statepb.Command_Skip{Skip: &apipb.SkipRequest{
			Topic: "t", Group: "failing", TopicOffset: offset, MessageId: fmt.Sprint("a", offset),
		}}})
	}
	page, err := r.Query().DeadLetters(&apipb.DeadLettersRequest{Group: "failing"})
	r.must(err)
	take.GroupId, take.TopicId = page.GroupID, page.TopicID
	r.finish(subscribeAt("g", 1<<40, "a"), 2)
	r.do(&statepb.Command{Kind: &statepb.Command_TakeDeadLetters{TakeDeadLetters: take}})

	r.finish(subscribeAt("g", 7, "a"), 1)
	r.wantLeased(r.do(pollOf("g", 9, nil)), "a7")
}

func TestDeletingALongLiteTopicTakesSeveralCommands(t *testing.T) {
	r := newRig(t, 4<<20)
	r.fill("a", deleteMessages+2, &apipb.Message{LiteTopic: "a"})
	r.do(subscribeAt("g", 0, "a"))
	r.wantLeased(r.do(pollOf("g", 9, nil)), "a0")
	r.finish(&statepb.Command{Kind: &statepb.Command_DeleteLiteTopic{DeleteLiteTopic: &apipb.LiteTopicName{Topic: "t", Name: "a"}}}, 2, func() {
		r.wantLeased(r.do(pollOf("g", 9, nil)), fmt.Sprint("a", deleteMessages))
	})
	if gauges := r.gauges(); gauges.LiteTopics != 0 || r.backlogs()["g"] != 0 {
		t.Fatalf("the deletion left %+v", gauges)
	}
	// The subscription stays, and the name starts again from offset 0.
	if stored := r.do(produce("t", &apipb.Message{Id: "new", LiteTopic: "a"})).Stored[0]; stored.GetOffset() != 0 {
		t.Fatalf("the next send gave %v", stored)
	}
	r.wantLeased(r.do(pollOf("g", 9, nil)), "new")
}

func TestLongAFilterLooksAtOnlySoMuchInOneCommand(t *testing.T) {
	red := &statepb.Filter{TagHashes: []uint64{filter.Hash("red")}}
	for name, test := range map[string]struct {
		count     int
		like      *apipb.Message
		selection *statepb.Filter
	}{
		"entries":  {9000, &apipb.Message{}, red},
		"priority": {9000, &apipb.Message{Priority: new(int32(5))}, red},
		"lite":     {9000, &apipb.Message{LiteTopic: "a"}, red},
		"bytes":    {150, &apipb.Message{Properties: map[string]string{"p": strings.Repeat("x", 64<<10)}}, &statepb.Filter{Sql: "TAGS = 'red'"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 4<<20)
			r.fill("other", test.count, test.like)
			r.fill("red", 1, &apipb.Message{Tag: "red", LiteTopic: test.like.LiteTopic})
			if test.like.LiteTopic != "" {
				r.do(subscribeAt("g", 0, "a"))
			}
			poll := pollOf("g", 1, test.selection)
			r.wantLeased(r.finish(poll, 2, func() {
				if peek, err := r.Plan().Peek(poll, r.now); err != nil || peek.Ready == 0 {
					t.Fatalf("a poll that stopped looking would now sleep: %+v, %v", peek, err)
				}
			}), "red0")
		})
	}
}

func TestLiteStateIdlesOutCompletely(t *testing.T) {
	r := newRig(t, 4<<20)
	r.do(&statepb.Command{Kind: &statepb.Command_CreateGroup{CreateGroup: &apipb.GroupRequest{Name: "g", Config: &apipb.GroupConfig{Exclusive: new(true)}}}})
	r.do(subscribeAt("g", 0))
	bare := r.tables()

	r.fill("a", 3, &apipb.Message{LiteTopic: "a"})
	r.fill("unread", ExpireMessages+1, &apipb.Message{LiteTopic: "b"})
	r.fill("urgent", 1, &apipb.Message{Priority: new(int32(9))})
	half := r.do(produce("t", &apipb.Message{Id: "half", Transactional: true}))
	r.do(&statepb.Command{Kind: &statepb.Command_EndTransaction{EndTransaction: &statepb.EndTransaction{TopicId: half.TopicId, MessageId: "half", Commit: true}}})
	r.do(subscribeAt("g", 0, "a"))
	for range 2 {
		result := r.do(pollOf("g", 1, nil))
		r.do(&statepb.Command{Kind: &statepb.Command_Ack{Ack: &statepb.Ack{Claims: []*statepb.Claim{claimOf(result, result.Leased[0])}}}})
	}
	takeOver := subscribeAt("g", 2, "a")
	takeOver.GetSyncLite().ClientId = "bob"
	r.do(takeOver)
	// How these two end is kept for a late ack, and must go though the topic is quiet by then.
	r.do(subscribeAt("g", 1, "b"))
	r.wantLeased(r.do(pollOf("g", 1, nil)), "unread1")

	for range 3 {
		r.now += limits.DefaultTopicConfig("t", r.ClusterLevel()).GetRetentionMs()
		r.expireDue()
	}
	cleanup, err := r.Plan().DueCleanup(r.now, func(string, string) bool { return true })
	r.must(err)
	r.do(&statepb.Command{Kind: &statepb.Command_Cleanup{Cleanup: cleanup}})
	r.wantTables(bare)
}

func TestARetryKeepsItsPriorityBehindAnyNumberOfOthers(t *testing.T) {
	r := newRig(t, 1<<20)
	r.do(upgrade())
	r.fill("low", 10_000, &apipb.Message{Priority: new(int32(1))})
	for range 10 {
		r.do(pollOf("g", limits.Batch, nil))
	}
	r.now++
	r.fill("high", 1, &apipb.Message{Priority: new(int32(9))})
	r.do(pollOf("g", 1, nil))
	r.fill("middle", 1, &apipb.Message{Priority: new(int32(5))})
	r.now += 1000
	r.wantLeased(r.finish(pollOf("g", 2, nil), 2), "high0", "middle0")
	for range 10 {
		if got := len(r.do(pollOf("g", limits.Batch, nil)).Leased); got != limits.Batch {
			t.Fatalf("a poll got %d of the other retries", got)
		}
	}
	r.agreesWith(newRig(t, 1<<20))
}

func TestALimitLowersTheBoundOfABackgroundCommand(t *testing.T) {
	r := newRig(t, 4<<20)
	r.do(&statepb.Command{Kind: &statepb.Command_CreateGroup{CreateGroup: &apipb.GroupRequest{Name: "g", Config: &apipb.GroupConfig{MaxAttempts: new(uint32(1))}}}})
	r.fill("m", 10, &apipb.Message{})
	r.do(pollOf("g", 10, nil))
	r.now += limits.LongestInvisible.Milliseconds()
	deadLetter, err := r.Plan().DueDeadLetters(r.now)
	r.must(err)
	deadLetter.Limit = 3
	if first, rest := r.do(&statepb.Command{Kind: &statepb.Command_DeadLetter{DeadLetter: deadLetter}}).Count, r.deadLetterDue(); first != 3 || rest != 7 {
		t.Fatalf("%d and then %d were dead-lettered, want 3 and 7", first, rest)
	}
	r.now += limits.DefaultTopicConfig("t", r.ClusterLevel()).GetRetentionMs()
	expire, err := r.Plan().DueExpiry(r.now)
	r.must(err)
	expire.Limit = 4
	if first := r.do(&statepb.Command{Kind: &statepb.Command_Expire{Expire: expire}}).Count; first != 4 {
		t.Fatalf("%d expired, want 4", first)
	}
}
