package fsm

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// The steps of the consumers' simulation that take, change and end leases.

var filters = map[string]*statepb.Filter{"red": {TagHashes: []uint64{filter.Hash("red")}}, "large": {Sql: "NOT (size < 5)"}}

// filterOf changes a group's filters every hour or two, so that some are forgotten.
func (s *consumers) filterOf(group string) string {
	return pick(s, [][]string{{"all", "all", "all", "red", "large"}, {"red", "large"}, {"red"}, {"all"}}[(s.world.clock/(3*hour/2)+int64(len(group)))%4]...)
}

func (s *consumers) receive() { s.receiveFrom(pick(s, pairs...), pick(s, 1, 1, 2, 3, 8)) }

func (s *consumers) receiveFrom(pair [2]string, count int) {
	a := pollModel{
		topic: pair[0], group: pair[1], client: pick(s, clientNames...), count: count,
		invisible: pick[int64](s, 100, 500, 3000), push: s.intN(3) == 0, filterName: s.filterOf(pair[1]), runLength: pick(s, 0, 1, 2, 3, 8, 8),
	}
	lease := &statepb.Lease{Topic: a.topic, Group: a.group, Holder: a.client, MaxMessages: uint32(a.count), InvisibleMs: a.invisible, Push: a.push, Filter: filters[a.filterName]}
	lease.RunLength = uint32(a.runLength)
	poll := &pastPoll{pollModel: a, command: &statepb.Command{Kind: &statepb.Command_Lease{Lease: lease}}}
	s.polls = latest(append(s.polls, poll), 8)
	s.lease(poll)
}

func (s *consumers) lease(poll *pastPoll) {
	result, lease := s.propose(poll.command), poll.command.GetLease()
	r := s.world.reader(poll.pollModel.topic, poll.pollModel.group)
	s.count("filter forgotten", s.world.remember(r, poll.pollModel.filterName))
	given, crowded := s.world.poll(poll.pollModel)
	s.count("crowded", crowded)
	s.count("left for another filter", slices.ContainsFunc(r.deliveries, func(t *deliveryState) bool { return t.leftFor != nil }))
	var got, want []string
	for _, at := range result.Leased {
		got = append(got, fmt.Sprint(s.idAt(result.TopicId, at), "@", at.Offset, "#", at.Attempt))
	}
	for _, t := range given {
		want = append(want, fmt.Sprint(t.Id, "@", t.offset, "#", t.attempt))
	}
	s.same(fmt.Sprint("the poll ", lease), got, want)
	s.same("the poll is crowded", result.Crowded, crowded && len(given) == 0)
	poll.receipts, poll.clock = nil, s.world.clock
	for i, t := range given {
		t.receipt = &receipt{claim: claimOf(result, result.Leased[i]), reader: r, offset: t.offset}
		poll.receipts = append(poll.receipts, t.receipt)
		s.count("redelivered", t.attempt > 1)
		s.count("run in a message group", t.ahead() != nil && !r.lite())
		s.count("run in a lite topic", t.ahead() != nil && r.lite())
		s.count("run behind a retry", t.attempt > 1 && len(t.rest()) > 0)
		s.count("overtaken", i > 0 && t.GetPriority() < given[i-1].GetPriority() && t.offset < given[i-1].offset)
	}
	s.receipts = latest(append(s.receipts, poll.receipts...), 16)
	s.count("tag filter", len(given) > 0 && len(lease.Filter.GetTagHashes()) > 0)
	s.count("SQL filter", len(given) > 0 && lease.Filter.GetSql() != "")
	s.count("several heads", len(given) > 1 && r.lite())
	// Else the leader would propose this poll again and again.
	if len(given) == 0 && !crowded && s.intN(2) == 0 {
		peek, err := s.Plan().Peek(poll.command, s.now)
		s.must(err)
		s.same("what is ready and needed after an empty poll", []any{peek.Ready, peek.Needed}, []any{0, false})
	}
}

func (s *consumers) exists(r *reader) bool {
	return s.world.existing(r.topicModel.name, r.groupModel.name) == r
}

