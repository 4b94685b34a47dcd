package fsm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/txn"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/lite"
)

// Each table takes its last row, and refuses one more. The rows before are put
// there by hand, since so many commands would take minutes.

func (r *rig) wantFull(command *statepb.Command, code apipb.Code, limit int) {
	r.t.Helper()
	if _, err := r.try(command); fault.CodeOf(err) != code || !strings.Contains(err.Error(), fmt.Sprint(limit)) {
		r.t.Errorf("past the limit of %d: %v", limit, err)
	}
}

func TestAClusterHoldsOnlySoManyTopics(t *testing.T) {
	r := newRig(t, 4<<20)
	create := func(name string) *statepb.Command {
		return &statepb.Command{Kind: &statepb.Command_CreateTopic{CreateTopic: &apipb.TopicRequest{Name: name}}}
	}
	for i := range limits.Topics - 1 {
		r.state.Catalog.Topics.Set(fmt.Sprint(i), &statepb.Topic{})
	}
	r.do(create("last"))
	r.wantFull(create("extra"), apipb.Code_LIMIT_REACHED, limits.Topics)
	r.wantFull(produce("extra", &apipb.Message{Id: "m"}), apipb.Code_LIMIT_REACHED, limits.Topics)
	r.do(&statepb.Command{Kind: &statepb.Command_DeleteTopic{DeleteTopic: &apipb.Name{Name: "last"}}})
	r.do(create("extra"))
}

func TestAClusterHoldsOnlySoManyGroups(t *testing.T) {
	r := newRig(t, 4<<20)
	create := func(name string) *statepb.Command {
		return &statepb.Command{Kind: &statepb.Command_CreateGroup{CreateGroup: &apipb.GroupRequest{Name: name}}}
	}
	for i := range limits.Groups - 1 {
		r.state.Catalog.Groups.Set(fmt.Sprint(i), &statepb.Group{})
	}
	r.do(create("last"))
	r.wantFull(create("extra"), apipb.Code_LIMIT_REACHED, limits.Groups)
	r.wantFull(pollOf("extra", 1, nil), apipb.Code_LIMIT_REACHED, limits.Groups)
	r.do(pollOf("last", 1, nil))
}

func TestLongAClusterHoldsOnlySoManyCursors(t *testing.T) {
	r := newRig(t, 4<<20)
	crowded := r.do(produce("crowded", &apipb.Message{Id: "m"})).TopicId
	for group := range uint64(limits.Cursors - 1) {
		r.state.Queues.CreateCursor(1<<32+group, crowded, false)
	}
	r.do(pollOf("last", 1, nil))
	r.wantFull(pollOf("extra", 1, nil), apipb.Code_LIMIT_REACHED, limits.Cursors)
	r.do(pollOf("last", 1, nil))
}

func TestAClusterHoldsOnlySoManyTransactions(t *testing.T) {
	r := newRig(t, 4<<20)
	// A closed store drops the writes, which leaves only the table in memory.
	r.state.Transactions = txn.Load(kv.New(kv.Config{Dir: t.TempDir()}))
	for position := range uint64(limits.Transactions - 1) {
		r.state.Transactions.Add(&statepb.Transaction{Position: 1<<40 + position})
	}
	half := func(id string) *apipb.Message { return &apipb.Message{Id: id, Transactional: true} }
	r.wantFull(produce("t", half("a"), half("b")), apipb.Code_LIMIT_REACHED, limits.Transactions)
	r.do(produce("t", half("a")))
	r.wantFull(produce("t", half("b")), apipb.Code_LIMIT_REACHED, limits.Transactions)
	r.do(produce("t", &apipb.Message{Id: "plain"}))
}

func TestAParentHoldsOnlySoManyLiteTopics(t *testing.T) {
	r := newRig(t, 4<<20)
	to := func(id, name string) *apipb.Message { return &apipb.Message{Id: id, LiteTopic: name} }
	parent := r.do(produce("t", to("m0", "first"))).TopicId
	r.state.LiteTopics.Flush()
	r.state.KV.Set(kv.TableLiteParents.Key().Uint(parent), kv.Key(nil).Uint(limits.LiteTopics-1))
	*r.state.LiteTopics = *lite.LoadTopics(lite.Config{KV: r.state.KV})

	r.wantFull(produce("t", to("m1", "a"), to("m2", "b")), apipb.Code_LITE_TOPIC_QUOTA_EXCEEDED, limits.LiteTopics)
	r.do(produce("t", to("m1", "a"), to("m2", "a")))
	r.wantFull(produce("t", to("m3", "b")), apipb.Code_LITE_TOPIC_QUOTA_EXCEEDED, limits.LiteTopics)
	r.do(produce("t", to("m3", "first")))
}
