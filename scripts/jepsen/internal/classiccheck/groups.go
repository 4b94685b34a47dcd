package classiccheck

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// Lower bounds on how long a pull's leases last, and on that once their group has lost all its members.
const (
	pullLease     = 30 * time.Second
	desertedLease = 2 * time.Second
)

// handled returns the successful handling that ended first, or nil.
func (p *progress) handled() *history.Op {
	if handles := filter(p.handles, succeeded); len(handles) > 0 {
		return slices.MinFunc(handles, func(a, b *history.Op) int { return a.Completed.Compare(b.Completed) })
	}
	return nil
}

// deadIn counts a message's dead letters in a group. They do not say which copy each was.
func (m *message) deadIn(group Group) int { return len(m.deadLetters[call.DeadLetters(group.Name)]) }

// unfinished finds copies that a group neither handled successfully nor dead-lettered.
func unfinished(x *index, report checker.Report) {
	for _, group := range x.Groups {
		for _, m := range x.messages {
			left := slices.DeleteFunc(slices.Clone(m.copies), func(s *stored) bool {
				return s.topic != group.Topic || s.in(group.Name).handled() != nil
			})
			if len(left) <= m.deadIn(group) {
				continue
			}
			s, evidence := left[0], left[0].first
			deliveries := s.in(group.Name).deliveries
			if len(deliveries) > 0 {
				evidence = deliveries[len(deliveries)-1]
			}
			report(fmt.Sprintf("%s was neither handled nor dead-lettered; group %s got it %d times", s, group.Name, len(deliveries)), evidence)
		}
	}
}

// deadUnfailed finds a dead letter that no consumer sent back. Only a gRPC consumer's lease can spend an attempt
// by lapsing.
func deadUnfailed(x *index, report checker.Report) {
	for _, group := range x.Groups {
		for _, m := range x.messages {
			failed := slices.DeleteFunc(slices.Clone(m.copies), func(s *stored) bool { return find(s.in(group.Name).sendBacks, possible) == nil })
			if group.Mixed || m.deadIn(group) <= len(failed) {
				continue
			}
			for _, op := range m.deadLetters[call.DeadLetters(group.Name)] {
				report(fmt.Sprintf("group %s dead-lettered message %s %d times, and sent back %d of its copies", group.Name, m.id, m.deadIn(group), len(failed)), op)
				break
			}
		}
	}
}

// ackedReturned finds a delivery after an acknowledged commit or ack of the same copy.
func ackedReturned(x *index, report checker.Report) {
	commits := x.acknowledgedCommits()
	for _, group := range x.Groups {
		for _, s := range x.copies {
			p := s.in(group.Name)
			for _, f := range x.finishes(s, p, commits) {
				if again := find(p.deliveries, func(op *history.Op) bool {
					return op.Invoked.After(f.by.Completed) && !p.sentBackBetween(f.by, op)
				}); again != nil {
					report(fmt.Sprintf("group %s finished %s, and got it again", group.Name, s), f.pull, f.by, again)
					break
				}
			}
		}
	}
}

// sentBackBetween reports whether a send-back may have taken effect between two calls. It revives a
// finished message, since its sender may be an earlier owner of the queue.
func (p *progress) sentBackBetween(first, second *history.Op) bool {
	return slices.ContainsFunc(p.sendBacks, func(back *history.Op) bool {
		return back.Invoked.Before(second.Completed) && (back.Outcome == history.Unknown || succeeded(back) && back.Completed.After(first.Invoked))
	})
}

// acknowledgedCommits is by assignment.
func (x *index) acknowledgedCommits() map[int64][]*history.Op {
	commits := map[int64][]*history.Op{}
	for _, op := range x.ops {
		if commit, is := op.Request.(call.Commit); is && succeeded(op) {
			commits[commit.Assignment] = append(commits[commit.Assignment], op)
		}
	}
	return commits
}

// finish is a call that definitely finished a copy, and for a commit the pull that had delivered it.
type finish struct{ pull, by *history.Op }