// current reports whether nothing has become of a delivery's message since.
func (s *consumers) current(t *receipt) bool {
	return s.exists(t.reader) && t.deliveryState().phase == out && t.deliveryState().receipt == t
}

func (s *consumers) repeatPoll() {
	s.propose(barrier())
	// The idempotency cache keeps a poll for two minutes, though its leases may have been renewed.
	s.polls = slices.DeleteFunc(s.polls, func(poll *pastPoll) bool { return s.world.clock-poll.clock > 120_000 })
	if len(s.polls) == 0 {
		return
	}
	poll := pick(s, s.polls...)
	var got, want []uint64
	broken := make(map[string]bool)
	for _, t := range poll.receipts {
		switch d := t.deliveryState(); {
		case broken[d.order()]:
		case s.current(t) && d.until > s.world.clock && !d.givenBack():
			want = append(want, t.claim.Token)
		case d.order() != "" && d.phase != ended && s.world.level3 && poll.pollModel.runLength > 1:
			broken[d.order()] = true
		}
	}
	peek, err := s.Plan().Peek(poll.command, s.now)
	s.must(err)
	// A poll may also be needed for its filter's sake.
	if s.same("the prospect of a repeat", peek.Needed, len(want) > 0 || s.world.level3 && peek.Needed); len(want) == 0 {
		s.count("repeat outlived its leases", len(poll.receipts) > 0)
		s.lease(poll)
		return
	}
	for _, at := range s.propose(poll.command).Leased {
		got = append(got, at.Token)
	}
	s.same("the tokens of a repeated poll", got, want)
	s.count("poll repeated", true)
}

func (s *consumers) someTickets(most int) (receipts []*receipt, claims []*statepb.Claim) {
	for range min(len(s.receipts), 1+s.intN(most)) {
		t := pick(s, s.receipts...)
		receipts, claims = append(receipts, t), append(claims, t.claim)
	}
	return receipts, claims
}

func (s *consumers) ack() {
	receipts, claims := s.someTickets(5)
	for i, verdict := range s.propose(&statepb.Command{Kind: &statepb.Command_Ack{Ack: &statepb.Ack{Claims: claims}}}).Acks {
		r, t, err := receipts[i].reader, receipts[i].deliveryState(), fault.Decode(verdict)
		if s.current(receipts[i]) {
			s.count("acked out of order", t.ahead() != nil)
			s.world.end(r, t, isAcked)
		}
		if again := s.world.existing(r.topicModel.name, r.groupModel.name); again != nil && again.topicModel == r.topicModel && again.groupModel == r.groupModel {
			r, t = again, again.deliveries[t.offset] // It may have forgotten the topic, and come back.
		}
		// Once a group has been moved, an old handle for what it has left behind may get either answer.
		if moved := t.ending == isSkipped || t.receipt == nil && t.ending != isDead; s.exists(r) && t.phase == ended && moved {
			continue
		}
		s.same(fmt.Sprint("the ack of ", t.Id, " gave ", err), err == nil, s.exists(r) && t.phase == ended && t.ending == isAcked)
		s.count("acked", err == nil)
		s.count("ack refused", err != nil)
	}
}

