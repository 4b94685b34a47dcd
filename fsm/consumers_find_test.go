package fsm

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// The steps that compare what queries say with the model.

func (s *consumers) lookUp() {
	if len(s.world.log) > 0 {
		s.propose(barrier())
		s.compareFound(&apipb.FindRequest{MessageId: pick(s, latest(s.world.log, 40)...).Id})
	}
}

func (s *consumers) compareFound(request *apipb.FindRequest) {
	// The copies of a message come together, where the oldest is. No id is used twice.
	var want []*messageCopy
	oldest, numbers := map[string]int{}, map[string]uint32{}
	for i, p := range slices.Backward(s.world.log) {
		orphan := p.only != nil && s.world.groups[p.only.name] != p.only
		inTopic := p.topicModel.name == request.Topic || p.origin != nil && p.origin.topicModel.name == request.Topic
		if (s.stored(p) || s.world.remembered(p)) && !orphan && (p.Id == request.MessageId || inTopic) {
			want, oldest[p.Id] = append(want, p), i
		}
	}
	slices.SortStableFunc(want, func(a, b *messageCopy) int { return oldest[b.Id] - oldest[a.Id] })
	if request.Limit = uint32(s.Applied() % 20); s.Applied()%3 == 0 {
		s.indexAll()
	}
	var got []query.Hit
	for {
		page, next, err := s.find(request)
		s.must(err)
		clear(numbers)
		for _, hit := range page {
			id := hit.Delivery.Message.Id
			numbers[id] = cmp.Or(numbers[id], uint32(len(numbers)+1))
			s.same("the number of "+id, hit.Message, numbers[id])
		}
		if got, request.Page = append(got, page...), next; next == "" {
			break
		}
	}
	s.same(fmt.Sprint("how many match ", request), len(got), len(want))
	for i, p := range want {
		found, only := got[i], ""
		if s.compareStory(p, found.Found); p.gone {
			continue
		}
		if p.only != nil {
			only = p.only.name
		}
		s.same("the message found",
			[]any{found.Delivery.Message.Id, found.Delivery.Topic, found.GetTopicOffset(), found.RedrivenTo, found.State == apipb.MessageState_MESSAGE_STATE_HALF},
			[]any{p.Id, p.topicModel.name, p.offset, only, p.half})
		s.count("found a half message", p.half)
		s.compareFates(p, found.Fates)
	}
}

// compareStory checks what is said of a removal, and a dead letter's history.
func (s *consumers) compareStory(p *messageCopy, found *apipb.Found) {
	want, past := []any{p.Id, apipb.Removal_REMOVAL_UNSPECIFIED, 0}, p.past
	if p.gone && p.half {
		want = []any{p.Id, apipb.Removal_REMOVAL_ROLLED_BACK, p.removal.stamp}
	} else if p.gone {
		want, past = []any{p.Id, apipb.Removal_REMOVAL_PURGED, p.removal.stamp}, append(slices.Clone(past), &apipb.Event{Kind: purged, AtMs: p.removal.stamp})
	}
	s.same("the removal", []any{found.Delivery.Message.Id, found.Removal, found.RemovedMs}, want)
	s.count(found.Removal.String(), true)
	if p.origin != nil && p.only == nil {
		s.same("the history in the dead letter of "+p.Id, found.OriginFate.History, shortened(past))
	}
}

func (s *consumers) compareFates(p *messageCopy, got []*apipb.Fate) {
	var readers []*reader
	for _, name := range teamNames {
		if r := s.world.existing(p.topicModel.name, name); r != nil && !p.half && r.mayHave(r.deliveries[p.offset]) {
			readers = append(readers, r)
		}
	}
	s.same("how many groups read "+p.Id, len(got), len(readers))
	for i, r := range readers {
		want := s.world.status(r, r.deliveries[p.offset])
		if blurred := []apipb.GroupState{isAcked, isFiltered}; r.wasLite && slices.Contains(blurred, want.State) && slices.Contains(blurred, got[i].State) {
			continue
		}
		if !proto.Equal(got[i], want) {
			s.t.Fatalf("at index %d, %s at offset %d of %s is {%v}, want {%v}", s.Applied(), p.Id, p.offset, p.topicModel.name, got[i], want)
		}
		s.count(want.State.String(), true)
		for _, event := range want.History.GetEvents() {
			s.count(event.Kind.String(), true)
		}
	}
}

func (s *consumers) compare() {
	s.propose(barrier())
	for name, topic := range s.world.topicModels {
		s.compareFound(&apipb.FindRequest{Topic: name, Key: commonKey})
		s.compareLite(topic)
	}
	s.compareTransactions()
	for _, name := range teamNames {
		var backlog, inFlight int
		var waiting, wantWaiting []string
		for _, r := range s.readersOf(s.world.groups[name]) {
			for filterName := range r.absent {
				left := slices.DeleteFunc(slices.Clone(r.deliveries), func(t *deliveryState) bool { return !t.leftFor[filterName] })
				wantWaiting = append(wantWaiting, fmt.Sprint(r.topicModel.name, filters[filterName].GetSql(), filterName == "red", len(left)))
			}
			for _, t := range r.deliveries {
				if t.phase != ended {
					backlog++
				}
				if t.phase == out && t.until > s.world.clock {
					inFlight++
				}
			}
		}
		group, err := s.Query().Group(name, s.now)
		s.must(err)
		s.same("the backlog and leases of "+name, []uint64{group.Backlog, group.InFlight}, []int{backlog, inFlight})
		for _, progress := range group.Topics {
			for _, use := range progress.Filters {
				waiting = append(waiting, fmt.Sprint(progress.Topic, use.Sql, use.Tags != "", use.Waiting))
			}
		}
		s.same("what waits for the filters of "+name, slices.Sorted(slices.Values(waiting)), slices.Sorted(slices.Values(wantWaiting)))
	}
	if s.intN(3) == 0 {
		s.agreesWith(s.follower)
	}
}
