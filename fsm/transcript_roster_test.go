package fsm

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// The transcripts' lines for classic consumers' membership and locks.

// roster runs one of those lines.
func (s *script) roster(a args) ([]string, error) {
	group, client, user := a.text("group"), a.text("client"), a.text("user")
	switch a.Cmd {
	case "heartbeat":
		return s.heartbeat(a)
	case "unregister":
		result, err := s.propose(a, &statepb.Command{Kind: &statepb.Command_LeaveRoster{LeaveRoster: &statepb.LeaveRoster{
			Members: []*statepb.LeaveRoster_Member{{Group: group, ClientId: client, User: user}},
		}}})
		return []string{fmt.Sprint("left ", result.GetCount())}, err
	case "lock", "unlock":
		return s.lock(a)
	case "expire-locks": // Each cutoff is so many entries ago.
		ago := func(key string) uint64 { return s.Applied() - min(s.Applied(), uint64(a.number(key, 1<<30))) }
		result, err := s.propose(a, &statepb.Command{Kind: &statepb.Command_ExpireLocks{
			ExpireLocks: &statepb.ExpireLocks{Through: ago("all"), DepartedThrough: ago("departed")},
		}})
		return []string{fmt.Sprint("freed ", result.GetCount())}, err
	}
	return s.showRoster(group), nil
}

// heartbeat proposes a join only if the leader would. Tags or SQL apply to all of its topics.
func (s *script) heartbeat(a args) ([]string, error) {
	selection, err := filter.Of(&apipb.ReceiveRequest{TagFilter: strings.Join(a.list("tags"), "||"), SqlFilter: ifGiven(a, "sql", func() string { return a.Input })})
	s.must(err)
	join := &statepb.JoinRoster{Group: a.text("group"), Consumer: &statepb.Consumer{
		ClientId: a.text("client"), User: a.text("user"),
		Kind:  statepb.ConsumerKind(statepb.ConsumerKind_value["CONSUMER_KIND_"+strings.ToUpper(a.text("kind"))]),
		Start: statepb.StartFrom(statepb.StartFrom_value["START_FROM_"+strings.ToUpper(a.text("start"))]),
	}}
	for _, topic := range a.list("topics") {
		join.Consumer.Subscriptions = append(join.Consumer.Subscriptions, &statepb.Subscription{Topic: topic, Filter: selection})
	}
	if member, err := s.state.CheckJoin(join); err == nil && !s.state.JoinChanges(member) {
		return []string{"unchanged"}, nil
	}
	_, err = s.propose(a, &statepb.Command{Kind: &statepb.Command_JoinRoster{JoinRoster: join}})
	return nil, err
}

// lock takes queues as topic/id. The retry queue is /0.
func (s *script) lock(a args) ([]string, error) {
	command := &statepb.LockQueues{Group: a.text("group"), ClientId: a.text("client"), User: a.text("user"), Unlock: a.Cmd == "unlock"}
	for _, name := range a.list("queues") {
		topic, number, _ := strings.Cut(name, "/")
		id, err := strconv.ParseUint(number, 10, 32)
		s.must(err)
		command.Queues = append(command.Queues, &statepb.QueueName{Topic: topic, Id: uint32(id)})
	}
	result, err := s.propose(a, &statepb.Command{Kind: &statepb.Command_LockQueues{LockQueues: command}})
	if command.Unlock {
		return nil, err
	}
	names := []string{}
	for _, name := range result.GetLocked() {
		names = append(names, fmt.Sprintf("%s/%d", name.Topic, name.Id))
	}
	return []string{fmt.Sprint(names)}, err
}

func (s *script) showRoster(name string) (lines []string) {
	group, _ := s.state.Catalog.Groups.Get(name)
	table := s.state.Roster
	for _, member := range table.Members(group.GetId()) {
		line := member.ClientId + " " + strings.ToLower(strings.TrimPrefix(member.Kind.String(), "CONSUMER_KIND_"))
		for _, subscription := range member.Subscriptions {
			line += " " + subscription.Topic
			if tags, sql := filter.Describe(subscription.Filter); tags+sql != "" {
				line += "(" + tags + sql + ")"
			}
		}
		lines = append(lines, line)
	}
	if seen, _ := s.Plan().Roster(name, s.state.Root.StampMs); len(seen.Idle) > 0 {
		lines = append(lines, fmt.Sprint("idle backlog in ", seen.Idle))
	}
	members, locks := table.Counts()
	return append(lines, fmt.Sprintf("locks=%v; in all: members=%d locks=%d", table.LocksByClient(group.GetId()), members, locks))
}
