package fsm

import (
	"slices"

	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// The steps that play the leader's waiting polls, to find a lost wake-up.

// waitingPoll is a poll that Peek has sent to sleep, until a time on the lease
// clock or a change.
type waitingPoll struct {
	topic, group, client, filterName string
	where                            Change
	until                            int64
}

// listen starts afresh, as a leader does.
func (s *consumers) listen() {
	s.waitingPolls, s.changes = nil, nil
	s.follower.Watch(func([]Change) {})
	s.Watch(func(changes []Change) { s.changes = append(s.changes, changes...) })
}

// reaches is the broker's rule for which waiting polls a change wakes.
func reaches(change, where Change) bool {
	switch {
	case change.Client != "":
		return change == where
	case change.Topic == 0:
		return true
	}
	return where.Client == "" && change.Topic == where.Topic && (change.Group == 0 || change.Group == where.Group)
}

// settle sometimes drains a group and has every poll wait, so that a rare command
// has one to wake.
func (s *consumers) settle() {
	if s.intN(2) == 0 {
		return
	}
	s.receiveFrom(pick(s, pick(s, pairs...), [2]string{deadLetterTopic, "medic"}), 100)
	s.checkSleepers()
	for _, pair := range pairs {
		s.peek(pair, pick(s, clientNames...), s.now)
	}
}

func (s *consumers) peek(pair [2]string, client string, now int64) {
	filterName := s.filterOf(pair[1])
	peek, err := s.Plan().Peek(&statepb.Command{Kind: &statepb.Command_Lease{Lease: &statepb.Lease{
		Topic: pair[0], Group: pair[1], Holder: client, Filter: filters[filterName],
	}}}, now)
	s.must(err)
	r := s.world.existing(pair[0], pair[1])
	if s.same("the poll has a place to wait", peek.Where != Change{}, r != nil); r == nil || peek.Ready > 0 || peek.Needed {
		return
	}
	clock, asleep := s.world.clock+max(0, now-s.world.stamp), waitingPoll{pair[0], pair[1], client, filterName, peek.Where, never}
	if peek.WaitMillis > 0 {
		asleep.until = clock + peek.WaitMillis
	}
	if next := r.nextDelivery(client, filterName); next <= clock || next < asleep.until {
		s.t.Fatalf("at index %d, %v for %s has the prospect %+v, and gets a message in %d ms", s.Applied(), pair, client, peek, next-clock)
	}
	s.waitingPolls = append(s.waitingPolls, asleep)
}

func (s *consumers) checkSleepers() {
	s.waitingPolls = slices.DeleteFunc(s.waitingPolls, func(asleep waitingPoll) bool {
		woken := slices.ContainsFunc(s.changes, func(change Change) bool { return reaches(change, asleep.where) })
		r := s.world.existing(asleep.topic, asleep.group)
		needed := r == nil || r.nextDelivery(asleep.client, asleep.filterName) < asleep.until
		if needed && !woken {
			s.t.Fatalf("at index %d, %+v sleeps past a message; the changes were %v", s.Applied(), asleep, s.changes)
		}
		s.count("woken", needed && asleep.where.Client == "")
		s.count("woken in a lite group", needed && asleep.where.Client != "")
		s.count("slept through a change", !woken && len(s.changes) > 0)
		s.count("slept until a lease ran out", !woken && asleep.until <= s.world.clock)
		return woken || asleep.until <= s.world.clock
	})
	s.changes = nil
}
