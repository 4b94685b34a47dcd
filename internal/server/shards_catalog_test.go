package server_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/server"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/internal/shardkey"
)

// catalogRig is a cluster of two shards that was split with names in it.
type catalogRig struct {
	*nodetest.Cluster
	t *testing.T
	// turn has each call go through another node than the last.
	turn int
}

func (r *catalogRig) node() *nodetest.Node {
	r.turn++
	return r.Reachable()[r.turn%len(r.Reachable())]
}

func (r *catalogRig) api() apipb.AdminServer { return r.node().Admin() }

func (r *catalogRig) ok(_ any, err error) {
	r.t.Helper()
	check(r.t, err)
}

func (r *catalogRig) refused(code apipb.Code, says string) func(any, error) {
	return func(_ any, err error) {
		r.t.Helper()
		if fault.CodeOf(err) != code || !strings.Contains(fmt.Sprint(err), says) {
			r.t.Fatalf("got %s: %v; want %s and %q", fault.CodeOf(err), err, code, says)
		}
	}
}

func (r *catalogRig) want(what string, got, want any) {
	r.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// keyOn returns a message group whose place, in a topic of two shards, is the one given.
func keyOn(place int) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint("k", i); shardkey.Of(key).Among(2) == place {
			return key
		}
	}
}

// sendToBoth sends a message to each of a topic's two shards.
func (r *catalogRig) sendToBoth(topic, prefix string) {
	for place := range 2 {
		id := fmt.Sprint(prefix, place)
		r.node().Send(topic, &apipb.Message{Id: id, Body: []byte(id), MessageGroup: keyOn(place)})
	}
}

func hourly(name, topic, key string) *apipb.ScheduleRequest {
	return &apipb.ScheduleRequest{Name: name, Config: &apipb.ScheduleConfig{Topic: &topic, EveryMs: new(time.Hour.Milliseconds()), Body: []byte(name), MessageGroup: &key}}
}

func TestLongTheCatalogOfASplitCluster(t *testing.T) {
	t.Parallel()
	r := &catalogRig{Cluster: nodetest.Start(t, 3), t: t}
	r.beforeTheSplit()
	r.Grow(3, 2)
	r.whatTheSplitKept()
	r.placesTopics()
	r.mergesParts()
	r.deletesAndMakesAgain()
	r.shardsHaveASay()
	r.placesSchedules()
	r.Verify()
}

func (r *catalogRig) beforeTheSplit() {
	r.ok(r.api().CreateTopic(r.Context(), &apipb.TopicRequest{Name: "old", Shard: new(uint32(0))}))
	r.ok(r.api().UpdateTopic(r.Context(), &apipb.TopicRequest{Name: "old", Shards: 1}))
	r.refused(apipb.Code_FAILED_PRECONDITION, "ferry shard add")(r.api().CreateTopic(r.Context(), &apipb.TopicRequest{Name: "wide", Shards: 2}))
	r.refused(apipb.Code_FAILED_PRECONDITION, "ferry shard add")(r.api().CreateTopic(r.Context(), &apipb.TopicRequest{Name: "wide", Shard: new(uint32(1))}))
	r.refused(apipb.Code_BAD_REQUEST, "--shards or --shard")(r.api().CreateTopic(r.Context(), &apipb.TopicRequest{Name: "wide", Shards: 1, Shard: new(uint32(0))}))
	r.ok(r.api().CreateGroup(r.Context(), &apipb.GroupRequest{Name: "veteran", Topics: []string{"old"}}))
	r.ok(r.api().CreateSchedule(r.Context(), hourly("veteran", "old", "")))
	r.node().Set(&apipb.Settings{MaxDelayMs: new(int64(123_000))})
	r.node().Send("old", nodetest.Messages("m", 2)...)
	r.want("the shards before the split", r.node().Topic("old").Shards, []uint32{})
}

