package fsm

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// failingCancel returns a cancel in the topic t that fails for each reason in turn.
func (r *rig) failingCancel() *statepb.Command {
	sent := r.do(produce("t", &apipb.Message{Id: "fired", DueMs: new(r.now + 1)}))
	r.now++
	r.fireDue()
	return &statepb.Command{Kind: &statepb.Command_Cancel{Cancel: &statepb.Cancel{Topic: "t", Names: []*statepb.TimerName{
		{TopicId: sent.TopicId, Position: sent.Stored[0].Position},
		{TopicId: sent.TopicId, Position: 1 << 30},
		{TopicId: sent.TopicId + 100},
		{KeyToken: "unused"},
	}}}}
}

// fillCache leaves one of each kind of result that is remembered.
func (r *rig) fillCache() (commands []*statepb.Command, results []*statepb.Result) {
	r.do(produce("t", &apipb.Message{Id: "m0"}, &apipb.Message{Id: "m1"}))
	take := func(client string) *statepb.Command {
		return &statepb.Command{Kind: &statepb.Command_SyncLite{SyncLite: &apipb.SyncLiteRequest{Topic: "chats", Group: "gw", ClientId: client, LiteTopics: []string{"a"}}}}
	}
	user := func(change *statepb.ChangeUser) *statepb.Command {
		return &statepb.Command{Kind: &statepb.Command_ChangeUser{ChangeUser: change}}
	}
	commands = []*statepb.Command{
		r.failingCancel(),
		{Kind: &statepb.Command_CreateTopic{CreateTopic: &apipb.TopicRequest{Name: "chats", Config: &apipb.TopicConfig{KeepUnacked: new(true)}}}},
		{Kind: &statepb.Command_UpdateTopic{UpdateTopic: &apipb.TopicRequest{Name: "t", Config: &apipb.TopicConfig{KeepUnacked: new(true)}}}},
		{Kind: &statepb.Command_Pause{Pause: &apipb.PauseRequest{Topic: "t"}}},
		{Kind: &statepb.Command_SetSettings{SetSettings: &apipb.Settings{CancelMemoryMs: new(int64(5000))}}},
		user(&statepb.ChangeUser{Change: &statepb.ChangeUser_Create{Create: &apipb.CreateUserRequest{Name: "ann", Secret: "s", First: true}}}),
		user(&statepb.ChangeUser{Change: &statepb.ChangeUser_Rotate{Rotate: &apipb.RotateRequest{Name: "ann", Secret: "z"}}}),
		{Kind: &statepb.Command_CreateGroup{CreateGroup: &apipb.GroupRequest{Name: "gw", Config: &apipb.GroupConfig{LiteParent: new("chats"), Exclusive: new(true)}}}},
		take("first"), take("second"),
		{Kind: &statepb.Command_ResetGroup{ResetGroup: &apipb.ResetRequest{Topic: "t", Group: "g"}}},
		pollOf("other", 1, nil),
		{Kind: &statepb.Command_UpdateGroup{UpdateGroup: &apipb.GroupRequest{Name: "g", Config: &apipb.GroupConfig{MaxAttempts: new(uint32(5))}}}},
	}
	r.do(pollOf("g", 1, nil))
	for i, command := range commands {
		command.RequestId = fmt.Append(nil, "request-", i)
		results = append(results, r.do(command))
	}
	return commands, results
}

func TestCachedResultsBelowLevelThreeAreThoseOfTheLastRelease(t *testing.T) {
	// What this test gives at the last commit of level 2. Nodes of that release compute the same.
	const released = "9d7c1faf2a77b84b"
	r := newRig(t, 1<<20)
	r.fillCache()
	encoded, err := (&statepb.Root{Memos: r.state.Results.Recent()}).MarshalVT()
	if r.must(err); fmt.Sprintf("%.8x", sha256.Sum256(encoded)) != released {
		t.Fatalf("the cached results hash to %.8x, not %s; keep what changed for level 3:\n%v", sha256.Sum256(encoded), released, r.state.Results.Recent())
	}
}

// reworded runs a step as a version of Ferry that has other sentences. Its test cannot be parallel.
func reworded(step func()) {
	words := refusal.NotPending
	defer func() { refusal.NotPending = words }()
	refusal.NotPending = maps.Clone(words)
	for code := range words {
		refusal.NotPending[code] += strings.Repeat(" in other words", 200)
	}
	step()
}

func TestRewordingChangesNeitherTheHashNorEvictions(t *testing.T) {
	const repeats = 150
	for name, raiseAt := range map[string]int{"below level 3": -1, "at level 3": 0, "across the rise": repeats - 10} {
		t.Run(name, func(t *testing.T) {
			r, other := newRig(t, 1<<20), newRig(t, 1<<20)
			cancel := r.failingCancel()
			for i := range repeats {
				if i == raiseAt {
					r.do(upgrade())
				}
				cancel.RequestId = fmt.Append(make([]byte, state.ResultBytes/100), i)
				r.do(cancel)
			}
			reworded(func() { other.follow(r) })
			if mine, theirs := len(r.state.Results.Recent()), len(other.state.Results.Recent()); mine != theirs || mine == repeats {
				t.Errorf("of %d results one version keeps %d, and the other %d", repeats, mine, theirs)
			}
			r.agreesWith(other)

			reworded(func() {
				for _, outcome := range other.do(cancel).Cancelled {
					if strings.HasSuffix(outcome.Fault.GetMessage(), "in other words") != (raiseAt >= 0) {
						t.Errorf("a repeat is told %.100s", outcome.Fault)
					}
				}
			})
		})
	}
}

func TestARetryGetsTheFirstResult(t *testing.T) {
	for name, early := range map[string]bool{"at level 3": true, "across the rise": false} {
		t.Run(name, func(t *testing.T) {
			r, other := newRig(t, 1<<20), newRig(t, 1<<20)
			if early {
				r.do(upgrade())
			}
			commands, results := r.fillCache()
			r.do(upgrade())
			other.install(r, r.checkpoint())
			for i, command := range commands {
				want := results[i].CloneVT()
				want.Group, want.Progress = nil, nil
				if got := other.do(command); !proto.Equal(got, want) {
					t.Errorf("the repeat of %v gives\n%v, want\n%v", command, got, want)
				}
			}
			other.wantNoSentenceStored()
		})
	}
}

func TestARetryOutlivesWhatItDescribes(t *testing.T) {
	r := newRig(t, 1<<20)
	r.do(upgrade())
	commands, _ := r.fillCache()
	r.do(&statepb.Command{Kind: &statepb.Command_DeleteTopic{DeleteTopic: &apipb.Name{Name: "chats"}}})
	r.do(&statepb.Command{Kind: &statepb.Command_ChangeUser{ChangeUser: &statepb.ChangeUser{Change: &statepb.ChangeUser_Delete{Delete: &apipb.Name{Name: "ann"}}}}})
	made := func(is func(*statepb.Command) bool) *statepb.Result {
		return r.do(commands[slices.IndexFunc(commands, is)])
	}
	topic := made(func(c *statepb.Command) bool { return c.GetCreateTopic() != nil }).Topic
	user := made(func(c *statepb.Command) bool { return c.GetChangeUser() != nil }).User
	if _, err := r.Query().TopicID("chats"); topic.GetName() != "chats" || user.GetName() != "ann" || err == nil || r.User("ann") != nil {
		t.Fatalf("the repeats gave %v and %v, or made them again", topic, user)
	}
}
