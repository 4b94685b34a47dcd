package fsm

import (
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/fsm/plan"
	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// The transcripts' lines for classic consumers' pulls. A line with no topic is for the retry queue.

// pulled is the answer to a pull that does not wait.
type pulled struct {
	step    plan.PullStep
	topicID uint64
	leased  []*statepb.Leased
	next    uint64
}

// pull does what the leader does for a pull, and fails the test if that never ends.
func (r *rig) pull(command *statepb.Pull, lite bool) (pulled, error) {
	r.t.Helper()
	for range 100 {
		peek, err := r.Plan().PeekPull(command, lite, lite, r.now)
		if err != nil {
			return pulled{}, err
		}
		switch peek.Step {
		case plan.PullList:
			r.do(listQueues(command.Queue.Topic))
		case plan.PullPropose:
			result, err := r.try(&statepb.Command{Kind: &statepb.Command_Pull{Pull: command}})
			if err != nil || len(result.Leased) > 0 {
				return pulled{peek.Step, result.GetTopicId(), result.GetLeased(), result.GetNext()}, err
			}
			command.From, command.Commit = result.Next, nil
		case plan.PullPlainly:
			if peek.AwaitsStart {
				r.must(r.commitQueue(&statepb.Commit{Queue: command.Queue, Offset: command.From, Start: true}))
			}
			found, next, err := r.Query().PullPlainly(query.PlainPull{
				TopicID: peek.Where.Topic, Group: command.Queue.Group, Queue: command.Queue.Id, From: command.From, MaxMessages: int(command.MaxMessages), MaxBytes: 1 << 20,
			})
			return pulled{peek.Step, peek.Where.Topic, found, next}, err
		default:
			return pulled{step: peek.Step, next: peek.Next}, nil
		}
	}
	r.t.Fatalf("the pull %v never stops proposing", command)
	return pulled{}, nil
}

func (r *rig) commitQueue(command *statepb.Commit) error {
	peek, err := r.Plan().PeekCommit(command)
	for again := peek.Needed || command.Start; again && err == nil; {
		var result *statepb.Result
		result, err = r.try(&statepb.Command{Kind: &statepb.Command_Commit{Commit: command}})
		again = result.GetUnfinished()
	}
	return err
}

// lapseDue counts the leases that end if silent queues do.
func (r *rig) lapseDue(silent func(group, topic, holder string) bool) (lapsed uint32) {
	for {
		command, err := r.Plan().DueLapse(r.now, silent)
		if r.must(err); command == nil {
			return lapsed
		}
		lapsed += r.do(&statepb.Command{Term: r.term, Kind: &statepb.Command_Lapse{Lapse: command}}).Count
	}
}

func listQueues(topic string) *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_ListQueues{ListQueues: &apipb.Name{Name: topic}}}
}

// pulls runs one of those lines.
func (s *script) pulls(a args) (lines []string, err error) {
	name := &statepb.GroupQueue{Topic: a.text("topic"), Group: a.text("group"), Id: a.number("queue", 0), ClientId: a.text("client"), User: a.text("user")}
	switch a.Cmd {
	case "pull":
		return s.pullLine(a, name)
	case "commit-offset":
		selection, _ := filter.Of(&apipb.ReceiveRequest{TagFilter: a.text("tags")})
		return nil, s.commitQueue(&statepb.Commit{Queue: name, Offset: uint64(a.number("offset", 0)), Filter: selection})
	case "send-back":
		_, err = s.propose(a, &statepb.Command{Kind: &statepb.Command_SendBack{SendBack: &statepb.SendBack{
			Topic: name.Topic, Group: name.Group, Offset: uint64(a.number("offset", 0)), MaxAttempts: a.number("max-attempts", 0),
			ClientId: name.ClientId, DelayMs: ifGiven(a, "delay", func() int64 { return a.millis("delay") }),
		}}})
		return nil, err
	case "lapse":
		return []string{fmt.Sprint("lapsed ", s.lapseDue(func(_, _, _ string) bool { return a.HasArg("silent") }))}, nil
	case "position":
		position, err := s.Query().Position(&forwardpb.Queue{Topic: name.Topic, Group: name.Group, Queue: name.Id}, s.now)
		if position.Offset == nil {
			return []string{"the client chooses"}, err
		}
		return []string{fmt.Sprint(*position.Offset)}, err
	}
	for name.Topic != "" && s.do(listQueues(name.Topic)).Unfinished {
	}
	queues, err := s.Query().Queues(&forwardpb.QueuesRequest{
		Topic: name.Topic, Group: name.Group, FromMs: a.stamp("from"),
		Queue: ifGiven(a, "queue", func() uint32 { return name.Id }),
	})
	for _, queue := range queues {
		line := fmt.Sprintf("%d: [%d, %d)", queue.Queue, queue.First, queue.End)
		if a.HasArg("from") {
			line += fmt.Sprint(" found=", queue.Found)
		}
		if queue.Position != nil {
			line += fmt.Sprintf(" position=%d pulled=%d", *queue.Position, queue.Pulled)
		}
		lines = append(lines, line)
	}
	return lines, err
}

// pullLine prints each message as queue offset:id#attempt.
func (s *script) pullLine(a args, name *statepb.GroupQueue) ([]string, error) {
	got, err := s.pull(&statepb.Pull{
		Queue: name, From: uint64(a.number("from", 0)), MaxMessages: a.number("count", 32),
		Commit: ifGiven(a, "commit", func() uint64 { return uint64(a.number("commit", 0)) }),
	}, a.HasArg("lite"))
	switch got.step {
	case plan.PullNotSubscribed:
		return []string{"not subscribed"}, err
	case plan.PullMoved:
		return []string{fmt.Sprint("moved to ", got.next)}, err
	}
	var names []string
	for _, leased := range got.leased {
		names = append(names, fmt.Sprintf("%d:%s#%d", leased.QueueOffset, s.idAt(got.topicID, leased), leased.Attempt))
	}
	return []string{fmt.Sprintf("[%s] next=%d", strings.Join(names, " "), got.next)}, err
}