func (r *catalogRig) whatTheSplitKept() {
	r.want("the old topic's shards", r.node().Topic("old").Shards, []uint32{0})
	r.want("the old group's backlog", r.node().Group("veteran").Backlog, 2)
	settings, err := r.api().GetSettings(r.Context(), &apipb.Empty{})
	r.want("max-delay", []any{settings.GetMaxDelayMs(), err}, []any{123_000, nil})
	r.ok(r.api().DescribeSchedule(r.Context(), &apipb.ScheduleName{Name: "veteran"}))
	r.node().Set(&apipb.Settings{MaxDelayMs: new(int64(456_000))})
	for shard := range uint32(2) {
		r.want("a shard's max-delay", r.ShardLeader(shard).Replica(shard).FSM().Settings().GetMaxDelayMs(), 456_000)
	}
}

func (r *catalogRig) placesTopics() {
	var creating sync.WaitGroup
	for i := range 19 {
		api := r.api()
		creating.Go(func() {
			if _, err := api.CreateTopic(r.Context(), &apipb.TopicRequest{Name: fmt.Sprint("burst", i)}); err != nil {
				r.t.Error(err)
			}
		})
	}
	creating.Wait()
	counts := map[uint32]int{}
	for page := (&apipb.Page{Limit: 7}); ; {
		list, err := r.api().ListTopics(r.Context(), page)
		if check(r.t, err); len(list.Topics) == 0 {
			break
		}
		for _, topic := range list.Topics {
			counts[topic.Shards[0]]++
			page.After = topic.Name
		}
	}
	r.want("topics by shard", counts, map[uint32]int{0: 10, 1: 10})
	r.ok(r.api().CreateTopic(r.Context(), &apipb.TopicRequest{Name: "wide", Shards: 2}))
	r.ok(r.api().CreateTopic(r.Context(), &apipb.TopicRequest{Name: "second", Shard: new(uint32(1))}))
	r.refused(apipb.Code_FAILED_PRECONDITION, "the cluster has 2")(r.api().CreateTopic(r.Context(), &apipb.TopicRequest{Name: "wider", Shards: 3}))
	r.refused(apipb.Code_FAILED_PRECONDITION, "never change")(r.api().UpdateTopic(r.Context(), &apipb.TopicRequest{Name: "second", Shards: 2}))

	r.node().Send("automatic", nodetest.Messages("m", 1)...)
	r.want("the shards of a topic made by a send", r.node().Topic("automatic").Shards, []uint32{0})
	r.node().Set(&apipb.Settings{AutoCreate: new(false)})
	r.refused(apipb.Code_TOPIC_NOT_FOUND, "manual")(r.api().Send(r.Context(), &apipb.SendRequest{Topic: "manual", Messages: nodetest.Messages("m", 1)}))
	r.node().Set(&apipb.Settings{AutoCreate: new(true)})
}

func (r *catalogRig) mergesParts() {
	r.sendToBoth("wide", "early")
	group, err := r.api().CreateGroup(r.Context(), &apipb.GroupRequest{Name: "g", Topics: []string{"wide", "old"}, Config: &apipb.GroupConfig{MaxAttempts: new(uint32(1))}})
	r.want("a new group's backlog", []any{group.GetBacklog(), err}, []any{4, nil})
	r.node().CreateGroup("latest", &apipb.GroupConfig{StartLatest: new(true)})
	r.sendToBoth("wide", "late")
	topic := r.node().Topic("wide")
	r.want("the topic", []any{topic.Shards, topic.NextOffset, len(topic.Parts), topic.Parts[1].NextOffset, topic.Readers[0].Backlog, topic.Holder.Messages}, "[[0 1] 4 2 2 4 4]")
	r.want("what a latest group gets", slices.Sorted(slices.Values(nodetest.Bodies(r.node().Take("wide", "latest", 2, time.Hour)))), "[late0 late1]")

	for _, delivery := range r.node().Take("wide", "g", 2, time.Hour) {
		r.node().ChangeInvisible("g", delivery, 0)
	}
	r.Eventually(func() error {
		if letters := r.node().Group("g").DeadLetters; letters != 2 {
			return fmt.Errorf("%d dead letters", letters)
		}
		return nil
	})
	queue, err := r.api().UpdateTopic(r.Context(), &apipb.TopicRequest{Name: "%DLQ%g", Config: &apipb.TopicConfig{RetentionMs: new(int64(5e9))}})
	r.want("the dead-letter queue", []any{queue.GetShards(), queue.GetNextOffset(), queue.GetConfig().GetRetentionMs(), err}, "[[0 1] 2 5000000000 <nil>]")
	r.ok(r.api().DeleteTopic(r.Context(), &apipb.Name{Name: "%DLQ%g"}))
	r.refused(apipb.Code_TOPIC_NOT_FOUND, "first dead letter")(r.api().DeleteTopic(r.Context(), &apipb.Name{Name: "%DLQ%g"}))

	progress, err := r.api().ResetGroup(r.Context(), &apipb.ResetRequest{Group: "g", Topic: "wide", FromMs: new(int64)})
	r.want("the backlog after a reset", []any{progress.GetBacklog(), err}, []any{4, nil})
	list, err := r.api().ListGroups(r.Context(), &apipb.Page{Limit: 1})
	r.want("the first group", []any{len(list.GetGroups()), list.GetGroups()[0].Backlog, list.GetGroups()[0].DeadLetters, err}, []any{1, 6, 0, nil})
	r.ok(r.api().ForgetTopic(r.Context(), &apipb.ForgetRequest{Group: "g", Topic: "wide"}))
	r.want("the backlog of the other topic", r.node().Group("g").Backlog, 2)
	r.refused(apipb.Code_NOT_FOUND, "does not read")(r.api().ForgetTopic(r.Context(), &apipb.ForgetRequest{Group: "g", Topic: "wide"}))

	for _, paused := range []bool{true, false} {
		r.ok(r.api().PauseTimers(r.Context(), &apipb.PauseRequest{Topic: "wide", Paused: paused}))
		part, err := r.ShardLeader(1).Replica(1).FSM().Query().Topic("wide")
		r.want("the second shard's pause", []any{part.GetTimersPaused(), err}, []any{paused, nil})
	}
}

