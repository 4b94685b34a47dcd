package fsm

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// splitRig splits a shard 0 that is at feature level 3, and adds shard 1.
func splitRig(t *testing.T, first *rig) (catalog *rig, shards []*rig, fills int) {
	first.do(&statepb.Command{Kind: &statepb.Command_Split{Split: &statepb.Split{}}})
	catalog, second := newRig(t, 1<<20), newRig(t, 1<<20)
	catalog.do(upgrade())
	second.do(upgrade())
	fills = catalog.fillFrom(first, math.MaxInt)
	catalog.addShard(1)
	return catalog, []*rig{first, second}, fills
}

func upgradedRig(t *testing.T) *rig {
	r := newRig(t, 1<<20)
	r.do(upgrade())
	return r
}

func (r *rig) doAll(commands []*statepb.Command) {
	batch, _ := r.pack(commands...)
	r.must(r.commit(batch))
}

func TestAShardCatchesUpInBoundedCommandsThatFollowTheChanges(t *testing.T) {
	t.Parallel()
	first := upgradedRig(t)
	var creates, deletes []*statepb.Command
	for i := range 1100 {
		name := fmt.Sprint("t", i)
		creates = append(creates, &statepb.Command{Kind: &statepb.Command_CreateTopic{CreateTopic: &apipb.TopicRequest{Name: name}}})
		deletes = append(deletes, &statepb.Command{Kind: &statepb.Command_DeleteTopic{DeleteTopic: &apipb.Name{Name: name}}})
	}
	first.doAll(creates)
	catalog, _, fills := splitRig(t, first)
	if topics := catalog.gauges().Topics; fills != 4 || topics != 1100 {
		t.Fatalf("%d commands filled the catalog with %d topics", fills, topics)
	}
	// Until the end of the list the shard may lack a name whose latest change comes later.
	if entries := first.followAs(0, catalog, 1); !slices.Equal(entries, []int{1024}) || first.Sharding().Revision != 0 {
		t.Fatalf("the first command had %v entries, and left the shard at %v", entries, first.Sharding())
	}
	if entries := first.followAs(0, catalog, 9); !slices.Equal(entries, []int{76}) || first.Sharding().Revision != catalog.Sharding().Revision {
		t.Fatalf("the other commands had %v entries, and left the shard at %v", entries, first.Sharding())
	}
	for range 3 {
		catalog.do(&statepb.Command{Kind: &statepb.Command_UpdateTopic{UpdateTopic: &apipb.TopicRequest{Name: "t7"}}})
	}
	if entries := first.followAs(0, catalog, 9); !slices.Equal(entries, []int{1}) {
		t.Fatalf("three changes of one topic took commands of %v entries", entries)
	}
	catalog.doAll(deletes)
	if entries := first.followAs(0, catalog, 999); slices.Max(entries) != 16 || first.gauges().Topics != 0 {
		t.Fatalf("commands of %v deletions left %d topics", entries, first.gauges().Topics)
	}
	first.confirmAs(0, catalog)
	if awaited, err := catalog.Plan().AwaitedShards(); err != nil || len(awaited) > 0 || catalog.rows(kv.TableDeletedNames) > 0 {
		t.Fatalf("tombstones are left for %v: %v", awaited, err)
	}
}

func (r *rig) rows(table kv.Table) (count int) {
	r.state.KV.ScanPrefix(table.Key(), func(kv.Key, []byte) bool {
		count++
		return true
	})
	return count
}

func TestTheUsersMoveToTheCatalog(t *testing.T) {
	t.Parallel()
	change := func(change *statepb.ChangeUser) *statepb.Command {
		return &statepb.Command{Kind: &statepb.Command_ChangeUser{ChangeUser: change}}
	}
	create := change(&statepb.ChangeUser{Change: &statepb.ChangeUser_Create{Create: &apipb.CreateUserRequest{Name: "root", Secret: "secret", First: true}}})
	first := upgradedRig(t)
	first.do(create)
	user := first.User("root")
	catalog, _, _ := splitRig(t, first)
	if _, err := first.try(change(&statepb.ChangeUser{Change: &statepb.ChangeUser_Delete{Delete: &apipb.Name{Name: "root"}}})); err == nil {
		t.Error("shard 0 changed a user after the split")
	}
	if first.followAs(0, catalog, 9); !proto.Equal(catalog.User("root"), user) || first.rows(kv.TableUsers) > 0 {
		t.Errorf("the catalog has %v, and shard 0 has %d users", catalog.User("root"), first.rows(kv.TableUsers))
	}

	emptied := upgradedRig(t)
	emptied.do(create)
	emptied.do(change(&statepb.ChangeUser{Change: &statepb.ChangeUser_Delete{Delete: &apipb.Name{Name: "root"}}}))
	if catalog, _, _ := splitRig(t, emptied); catalog.UsersIndex() == 0 || catalog.rows(kv.TableUsers) > 0 {
		t.Error("the catalog does not show that its users have all been removed")
	}
}

