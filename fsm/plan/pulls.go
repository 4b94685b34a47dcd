package plan

import (
	"cmp"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/roster"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// PullStep is what the leader does next for a pull.
type PullStep int

const (
	// PullWait says that there is nothing to do yet.
	PullWait PullStep = iota
	// PullPropose says that the pull command would do something.
	PullPropose
	// PullList asks for ListQueues first.
	PullList
	// PullPlainly says that the caller reads without leases.
	PullPlainly
	// PullMoved says that the caller must start again at Next.
	PullMoved
	// PullNotSubscribed says that no member stands behind the call.
	PullNotSubscribed
)

// PullPeek is what a pull would find.
type PullPeek struct {
	Step PullStep
	// Where is the change that should wake the pull. If it is zero, none will, and the pull looks again soon.
	Where state.Change
	// WaitMillis, if positive, is the least time until a lease runs out.
	WaitMillis int64
	// First and End are the queue's extent.
	First, End, Next uint64
	// Holder would hold its leases.
	Holder string
	// Member is the caller, or one that reads alike. It may be nil.
	Member *statepb.Consumer
	// AwaitsStart says that the group starts in the queue where this pull does.
	AwaitsStart bool
}

// PeekPull says what a pull command would find, or refuses it as apply would. Lite says that
// the caller reads plainly whatever the group's members do, and hasFilter that it could.
func (p *Planner) PeekPull(command *statepb.Pull, lite, hasFilter bool, now int64) (PullPeek, error) {
	return state.Inspect(p.guard, func(s *state.State) (peek PullPeek, err error) {
		name, clock := command.Queue, s.ClockAt(now)
		group, _ := s.Catalog.Groups.Get(name.Group)
		if name.Topic == "" {
			return peekRetries(s, group, command, clock), nil
		}
		topic, err := s.UsableTopic(name.Topic)
		if err != nil || topic == nil || !s.Queues.Index(topic.Id).Listed() {
			member, _ := s.Puller(group.GetId(), nil, name)
			return PullPeek{Step: PullList, Member: member}, err
		}
		index, cursor := s.Queues.Index(topic.Id), s.Queues.Cursor(group.GetId(), topic.Id)
		if name.Id >= index.Queues() {
			return peek, refusal.NoSuchQueueOffset(topic.Name, name.Id, command.From, index.Queues(), 0)
		}
		member, reading := s.Puller(group.GetId(), cursor, name)
		peek = PullPeek{
			First: index.Queue(name.Id).First(), End: index.Queue(name.Id).End(), Next: command.From,
			Member: member, AwaitsStart: cursor != nil && cursor.Queue(name.Id).AwaitsStart(),
		}
		switch {
		case lite || reading == state.Plainly || reading == state.NotSubscribed && hasFilter:
			peek.Step, peek.Where = PullPlainly, state.Change{Topic: topic.Id}
			if command.From < peek.First || command.From > peek.End {
				peek.Step, peek.Next = PullMoved, min(max(command.From, peek.First), peek.End)
			}
		case reading == state.NotSubscribed:
			peek.Step = PullNotSubscribed
		case reading == state.Ambiguous:
		case cursor == nil:
			peek.Step, err = PullPropose, cmp.Or(state.CheckPullable(group, name.Topic), s.CheckRoomForCursors(1))
		default:
			err = cmp.Or(state.CheckPullable(group, name.Topic), s.Damage.Report(peek.leasesIn(s, cursor, command, clock)))
		}
		return peek, err
	})
}

func (peek *PullPeek) leasesIn(s *state.State, cursor *queue.Cursor, command *statepb.Pull, clock int64) error {
	id := command.Queue.Id
	peek.Where, peek.Holder = state.Change{Topic: cursor.Topic, Group: cursor.Group}, queue.QueueHolder(id)
	switch {
	case peek.AwaitsStart && command.From <= peek.End:
		peek.Step = PullPropose
		return nil
	case command.From > cursor.Queue(id).Frontier():
		peek.Step, peek.Next = PullMoved, cursor.Queue(id).Position()
		return nil
	}
	ready, next, err := cursor.Queue(id).PullReady(s.PullOf(cursor, command), clock)
	selection := roster.SubscriptionTo(peek.Member, command.Queue.Topic).Filter
	if ready || command.Commit != nil && acksInQueue(cursor, id, *command.Commit) || cursor.MustRecord(selection, clock) {
		peek.Step = PullPropose
	} else if peek.Next = cursor.Queue(id).Frontier(); next != queue.Never {
		peek.WaitMillis = next - clock
	}
	return err
}

func peekRetries(s *state.State, group *statepb.Group, command *statepb.Pull, clock int64) (peek PullPeek) {
	retries, reading := s.RetriesOf(group.GetId(), command.Queue)
	peek = PullPeek{End: group.GetRetryEnd(), Next: command.From, Holder: retries.Holder}
	switch {
	case reading == state.NotSubscribed:
		peek.Step = PullNotSubscribed
		return peek
	case command.From > peek.End:
		peek.Step, peek.Next = PullMoved, s.RetryPosition(group)
		return peek
	case reading == state.Ambiguous:
		return peek
	}
	if held, _ := retries.FirstHeld(command.From, peek.End); held != nil || command.Commit != nil && acksRetries(group, retries, *command.Commit) {
		peek.Step = PullPropose
		return peek
	}
	peek.Next = peek.End
	for _, source := range retries.Sources {
		if ready, next := source.Cursor.PulledBy(retries.Holder).RetriesReady(source.Filter, clock); ready {
			peek.Step = PullPropose
		} else if next != queue.Never {
			peek.WaitMillis = min(cmp.Or(peek.WaitMillis, next-clock), next-clock)
		}
	}
	return peek
}

func acksInQueue(cursor *queue.Cursor, id uint32, offset uint64) bool {
	first, found := cursor.Queue(id).Pulled().First(0)
	return found && first < offset && offset <= cursor.Queue(id).Frontier()
}

func acksRetries(group *statepb.Group, retries state.Retries, offset uint64) bool {
	held, _ := retries.FirstHeld(0, offset)
	return held != nil && offset <= group.RetryEnd
}

// CommitPeek is what a commit would do.
type CommitPeek struct {
	// Needed is false for a commit that changes nothing, as most do.
	Needed bool
	// Holder holds the leases that the caller is working on, if it is a push consumer.
	Holder string
	// Plain says that the topic's queues must be listed first.
	Plain bool
}

// PeekCommit says what a commit command would do.
func (p *Planner) PeekCommit(command *statepb.Commit) (CommitPeek, error) {
	return state.Inspect(p.guard, func(s *state.State) (CommitPeek, error) {
		name := command.Queue
		group, _ := s.Catalog.Groups.Get(name.Group)
		if name.Topic == "" {
			retries, _ := s.RetriesOf(group.GetId(), name)
			return CommitPeek{Needed: acksRetries(group, retries, command.Offset), Holder: retries.Holder}, nil
		}
		topic, _ := s.Catalog.Topics.Get(name.Topic)
		cursor := s.Queues.Cursor(group.GetId(), topic.GetId())
		if !s.CommitsPlainly(group.GetId(), cursor, name) {
			return CommitPeek{Needed: cursor != nil && acksInQueue(cursor, name.Id, command.Offset), Holder: queue.QueueHolder(name.Id)}, nil
		}
		filters := s.CommitFilter(group.GetId(), cursor, command) != nil
		return CommitPeek{Needed: cursor == nil || cursor.Queue(name.Id).WouldMove(command.Offset, filters), Plain: true}, state.CheckPullable(group, name.Topic)
	})
}

// Listed reports whether a topic exists, and whether all of its messages are in the lists of its
// queues. It refuses a topic that cannot be used, or whose index ListQueues could not read.
func (p *Planner) Listed(name string) (exists, listed bool, err error) {
	listed, err = state.Inspect(p.guard, func(s *state.State) (bool, error) {
		topic, err := s.UsableTopic(name)
		if exists = topic != nil; !exists {
			return false, err
		}
		index := s.Queues.Index(topic.Id)
		return index.Listed(), s.Damage.Report(index.CheckUnlisted())
	})
	return exists, listed, err
}

// lapseGraceMillis is for the last commits of a group's last member, which may take another
// way to the leader than its departure.
const lapseGraceMillis = 2000

// DueLapse returns the command that ends the leases of queues that are no longer read, or nil.
// Silent is asked about each holder in a group that has members. A retry queue's topic is empty.
func (p *Planner) DueLapse(now int64, silent func(group, topic, holder string) bool) (*statepb.Lapse, error) {
	return state.Inspect(p.guard, func(s *state.State) (command *statepb.Lapse, _ error) {
		s.Queues.Pulled(func(cursor *queue.Cursor, holder string) {
			topic := s.Catalog.TopicsByID[cursor.Topic].Name
			if state.IsRetryHolder(holder) {
				topic = ""
			}
			deserted := len(s.Roster.Members(cursor.Group)) == 0 && s.ClockAt(now)-s.Roster.ChangedClock(cursor.Group) >= lapseGraceMillis
			if len(command.GetHolders()) < limits.Batch && (deserted || silent(s.GroupOf(cursor.Group).Name, topic, holder)) {
				command = &statepb.Lapse{Holders: append(command.GetHolders(), &statepb.Lapse_Holder{GroupId: cursor.Group, TopicId: cursor.Topic, Name: holder})}
			}
		})
		return command, nil
	})
}