func (r *catalogRig) deletesAndMakesAgain() {
	for shards := range uint32(2) {
		r.ok(r.api().DeleteTopic(r.Context(), &apipb.Name{Name: "wide"}))
		r.refused(apipb.Code_TOPIC_NOT_FOUND, "wide")(r.api().DescribeTopic(r.Context(), &apipb.Name{Name: "wide"}))
		r.ok(r.api().CreateTopic(r.Context(), &apipb.TopicRequest{Name: "wide", Shards: shards + 1}))
		r.sendToBoth("wide", "again")
		r.want("the new topic's messages", r.node().Topic("wide").NextOffset, 2)
	}
	r.ok(r.api().DeleteGroup(r.Context(), &apipb.Name{Name: "g"}))
	r.refused(apipb.Code_GROUP_NOT_FOUND, `"g"`)(r.api().DescribeGroup(r.Context(), &apipb.Name{Name: "g"}))
	r.node().CreateGroup("g", nil)
	r.want("the new group's topics", len(r.node().Group("g").Topics), 0)
}

func (r *catalogRig) shardsHaveASay() {
	r.node().Send("second", nodetest.Messages("m", 1)...)
	r.ok(r.api().UpdateGroup(r.Context(), &apipb.GroupRequest{Name: "g", Topics: []string{"second"}}))
	broadcast := &apipb.GroupRequest{Name: "g", Config: &apipb.GroupConfig{Broadcast: new(true)}}
	r.refused(apipb.Code_FAILED_PRECONDITION, "a backlog of 1")(r.api().UpdateGroup(r.Context(), broadcast))
	reply, err := r.api().DryRun(r.Context(), &apipb.DryRunRequest{Changes: []*apipb.Change{
		{Kind: &apipb.Change_UpdateGroup{UpdateGroup: broadcast}},
		{Kind: &apipb.Change_CreateTopic{CreateTopic: &apipb.TopicRequest{Name: "planned", Shards: 2}}},
		{Kind: &apipb.Change_UpdateTopic{UpdateTopic: &apipb.TopicRequest{Name: "wide", Shards: 1}}},
		{Kind: &apipb.Change_CreateSchedule{CreateSchedule: hourly("veteran", "second", "")}},
		{Kind: &apipb.Change_UpdateSchedule{UpdateSchedule: hourly("veteran", "old", "k")}},
		{Kind: &apipb.Change_DeleteSchedule{DeleteSchedule: &apipb.ScheduleName{Name: "unknown"}}},
	}})
	check(r.t, err)
	codes := map[uint32]apipb.Code{}
	for position, refusal := range reply.Refusals {
		codes[position] = refusal.Code
	}
	r.want("a dry run", codes, "map[0:FAILED_PRECONDITION 2:FAILED_PRECONDITION 3:ALREADY_EXISTS 5:NOT_FOUND]")
	r.ok(r.api().ResetGroup(r.Context(), &apipb.ResetRequest{Group: "g", Topic: "second"}))
	r.ok(r.api().UpdateGroup(r.Context(), broadcast))

	r.ok(r.api().SyncLite(r.Context(), &apipb.SyncLiteRequest{Topic: "wide", Group: "lite", ClientId: "c", LiteTopics: []string{"a"}}))
	r.want("the lite parent", r.node().Group("lite").Config.GetLiteParent(), "wide")
	r.ok(r.api().ForgetTopic(r.Context(), &apipb.ForgetRequest{Group: "lite", Topic: "wide"}))
	group := r.node().Group("lite")
	r.want("the lite group that has forgotten its parent", []any{group.Config.GetLiteParent(), len(group.Topics)}, []any{"", 0})
}