func (x *index) finishes(s *stored, p *progress, commits map[int64][]*history.Op) (finishes []finish) {
	for _, ack := range p.acks {
		finishes = append(finishes, finish{by: ack})
	}
	for _, op := range p.deliveries {
		pull, classic := op.Request.(call.Pull)
		// A send-back takes the lease from the queue, and a commit then leaves the message for its retry.
		if !classic || find(p.sendBacks, func(back *history.Op) bool {
			return back.Outcome == history.Unknown || succeeded(back) && back.Completed.After(op.Invoked)
		}) != nil {
			continue
		}
		messages := replyOf[call.Pulled](op).Messages
		offset := messages[slices.IndexFunc(messages, func(m call.Placed) bool { return m.TopicOffset == s.offset && m.ID == s.id })].QueueOffset
		commit := find(commits[pull.Assignment], func(commit *history.Op) bool {
			return commit.Invoked.After(op.Completed) && commit.Request.(call.Commit).Offset > offset
		})
		if commit != nil && !x.mayHaveLapsed(op, commit) {
			finishes = append(finishes, finish{op, commit})
		}
	}
	return finishes
}

// mayHaveLapsed reports whether a pull's leases can have ended before a commit, which then finds nothing to ack.
func (x *index) mayHaveLapsed(pull, commit *history.Op) bool {
	held := commit.Completed.Sub(pull.Invoked)
	// A consumer that has lost its connections may have been dropped from its group.
	disconnected := func(op *history.Op) bool { return op.Client == pull.Client && op.Error != "" }
	return held >= pullLease || x.recoveredBetween(pull, commit) || held >= desertedLease && find(x.between(pull, commit), disconnected) != nil
}

// between returns the calls from one to just before another.
func (x *index) between(first, last *history.Op) []*history.Op {
	position := func(op *history.Op) int {
		at, _ := slices.BinarySearchFunc(x.ops, op.ID, func(other *history.Op, id int) int { return other.ID - id })
		return at
	}
	return x.ops[position(first):position(last)]
}

func (x *index) recoveredBetween(first, second *history.Op) bool {
	return slices.ContainsFunc(x.Recoveries, func(span history.Span) bool {
		return first.Invoked.Before(span.To) && second.Completed.After(span.From)
	})
}

// orderedSequences returns what an orderly group must handle in order: each queue, but for gRPC consumers each
// message group. A classic sender's message group is its queue.
func (x *index) orderedSequences(group Group) [][]*stored {
	switch {
	case !group.Orderly:
		return nil
	case group.Mixed:
		return x.sequences(group.Topic, func(s *stored) string { return cmp.Or(s.sent.Group, byQueue(s)) })
	}
	return x.sequences(group.Topic, byQueue)
}

// deliveryOrder finds a copy that an application began before it was done with an earlier one. Going back is
// legal, since a new owner repeats what was not committed.
func deliveryOrder(x *index, report checker.Report) {
	for _, group := range x.Groups {
		for _, sequence := range x.orderedSequences(group) {
			var (
				blocker *stored
				free    time.Time
				proof   *history.Op
			)
			for _, s := range sequence {
				if handles := s.in(group.Name).handles; len(handles) > 0 && handles[0].Invoked.Before(free) {
					report(fmt.Sprintf("group %s began %s before it was done with %s, which is ahead of it", group.Name, s, blocker.id), blocker.place.op, proof, handles[0])
				}
				if end, op := s.earliestFinish(group); end.After(free) {
					blocker, free, proof = s, end, op
				}
			}
		}
	}
}

// never is later than any call.
var never = time.Unix(1<<40, 0)

// earliestFinish returns the earliest that a group can have been done with a copy, and the call that shows it.
func (s *stored) earliestFinish(group Group) (end time.Time, proof *history.Op) {
	p := s.in(group.Name)
	if end, proof = never, p.handled(); proof != nil {
		end = proof.Completed
	}
	if s.deadIn(group) == 0 {
		return end, proof
	}
	if group.Mixed {
		// Its attempts may have lapsed unseen, in gRPC replies that were lost.
		return time.Time{}, nil
	}
	if back := find(p.sendBacks, possible); back != nil && back.Invoked.Before(end) {
		return back.Invoked, back
	}
	return end, proof
}
