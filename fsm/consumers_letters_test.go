package fsm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// The steps that make dead letters and take them.

func (s *consumers) deadLetters() {
	command, err := s.Plan().DueDeadLetters(s.now)
	if s.must(err); command != nil {
		// They come in a map's order, which a seed could not repeat.
		slices.SortFunc(command.Sources, func(a, b *statepb.DeadLetter_Source) int {
			return cmp.Or(cmp.Compare(a.GroupId, b.GroupId), cmp.Compare(a.TopicId, b.TopicId))
		})
		s.propose(&statepb.Command{Kind: &statepb.Command_DeadLetter{DeadLetter: command}})
	}
	for _, source := range command.GetSources() {
		r := s.world.existing(s.state.Catalog.TopicsByID[source.TopicId].Name, s.state.Catalog.GroupsByID[source.GroupId].Name)
		for _, t := range s.world.runOut(r, true) {
			if s.world.settleUnanswered(r, t); r.onLastAttempt(t) {
				s.world.bury(r, t, s.world.failureOf(t)...)
				s.count("dead-lettered", true)
			}
		}
	}
	for _, topic := range s.world.topicModels {
		for _, r := range topic.readers {
			s.same("last attempts that ran out and were left", len(s.world.runOut(r, true)), 0)
		}
	}
}

func (s *consumers) reject() {
	if len(s.receipts) == 0 {
		return
	}
	chosen := pick(s, s.receipts...)
	s.propose(&statepb.Command{Kind: &statepb.Command_Reject{Reject: chosen.claim}})
	s.count("reject ignored", !s.current(chosen))
	if s.current(chosen) {
		s.count("rejected in mid-run", chosen.deliveryState().ahead() != nil && len(chosen.deliveryState().rest()) > 0)
		s.world.returnRest(chosen.reader, chosen.deliveryState())
		s.world.bury(chosen.reader, chosen.deliveryState(), s.world.event(rejected, chosen.deliveryState(), s.world.clock))
		s.count("rejected", true)
	}
}

func (s *consumers) skip() {
	pair := pick(s, pick(s, pairs...), pick(s, pairs...), [2]string{deadLetterTopic, "medic"})
	r := s.world.existing(pair[0], pair[1])
	if r == nil || len(r.deliveries) == 0 {
		return
	}
	t := pick(s, latest(r.deliveries, 10)...)
	_, err := s.attempt(&statepb.Command{Kind: &statepb.Command_Skip{Skip: &apipb.SkipRequest{
		Topic: pair[0], Group: pair[1], TopicOffset: uint64(t.offset), MessageId: t.Id,
	}}})
	read := !t.gone && r.mayHave(t) && (!r.lite() || t.liteTopicModel != nil)
	s.same(fmt.Sprint("skipping ", t.Id, " gave ", err), err == nil, read && (t.phase != ended || t.ending == isDead))
	if s.count("skip refused", err != nil); err == nil && t.phase != ended {
		failure, ends := s.world.failureOf(t), t
		if failure != nil || t.phase != out || t.attempt == 0 {
			ends = nil
		}
		s.world.bury(r, t, append(failure, s.world.event(wasSkipped, ends, s.world.clock))...)
		s.count("skipped", true)
	}
}

func (s *consumers) takeLetters() {
	g := s.world.groups[pick(s, "medic", "plain", pick(s, teamNames...), pick(s, teamNames...))]
	letters := s.world.topicModels[limits.DeadLetterPrefix+g.name]
	if letters == nil || len(letters.copies) == 0 {
		return
	}
	page, err := s.Query().DeadLetters(&apipb.DeadLettersRequest{Group: g.name})
	s.must(err)
	command := &statepb.TakeDeadLetters{GroupId: page.GroupID, TopicId: page.TopicID, Redrive: s.intN(4) > 0}
	for range 1 + s.intN(3) {
		command.Offsets = append(command.Offsets, uint64(pick(s, latest(letters.copies, 8)...).offset))
	}
	result := s.propose(&statepb.Command{Kind: &statepb.Command_TakeDeadLetters{TakeDeadLetters: command}})
	var want []*statepb.Letter
	for _, offset := range command.Offsets {
		letter, event := letters.copies[offset], "purged"
		if s.count("taken twice", letter.gone); letter.gone {
			continue
		} else if command.Redrive {
			event = s.world.redrive(g, letter)
		} else {
			s.world.endLetter(g, letter, purged)
			letter.removal = &removal{s.world.stamp, s.world.clock}
		}
		stranded := strings.HasPrefix(event, "stranded")
		if want = append(want, &statepb.Letter{Offset: offset, MessageId: letter.Id, Stranded: stranded}); !stranded {
			s.world.remove(letter)
		}
		s.count(event, true)
	}
	s.same("the dead letters taken from "+g.name, result.Letters, want)
}