func (r *catalogRig) placesSchedules() {
	for place := range 2 {
		name := fmt.Sprint("s", place)
		r.ok(r.api().CreateSchedule(r.Context(), hourly(name, "wide", keyOn(place))))
		sent, err := r.api().TriggerSchedule(r.Context(), &apipb.TriggerRequest{Name: name})
		r.want("the shard of a schedule's message", []any{sent.GetReceipt().GetShard(), err}, []any{place, nil})
	}
	r.refused(apipb.Code_ALREADY_EXISTS, "s0")(r.api().CreateSchedule(r.Context(), hourly("s0", "second", "")))
	r.refused(apipb.Code_ALREADY_EXISTS, "veteran")(r.api().CreateSchedule(r.Context(), hourly("veteran", "second", "")))
	r.refused(apipb.Code_FAILED_PRECONDITION, "delete it and create it again")(r.api().UpdateSchedule(r.Context(), hourly("s0", "wide", keyOn(1))))
	r.refused(apipb.Code_FAILED_PRECONDITION, "delete it and create it again")(r.api().UpdateSchedule(r.Context(), hourly("s0", "second", "")))
	r.ok(r.api().UpdateSchedule(r.Context(), hourly("s1", "second", "")))
	r.ok(r.api().PauseSchedule(r.Context(), &apipb.PauseScheduleRequest{Name: "s1", Paused: true}))
	list, err := r.api().ListSchedules(r.Context(), &apipb.SchedulesRequest{Limit: 2})
	r.want("a page of schedules", []any{len(list.GetSchedules()), list.GetNextPage(), list.GetSchedules()[1].Paused, err}, []any{2, "s1", true, nil})

	// A name is free for another shard once its schedule has gone, by itself or with its topic.
	r.ok(r.api().DeleteSchedule(r.Context(), &apipb.ScheduleName{Name: "s0"}))
	r.refused(apipb.Code_NOT_FOUND, "s0")(r.api().DescribeSchedule(r.Context(), &apipb.ScheduleName{Name: "s0"}))
	r.ok(r.api().DeleteTopic(r.Context(), &apipb.Name{Name: "second"}))
	r.ok(r.api().CreateSchedule(r.Context(), hourly("s1", "old", "")))

	// Of two that race for one name on two shards, one wins.
	for round := range 5 {
		var racing sync.WaitGroup
		codes := make([]apipb.Code, 2)
		for place := range 2 {
			api := r.api()
			racing.Go(func() {
				if _, err := api.CreateSchedule(r.Context(), hourly(fmt.Sprint("race", round), "wide", keyOn(place))); err != nil {
					codes[place] = fault.CodeOf(err)
				}
			})
		}
		racing.Wait()
		slices.Sort(codes)
		r.want("a race for a name", codes, "[CODE_UNSPECIFIED ALREADY_EXISTS]")
	}

	bad := hourly("bad", "never", "")
	bad.Config.EveryMs = nil
	r.refused(apipb.Code_BAD_REQUEST, "")(r.api().CreateSchedule(r.Context(), bad))
	r.refused(apipb.Code_TOPIC_NOT_FOUND, "never")(r.api().DescribeTopic(r.Context(), &apipb.Name{Name: "never"}))
}

