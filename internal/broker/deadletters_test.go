package broker_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	letterCount = 350
	// shortPage is the first page that the pacer allows.
	shortPage = 100
)

type takeCall func(*leader.Leader, context.Context, *apipb.DeadLetterSelection) (*apipb.DeadLetterOutcome, error)

// withDeadLetters returns a cluster whose group g has failed every message of topic t, and the queue's ids.
func withDeadLetters(t *testing.T, nodes int) (_ *nodetest.Cluster, ids []string) {
	c := nodetest.Start(t, nodes)
	n := c.Leader()
	n.CreateGroup("g", &apipb.GroupConfig{MaxAttempts: new(uint32(1))})
	n.Send("t", nodetest.Messages("m", letterCount)...)
	n.Take("t", "g", letterCount, lease)
	c.Advance(2 * lease)
	c.Eventually(func() error {
		if ids = nodetest.Bodies(n.DeadLetters("g")); len(ids) < letterCount {
			return fmt.Errorf("there are %d dead letters", len(ids))
		}
		return nil
	})
	return c, ids
}

// hookedShard calls beforeTake between a page's selection and its proposal.
type hookedShard struct {
	leader.Shard
	beforeTake func()
}

func (s *hookedShard) Propose(ctx context.Context, command *statepb.Command) (*statepb.Result, error) {
	if hook := s.beforeTake; hook != nil && command.GetTakeDeadLetters() != nil {
		s.beforeTake = nil
		hook()
	}
	return s.Shard.Propose(ctx, command)
}

// newTerm returns a Leader that the test calls with request ids of its own. A busy one has just served a send.
func newTerm(t *testing.T, c *nodetest.Cluster, busy bool, beforeTake func()) *leader.Leader {
	n := c.Leader()
	n.Group("g") // This waits until the node has applied the earlier terms.
	l := leader.New(t.Context(), leader.Config{
		Shard: &hookedShard{n.Running.Cluster().Shard, beforeTake}, Memory: memory.New(memory.Config{}), Logger: hclog.NewNullLogger(),
	})
	if busy {
		must(l.Send(c.Context(), &apipb.SendRequest{Topic: "other", Messages: nodetest.Messages("m", 1)}))(t)
	}
	return l
}

// sweepFrom asks for the first page under a request id, and then for the others.
func sweepFrom(t *testing.T, c *nodetest.Cluster, l *leader.Leader, take takeCall, id leader.RequestID) (taken, stranded []string) {
	for request := (&apipb.DeadLetterSelection{Group: "g"}); ; id = leader.NewRequestID() {
		outcome := must(take(l, leader.WithRequestID(c.Context(), id), request))(t)
		taken, stranded = append(taken, outcome.Taken...), append(stranded, outcome.Stranded...)
		if request.Page = outcome.NextPage; request.Page == "" {
			return taken, stranded
		}
	}
}

func expectIDs(t *testing.T, what string, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s are not the %d expected, but these %d: %v", what, len(want), len(got), got)
	}
}

func TestTheRetryOfAShortenedPageTakesEachLetterOnce(t *testing.T) {
	redrive, purge := (*leader.Leader).RedriveDeadLetters, (*leader.Leader).PurgeDeadLetters
	for name, test := range map[string]struct {
		take takeCall
		// A busy leader shortens its page. newLeader is elected between the tries.
		firstBusy, newLeader, newBusy bool
		// Stranded letters stay in the queue, so the retry selects them again.
		strand   bool
		redriven uint64
	}{
		"a lost answer":               {take: redrive, firstBusy: true, redriven: letterCount},
		"a lost answer to a purge":    {take: purge, firstBusy: true},
		"an idle new leader":          {take: redrive, firstBusy: true, newLeader: true, redriven: letterCount},
		"a busy new leader":           {take: redrive, firstBusy: true, newLeader: true, newBusy: true, redriven: letterCount},
		"stranded, and a long retry":  {take: redrive, firstBusy: true, newLeader: true, strand: true},
		"stranded, and a short retry": {take: redrive, newLeader: true, newBusy: true, strand: true},
	} {
		t.Run(name, func(t *testing.T) {
			nodes, firstPage := 1, letterCount
			if test.newLeader {
				nodes = 3
			}
			if test.firstBusy {
				firstPage = shortPage
			}
			c, wantTaken := withDeadLetters(t, nodes)
			var wantStranded []string
			if test.strand {
				must(c.Leader().Admin().DeleteTopic(c.Context(), &apipb.Name{Name: "t"}))(t)
				wantTaken, wantStranded = nil, wantTaken
			}
			l, id := newTerm(t, c, test.firstBusy, nil), leader.NewRequestID()
			lost := must(test.take(l, leader.WithRequestID(c.Context(), id), &apipb.DeadLetterSelection{Group: "g"}))(t)
			expectEqual(t, "the first page", len(lost.Taken)+len(lost.Stranded), firstPage)
			if test.newLeader {
				c.Elect(c.Follower())
				l = newTerm(t, c, test.newBusy, nil)
			}

			taken, stranded := sweepFrom(t, c, l, test.take, id)
			expectIDs(t, "the taken letters", taken, wantTaken)
			expectIDs(t, "the stranded letters", stranded, wantStranded)
			expectIDs(t, "the letters in the queue", nodetest.Bodies(c.Leader().DeadLetters("g")), wantStranded)
			if !test.strand {
				expectEqual(t, "the count of redriven copies", c.Leader().Topic("t").NextOffset-letterCount, test.redriven)
			}
		})
	}
}

func TestTheRetryOfAPageThatAnotherCallEmptiedSkipsNothing(t *testing.T) {
	c, ids := withDeadLetters(t, 1)
	n, id := c.Leader(), leader.NewRequestID()
	l := newTerm(t, c, true, func() {
		must(n.Admin().PurgeDeadLetters(c.Context(), &apipb.DeadLetterSelection{Group: "g", Limit: shortPage}))(t)
	})
	lost := must(l.RedriveDeadLetters(leader.WithRequestID(c.Context(), id), &apipb.DeadLetterSelection{Group: "g"}))(t)
	expectEqual(t, "the first page", len(lost.Taken), 0)

	taken, _ := sweepFrom(t, c, l, (*leader.Leader).RedriveDeadLetters, id)
	expectIDs(t, "the taken letters", taken, ids[shortPage:])
	expectEqual(t, "the count of redriven copies", n.Topic("t").NextOffset-letterCount, letterCount-shortPage)
}

func TestTheRetryOfAFirstPageLeavesTheLettersThatFailedAgainSince(t *testing.T) {
	c, ids := withDeadLetters(t, 1)
	n, id, l := c.Leader(), leader.NewRequestID(), newTerm(t, c, true, nil)
	must(l.RedriveDeadLetters(leader.WithRequestID(c.Context(), id), &apipb.DeadLetterSelection{Group: "g"}))(t)
	for _, failed := range n.Take("t", "g", shortPage, lease) {
		must(n.Admin().DeadLetter(c.Context(), &apipb.DeadLetterRequest{Topic: "t", Group: "g", Handle: failed.Handle}))(t)
	}

	taken, _ := sweepFrom(t, c, l, (*leader.Leader).RedriveDeadLetters, id)
	expectIDs(t, "the taken letters", taken, ids)
	expectIDs(t, "the letters in the queue", nodetest.Bodies(n.DeadLetters("g")), ids[:shortPage])
}