func TestATopicsMaxBytesIsSharedAmongItsShards(t *testing.T) {
	t.Parallel()
	catalog, shards, _ := splitRig(t, upgradedRig(t))
	const limit = 10_000
	request := &apipb.TopicRequest{Name: "t", Shards: 2, Config: &apipb.TopicConfig{MaxBytes: new(int64(limit))}}
	catalog.do(&statepb.Command{Kind: &statepb.Command_CreateTopic{CreateTopic: request}})
	var kept uint64
	for id, shard := range shards {
		shard.followAs(uint32(id), catalog, 9)
		shard.fill("m", 45, &apipb.Message{})
		shard.expireDue()
		topic, err := shard.Query().Topic("t")
		shard.must(err)
		kept += topic.Bytes
	}
	if kept > limit || kept < limit*9/10 {
		t.Errorf("the shards keep %d bytes under a limit of %d", kept, limit)
	}
}

// Shards follow at their own pace, from the catalog or from a replica of it that lags.
func TestShardsThatLagKeepEachTopicsOwnMessages(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		random := rand.New(rand.NewPCG(seed, 19))
		catalog, shards, _ := splitRig(t, upgradedRig(t))
		lagging := newRig(t, 1<<20)
		// sent has the ids that each shard has taken, by the revision at which their topic was made.
		sent := []map[uint64][]string{{}, {}}
		for step := range 600 {
			name, id := fmt.Sprint("n", random.IntN(4)), uint32(random.IntN(2))
			shard, replica, command := shards[id], []*rig{catalog, lagging}[random.IntN(2)], &statepb.Command{}
			topic := &apipb.TopicRequest{Name: name, Config: &apipb.TopicConfig{RetentionMs: new(int64(1e9 + step))}}
			group := &apipb.GroupRequest{Name: name, Config: &apipb.GroupConfig{MaxAttempts: new(uint32(1 + step)), Broadcast: new(random.IntN(2) == 0)}}
			switch random.IntN(14) {
			case 0, 1:
				topic.Shards, command.Kind = id+1, &statepb.Command_CreateTopic{CreateTopic: topic}
			case 2:
				command.Kind = &statepb.Command_UpdateTopic{UpdateTopic: topic}
			case 3:
				command.Kind = &statepb.Command_DeleteTopic{DeleteTopic: &apipb.Name{Name: name}}
			case 4:
				command.Kind = &statepb.Command_CreateGroup{CreateGroup: group}
			case 5:
				command.Kind = &statepb.Command_UpdateGroup{UpdateGroup: group}
			case 6:
				command.Kind = &statepb.Command_DeleteGroup{DeleteGroup: &apipb.Name{Name: name}}
			case 7, 8:
				if shard.followAs(id, replica, 1); shard.Sharding() != nil && random.IntN(2) == 0 {
					shard.confirmAs(id, catalog)
				}
			case 9:
				lagging.follow(catalog)
			default:
				location, err := replica.Query().Locate(&forwardpb.Use{Topic: name})
				if err != nil || !slices.Contains(location.Shards, id) || shard.Sharding().GetRevision() < location.Revision {
					continue
				}
				send := produce(name, &apipb.Message{Id: fmt.Sprint("m", step)})
				send.GetProduce().Revision = location.Revision
				if _, err := shard.try(send); err == nil {
					made := replica.state.Entry(state.Name{Text: name}).CreatedRevision
					sent[id][made] = append(sent[id][made], fmt.Sprint("m", step))
				}
			}
			if command.Kind != nil {
				_, _ = catalog.try(command) // Many are refused.
			}
		}
		for id, shard := range shards {
			shard.followAs(uint32(id), catalog, math.MaxInt)
			shard.wantCopyOf(catalog, sent[id])
			shard.agreesWith(newRig(t, 1<<20))
		}
		catalog.agreesWith(lagging)
	}
}

func (r *rig) wantCopyOf(catalog *rig, sent map[uint64][]string) {
	r.t.Helper()
	for i := range 8 {
		name := state.Name{Text: fmt.Sprint("n", i/2), Group: i%2 == 0}
		want := catalog.state.Entry(name)
		if want.GetDeleted() || !name.Group && !slices.Contains(want.GetShards(), r.Sharding().Shard) {
			want = nil
		}
		if got := r.state.Entry(name); !proto.Equal(got, want) {
			r.t.Fatalf("the shard has %v, and the catalog %v", got, want)
		}
		if want != nil && !name.Group && !slices.Equal(r.ids(name.Text), sent[want.CreatedRevision]) {
			r.t.Fatalf("topic %s has %v, and was sent %v", name.Text, r.ids(name.Text), sent[want.CreatedRevision])
		}
	}
}