func TestLongTheCatalogChangesWhileAShardIsDown(t *testing.T) {
	t.Parallel()
	r := &catalogRig{Cluster: nodetest.StartSharded(t, 5, 2), t: t}
	r.ok(r.api().CreateTopic(r.Context(), &apipb.TopicRequest{Name: "wide", Shards: 2}))
	r.ok(r.api().CreateTopic(r.Context(), &apipb.TopicRequest{Name: "doomed", Shard: new(uint32(1))}))
	r.node().CreateGroup("gone", nil)
	r.node().Send("doomed", nodetest.Messages("old", 1)...)
	r.sendToBoth("wide", "before")
	hosts, _ := r.Hosts(1)
	down := slices.DeleteFunc(hosts, func(n *nodetest.Node) bool { return n.Replica(0) != nil })
	r.want("the nodes that have only shard 1", len(down), 2)
	r.Elect(r.ShardLeader(0))
	for _, n := range down {
		n.Crash()
	}

	soon, cancel := context.WithTimeout(r.Context(), 2*time.Second)
	defer cancel()
	r.refused(apipb.Code_OUTCOME_UNKNOWN, "shard 1")(r.api().DeleteTopic(soon, &apipb.Name{Name: "doomed"}))
	want := func(code apipb.Code, says string, err error) error {
		if fault.CodeOf(err) != code || !strings.Contains(err.Error(), says) {
			return fmt.Errorf("got %s: %w; want %s and %q", fault.CodeOf(err), err, code, says)
		}
		return nil
	}
	var changing sync.WaitGroup
	for _, change := range []func(apipb.AdminServer) (any, error){
		func(api apipb.AdminServer) (any, error) {
			return api.DeleteGroup(r.Context(), &apipb.Name{Name: "gone"})
		},
		func(api apipb.AdminServer) (any, error) {
			return api.CreateTopic(r.Context(), &apipb.TopicRequest{Name: "healthy"})
		},
		func(api apipb.AdminServer) (any, error) {
			return api.CreateGroup(r.Context(), &apipb.GroupRequest{Name: "latest", Config: &apipb.GroupConfig{StartLatest: new(true)}})
		},
		func(api apipb.AdminServer) (any, error) {
			_, err := api.CreateTopic(r.Context(), &apipb.TopicRequest{Name: "doomed"})
			return nil, want(apipb.Code_UNAVAILABLE, `catalog: topic "doomed" is still being deleted on shard 1`, err)
		},
		func(api apipb.AdminServer) (any, error) {
			_, err := api.Send(r.Context(), &apipb.SendRequest{Topic: "doomed", Messages: nodetest.Messages("m", 1)})
			return nil, want(apipb.Code_UNAVAILABLE, `catalog: topic "doomed" is still being deleted on shard 1`, err)
		},
		func(api apipb.AdminServer) (any, error) {
			soon, cancel := context.WithTimeout(r.Context(), 5*time.Second)
			defer cancel()
			_, err := api.PauseTimers(soon, &apipb.PauseRequest{Topic: "wide"})
			return nil, want(apipb.Code_OUTCOME_UNKNOWN, "only some shards", err)
		},
	} {
		api := r.Leader().Admin()
		changing.Go(func() {
			if _, err := change(api); err != nil {
				t.Error(err)
			}
		})
	}
	changing.Wait()
	r.want("the shard of a new topic", r.node().Topic("healthy").Shards, []uint32{0})
	list, err := r.Leader().Admin().ListTopics(r.Context(), &apipb.Page{})
	r.want("the topics that lack a part", []any{len(list.GetTopics()), list.GetTopics()[0].Fault, list.GetTopics()[1].Fault.GetCode(), err}, "[2 <nil> UNAVAILABLE <nil>]")
	r.refused(apipb.Code_UNAVAILABLE, "shard 1")(nil, fault.Decode(r.Leader().Group("latest").Fault))

	for _, n := range down {
		n.Start()
	}
	r.sendToBoth("wide", "after")
	r.want("what a latest group gets", slices.Sorted(slices.Values(nodetest.Bodies(r.node().Take("wide", "latest", 2, time.Hour)))), "[after0 after1]")
	for _, create := range []func() (any, error){
		func() (any, error) {
			return r.api().CreateTopic(r.Context(), &apipb.TopicRequest{Name: "doomed", Shard: new(uint32(1))})
		},
		func() (any, error) { return r.api().CreateGroup(r.Context(), &apipb.GroupRequest{Name: "gone"}) },
	} {
		r.Eventually(func() error {
			_, err := create()
			return err
		})
	}
	r.node().Send("doomed", nodetest.Messages("new", 1)...)
	r.want("the new topic's messages", r.node().Topic("doomed").NextOffset, 1)
}