func (s *consumers) change() {
	if len(s.receipts) == 0 {
		return
	}
	chosen := pick(s, s.receipts...)
	change := &statepb.ChangeInvisible{Claim: chosen.claim, InvisibleMs: pick[int64](s, 0, 300, 4000), Suspend: s.intN(3) == 0}
	_, err := s.attempt(&statepb.Command{Kind: &statepb.Command_ChangeInvisible{ChangeInvisible: change}})
	if s.same(fmt.Sprint("the change gave ", err), err == nil, s.current(chosen)); err != nil {
		return
	}
	t := chosen.deliveryState()
	if t.push || change.Suspend {
		s.count("failed in mid-run", t.ahead() != nil && len(t.rest()) > 0)
		s.world.returnRest(chosen.reader, t)
	}
	switch t.failure = nil; {
	case change.Suspend:
		t.failure = s.world.event(wasSuspended, t, s.world.clock)
	case t.push:
		t.failure = s.world.event(nacked, t, s.world.clock)
	case change.InvisibleMs == 0 || s.world.clock+change.InvisibleMs < t.until:
		t.failure = s.world.event(released, t, s.world.clock)
	}
	s.count("run extended", len(t.rest()) > 0)
	t.cutShort = !t.push && (t.ahead() != nil || len(t.rest()) > 0) && s.world.clock+change.InvisibleMs < t.until
	if t.held, t.suspended, t.until, t.leftFor = false, change.Suspend, s.world.clock, nil; !change.Suspend {
		t.strikes = 0
	}
	switch {
	case change.Suspend || !t.push:
		t.until += change.InvisibleMs
		s.count("suspended", change.Suspend)
		s.count("changed", !change.Suspend)
	case !chosen.reader.onLastAttempt(t):
		t.until += backoff[min(int(t.attempt), len(backoff))-1]
		s.count("nacked", true)
	}
}

func (s *consumers) renew() {
	receipts, claims := s.someTickets(8)
	due, err := s.Plan().DueRenewal(slices.Clone(claims))
	s.must(err)
	s.propose(&statepb.Command{Kind: &statepb.Command_Renew{Renew: &statepb.Renew{Claims: claims}}})
	renewed := false
	for _, chosen := range receipts {
		if t := chosen.deliveryState(); s.current(chosen) && t.held && !t.renewed {
			t.renewed, t.until, renewed = true, s.world.clock+3*hour, true
			if s.world.level3 {
				t.until = t.granted + 3*hour
			}
		}
	}
	s.same("a renewal is due", due != nil, renewed)
	s.count("renewed", renewed)
}

func (s *consumers) groupID(name string) uint64 {
	group, _ := s.state.Catalog.Groups.Get(name)
	return group.Id
}

func (s *consumers) leave() {
	g, client, farewell := s.world.groups[pick(s, teamNames...)], pick(s, clientNames...), s.intN(3) == 0
	if receipts, _ := s.someTickets(1); len(receipts) > 0 && s.current(receipts[0]) {
		g, client = receipts[0].reader.groupModel, receipts[0].deliveryState().holder
	}
	due, err := s.Plan().DueLeave(func(group, id string) bool { return group == g.name && id == client })
	s.must(err)
	goodbye, err := s.Plan().Unregister(g.name, client, false)
	s.must(err)
	result := s.propose(&statepb.Command{Kind: &statepb.Command_Leave{Leave: &statepb.Leave{
		Farewell: farewell, Consumers: []*statepb.Leave_Consumer{{GroupId: s.groupID(g.name), ClientId: client}},
	}}})
	var held []*deliveryState
	readerOf, returned := make(map[*deliveryState]*reader), 0
	for _, r := range s.readersOf(g) {
		for _, t := range r.deliveries {
			readerOf[t] = r
		}
		held = append(held, slices.DeleteFunc(slices.Clone(r.deliveries), func(t *deliveryState) bool { return t.phase != out || !t.held || t.holder != client })...)
	}
	leases := len(held)
	for _, t := range held {
		if t.phase != out { // It followed another.
			s.count("run released", true)
			continue
		}
		for _, follower := range t.rest() {
			if !follower.held {
				returned++
			}
		}
		s.world.returnRest(readerOf[t], t)
		blamed := leases == 1 && (!farewell || t.strikes >= 2)
		s.world.abandon(t, blamed)
		s.count("released blamed", s.world.level3 && blamed)
		s.count("released unblamed", s.world.level3 && !blamed)
	}
	known := len(g.member(client).holds)+len(g.member(client).tombstones) > 0
	s.same("released, due to leave, and due a farewell", []any{result.Count, due != nil, goodbye != nil}, []any{leases + returned, leases > 0, leases > 0 || known})
	if farewell {
		delete(g.members, client)
	}
	s.count("released", leases > 0)
	s.count("farewell", farewell && known)
}
