package fsm

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/lite"
)

// The steps that subscribe to lite topics and delete them.

func (s *consumers) liteStart(names []string) (start *apipb.LiteStart, kind string) {
	switch s.intN(8) {
	case 0:
		return &apipb.LiteStart{Place: &apipb.LiteStart_Offset{Offset: pick[uint64](s, 0, 2, 9, 1<<40)}}, "offset"
	case 1:
		return &apipb.LiteStart{Place: &apipb.LiteStart_Tail{Tail: pick[uint64](s, 0, 1, 3, 1<<40)}}, "tail"
	case 2:
		stamp := s.now - pick[int64](s, 300, 2500, 20_000)
		for _, name := range names {
			th := cmp.Or(s.world.topicModel("t").lites[name], &liteTopicModel{})
			if _, exact := firstSince(th.copies, th.first(), stamp); !exact {
				return nil, ""
			}
		}
		return &apipb.LiteStart{Place: &apipb.LiteStart_TimeMs{TimeMs: stamp}}, "time"
	}
	return nil, ""
}

func notices(evictions []*apipb.Eviction) (list []string) {
	for _, eviction := range evictions {
		list = append(list, eviction.ClientId+" "+eviction.LiteTopic)
	}
	return list
}

func (s *consumers) sync() {
	g, client := s.world.groups[pick(s, "shared", "shared", "owned", "owned", "owned", "late")], pick(s, clientNames...)
	if g.parent == "" && s.intN(3) > 0 {
		return
	}
	const add, replace = apipb.LiteAction_LITE_ACTION_ADD, apipb.LiteAction_LITE_ACTION_REPLACE
	request := &apipb.SyncLiteRequest{Topic: "t", Group: g.name, ClientId: client, Action: pick(s,
		add, add, add, add, add, add, replace, replace, apipb.LiteAction_LITE_ACTION_REMOVE, apipb.LiteAction_LITE_ACTION_REMOVE_ALL)}
	for _, i := range s.random.Perm(len(liteNames))[:pick(s, 0, 1, 1, 1, 2, 2, 3)] {
		request.LiteTopics = append(request.LiteTopics, liteNames[i])
	}
	var kind string
	if request.Action == add {
		request.Start, kind = s.liteStart(request.LiteTopics)
	}
	foretold, unchanged, err := s.Plan().UnchangedSync(request, s.now)
	s.must(err)
	result, err := s.attempt(&statepb.Command{Kind: &statepb.Command_SyncLite{SyncLite: request}})

	if polled := s.world.existing("t", g.name); g.parent == "" && polled != nil &&
		slices.ContainsFunc(polled.topicModel.copies, func(p *messageCopy) bool { return p.liteTopicModel == nil || p.only != nil }) {
		s.same("binding a group that reads plain messages", fault.CodeOf(err), apipb.Code_FAILED_PRECONDITION)
		s.propose(&statepb.Command{Kind: &statepb.Command_UpdateGroup{UpdateGroup: &apipb.GroupRequest{
			Name: g.name, Config: &apipb.GroupConfig{LiteParent: new("t")},
		}}})
		result, err = s.attempt(&statepb.Command{Kind: &statepb.Command_SyncLite{SyncLite: request}})
	}
	s.count("bound after polling", g.parent == "" && s.world.existing("t", g.name) != nil)
	s.world.bind(g, "t")
	r, before := s.world.reader("t", g.name), fmt.Sprint(*g.member(client))
	var evictions []string
	var overQuota bool
	switch request.Action {
	case add:
		evictions, overQuota = s.world.add(g, client, request.LiteTopics)
		s.count("taken over", len(evictions) > 0)
	case replace:
		evictions, overQuota = s.world.replace(g, client, request.LiteTopics)
		s.count("name refused", len(evictions) > 0)
	case apipb.LiteAction_LITE_ACTION_REMOVE:
		for _, name := range request.LiteTopics {
			s.world.unsubscribe(g.member(client), name)
			delete(g.member(client).tombstones, name)
		}
	default:
		delete(g.members, client)
	}
	s.count(request.Action.String(), true)
	s.count("over quota", overQuota)
	s.count("sync unchanged", unchanged && request.Action == replace)
	if overQuota {
		s.same("a sync over the quota", []any{fault.CodeOf(err), unchanged}, []any{apipb.Code_LITE_QUOTA_EXCEEDED, false})
		return
	}
	s.must(err)
	s.same(fmt.Sprint("the evictions of ", request), notices(result.Evictions), evictions)
	if unchanged {
		s.same("a sync that need not be proposed", []any{before, notices(foretold)}, []any{*g.member(client), evictions})
	}
	for _, name := range request.LiteTopics {
		if th := r.topicModel.lites[name]; th != nil && request.Start != nil {
			moved := s.world.seek(r, th, request.Start)
			s.count(kind+" back", moved < 0)
			s.count(kind+" on", moved > 0)
		}
	}
}