func TestLongSchedulesKeepTheirGrantsAndGiveUpTheirNamesOnShards(t *testing.T) {
	t.Parallel()
	r := &catalogRig{Cluster: nodetest.StartSecured(t, 1), t: t}
	r.AddUser("ann", &apipb.Grant{Right: apipb.Right_RIGHT_SEND, Topics: "open*"})
	r.Grow(1, 2)
	for shard := range uint32(2) {
		for _, prefix := range []string{"open", "closed"} {
			name := fmt.Sprint(prefix, shard)
			r.ok(r.api().CreateTopic(r.Context(), &apipb.TopicRequest{Name: name, Shard: &shard}))
			r.ok(r.api().CreateSchedule(r.Context(), hourly(name, name, "")))
		}
	}
	visible := func() (names []string) {
		list, err := r.api().ListSchedules(r.Context(), &apipb.SchedulesRequest{User: "ann"})
		check(t, err)
		for _, schedule := range list.Schedules {
			names = append(names, schedule.Name)
		}
		return names
	}
	r.want("what a user from before the split sees", visible(), "[open0 open1]")
	r.refused(apipb.Code_FORBIDDEN, "ann")(r.api().DeleteSchedule(r.Context(), &apipb.ScheduleName{Name: "closed1", User: "ann"}))
	r.ok(r.api().DeleteUser(r.Context(), &apipb.Name{Name: "ann"}))
	r.want("what a deleted user sees", visible(), "[]")

	// A new leader looks at once for the claims that a deleted topic has left.
	r.ok(r.api().DeleteTopic(r.Context(), &apipb.Name{Name: "closed1"}))
	n := r.Leader()
	n.Stop()
	n.Start()
	r.Eventually(func() error {
		if claims := r.Leader().Running.Cluster().FSM().Sharding().GetClaims(); claims != 3 {
			return fmt.Errorf("the catalog has %d claims", claims)
		}
		return nil
	})
}

func TestLongARecoveredCatalogTakesBackWhatItsShardsHave(t *testing.T) {
	t.Parallel()
	r := &catalogRig{Cluster: nodetest.StartSharded(t, 1, 2), t: t}
	n := r.Leader()
	catalog, older := filepath.Join(n.Dir, "catalog"), filepath.Join(t.TempDir(), "catalog")
	n.Stop()
	check(t, os.CopyFS(older, os.DirFS(catalog)))
	n.Start()
	r.ok(r.Leader().Admin().CreateTopic(r.Context(), &apipb.TopicRequest{Name: "wide", Shards: 2}))
	r.ok(r.api().CreateSchedule(r.Context(), hourly("s", "wide", keyOn(1))))
	n.CreateGroup("g", &apipb.GroupConfig{MaxAttempts: new(uint32(7))})
	r.sendToBoth("wide", "kept")
	n.Stop()
	check(t, errors.Join(os.RemoveAll(catalog), os.Rename(older, catalog)))
	check(t, recoverGroup(r.Cluster, n, server.RecoverConfig{Shard: new(shardid.Catalog)}))
	n.Start()

	// The first send must not make the topic anew.
	r.sendToBoth("wide", "later")
	topic := n.Topic("wide")
	r.want("the topic", []any{topic.Shards, topic.NextOffset}, "[[0 1] 4]")
	r.want("the group's max-attempts", n.Group("g").Config.GetMaxAttempts(), 7)
	r.refused(apipb.Code_ALREADY_EXISTS, `"s"`)(r.api().CreateSchedule(r.Context(), hourly("s", "wide", keyOn(0))))
	r.ok(r.api().DeleteSchedule(r.Context(), &apipb.ScheduleName{Name: "s"}))
}