func (s *consumers) unbind() {
	g := s.world.groups["late"]
	s.propose(&statepb.Command{Kind: &statepb.Command_UpdateGroup{UpdateGroup: &apipb.GroupRequest{
		Name: g.name, Config: &apipb.GroupConfig{LiteParent: new("")},
	}}})
	s.count("unbound", g.parent != "")
	s.world.bind(g, "")
}

func (s *consumers) deleteLiteTopic() {
	topic, name := s.world.topicModels[pick(s, "t", "t", "u")], pick(s, liteNames...)
	if topic == nil {
		return
	}
	_, err := s.attempt(&statepb.Command{Kind: &statepb.Command_DeleteLiteTopic{DeleteLiteTopic: &apipb.LiteTopicName{Topic: topic.name, Name: name}}})
	if s.same(fmt.Sprint("deleting a lite topic gave ", err), err == nil, topic.lites[name] != nil); err == nil {
		s.world.deleteThread(topic, name)
		s.count("lite topic deleted", true)
	}
}

func (s *consumers) compareLite(topic *topicModel) {
	var bound []*groupModel
	names := slices.Collect(maps.Keys(topic.lites))
	for _, name := range teamNames {
		if g := s.world.groups[name]; g.parent == topic.name {
			bound = append(bound, g)
			for _, client := range clientNames {
				names = slices.AppendSeq(names, maps.Keys(g.member(client).holds))
				for _, name := range liteNames {
					_, evicted := g.member(client).tombstones[name]
					s.same("a tombstone", s.state.Subscriptions.Evicted(lite.Client{Group: s.groupID(g.name), ID: client}, name), evicted)
				}
			}
		}
	}
	if bound == nil {
		bound = []*groupModel{{}}
	}
	slices.Sort(names)
	var got, want []*apipb.LiteTopic
	for _, name := range slices.Compact(names) {
		for _, g := range bound {
			th := cmp.Or(topic.lites[name], &liteTopicModel{})
			place := th.first()
			if r := topic.readers[g]; r != nil {
				place = r.place(th)
			} else if g.name == "" && len(topic.readers) > 0 { // With no bound group, the reader that is furthest behind counts.
				place = len(th.copies)
				for _, r := range topic.readers {
					place = min(place, r.place(th))
				}
			}
			want = append(want, &apipb.LiteTopic{
				Name: name, Group: g.name, Owner: g.owner(name), Subscribers: uint64(len(g.subscribers(name))),
				Backlog: uint64(len(th.copies) - place), FirstOffset: uint64(th.first()), NextOffset: uint64(len(th.copies)),
			})
		}
	}
	for request := (&apipb.LiteTopicsRequest{Topic: topic.name, Limit: 3}); ; {
		list, err := s.Query().LiteTopics(request, func(string) bool { return true })
		s.must(err)
		if got, request.Page = append(got, list.LiteTopics...), list.NextPage; list.NextPage == "" {
			break
		}
	}
	s.same("the lite topics of "+topic.name, got, want)
}
