package fsm

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// The transcripts' lines for push consumers, transactions, lite topics, dead
// letters and lookup.

func (a args) stamp(key string) *int64 {
	return ifGiven(a, key, func() int64 { return epoch + a.millis(key) })
}

func (a args) liteStart() *apipb.LiteStart {
	switch {
	case a.HasArg("offset"):
		return &apipb.LiteStart{Place: &apipb.LiteStart_Offset{Offset: uint64(a.number("offset", 0))}}
	case a.HasArg("tail"):
		return &apipb.LiteStart{Place: &apipb.LiteStart_Tail{Tail: uint64(a.number("tail", 0))}}
	case a.HasArg("from"):
		return &apipb.LiteStart{Place: &apipb.LiteStart_TimeMs{TimeMs: *a.stamp("from")}}
	}
	return nil
}

var enumPrefix = regexp.MustCompile(`^(.*_STATE|EVENT_KIND|REMOVAL)_`)

// word turns GROUP_STATE_IN_FLIGHT into in-flight.
func word(state fmt.Stringer) string {
	name := enumPrefix.ReplaceAllString(state.String(), "")
	return strings.ToLower(strings.ReplaceAll(name, "_", "-"))
}

func (s *script) renew(a args) error {
	renew := &statepb.Renew{}
	for _, name := range a.list("deliveries") {
		renew.Claims = append(renew.Claims, s.claims[name])
	}
	_, err := s.propose(a, &statepb.Command{Kind: &statepb.Command_Renew{Renew: renew}})
	return err
}

func (s *script) leave(a args) ([]string, error) {
	group, _ := s.state.Catalog.Groups.Get(a.text("group"))
	id := group.Id
	if client := s.state.Clients.Get(id, a.text("client")); client != nil {
		id = client.Id
	}
	result, err := s.propose(a, &statepb.Command{Kind: &statepb.Command_Leave{Leave: leaveOf(id, a.text("client"), a.HasArg("farewell"))}})
	return []string{fmt.Sprint("released ", result.GetCount())}, err
}

func (s *script) endTransaction(a args) ([]string, error) {
	half := s.handles[a.text("id")]
	end := &statepb.EndTransaction{TopicId: half.GetTopicId(), Position: half.GetPosition(), MessageId: a.text("message"), Commit: a.Cmd == "commit"}
	result, err := s.propose(a, &statepb.Command{Kind: &statepb.Command_EndTransaction{EndTransaction: end}})
	return []string{result.GetTransaction().GetMessageId() + " " + word(result.GetTransaction().GetState())}, err
}

// check sends the checks that are due, in so many rounds with a wait after each
// but the last, and lists the undecided transactions.
func (s *script) check(a args) (lines []string, err error) {
	for round := range a.number("rounds", 1) {
		if round > 0 {
			s.now += a.millis("every")
		}
		due, err := s.Plan().DueChecks(s.now, 0, 1000, func(string, string) bool { return true })
		s.must(err)
		checked := &statepb.Checked{}
		for _, open := range due {
			checked.Positions = append(checked.Positions, open.Position)
		}
		s.do(&statepb.Command{Term: s.term, Kind: &statepb.Command_Checked{Checked: checked}})
	}
	page, _, err := s.Query().Transactions(&apipb.TransactionsRequest{}, func(string) bool { return true })
	for _, open := range page {
		lines = append(lines, fmt.Sprintf("%s %s checks=%d", open.MessageId, word(open.State), open.Checks))
	}
	return lines, err
}

func (s *script) takeDeadLetters(a args) (lines []string, err error) {
	page, err := s.Query().DeadLetters(&apipb.DeadLettersRequest{Group: a.text("group")})
	s.must(err)
	take := &statepb.TakeDeadLetters{GroupId: page.GroupID, TopicId: page.TopicID, Redrive: a.Cmd == "redrive"}
	// Offsets that were taken before are named too, as in a repeat.
	for offset := range page.End {
		take.Offsets = append(take.Offsets, offset)
	}
	result, err := s.propose(a, &statepb.Command{Kind: &statepb.Command_TakeDeadLetters{TakeDeadLetters: take}})
	for _, letter := range result.GetLetters() {
		lines = append(lines, letter.MessageId+map[bool]string{true: " stranded", false: " taken"}[letter.Stranded])
	}
	if lines == nil {
		lines = []string{"nothing"}
	}
	return lines, err
}

func (s *script) liteTopics(a args) (lines []string, err error) {
	list, err := s.Query().LiteTopics(&apipb.LiteTopicsRequest{Topic: a.text("topic")}, func(string) bool { return true })
	for _, row := range list.GetLiteTopics() {
		lines = append(lines, fmt.Sprintf("%s offsets=[%d,%d) group=%s subscribers=%d owner=%s backlog=%d",
			row.Name, row.FirstOffset, row.NextOffset, row.Group, row.Subscribers, cmp.Or(row.Owner, "-"), row.Backlog))
	}
	return lines, err
}

// find prints a line for each copy, and under it one for each group.
func (s *script) find(a args) (lines []string, err error) {
	page, _, err := s.rig.find(&apipb.FindRequest{MessageId: a.text("id"), Topic: a.text("topic"), Key: a.text("key")})
	detail := func(present bool, name string, value any) {
		if present {
			lines[len(lines)-1] += fmt.Sprintf(" %s=%v", name, value)
		}
	}
	for i, found := range page {
		name := found.Delivery.Message.Id
		if i > 0 && found.Message == page[i-1].Message {
			name = "and"
		}
		lines = append(lines, fmt.Sprintf("%s %s in %s", name, word(found.State), found.Delivery.Topic))
		detail(found.TopicOffset != nil, "offset", found.GetTopicOffset())
		detail(found.RedrivenTo != "", "redriven-to", found.RedrivenTo)
		detail(found.Removal != 0, "how", word(found.Removal))
		detail(found.Removal != 0, "at", since(found.RemovedMs))
		detail(found.State == apipb.MessageState_MESSAGE_STATE_CANCELLED, "due", since(found.Delivery.Message.GetDueMs()))
		detail(found.OriginalStoredMs != 0, "sent", since(found.OriginalStoredMs))
		for _, status := range slices.DeleteFunc(append(found.Fates, found.OriginFate), func(status *apipb.Fate) bool { return status == nil }) {
			lines = append(lines, fmt.Sprintf("  %s: %s", status.Group, word(status.State)))
			detail(status.ClientId != "", "client", status.ClientId)
			detail(status.Attempt > 0, "attempt", status.Attempt)
			detail(status.Holder != "", "holder", status.Holder)
			detail(status.NextVisibleMs != nil, "until", since(status.GetNextVisibleMs()))
			detail(status.BlockedBy != "", "by", status.BlockedBy)
			for _, event := range status.History.GetEvents() {
				lines = append(lines, fmt.Sprintf("    %s %s", since(event.AtMs), word(event.Kind)))
				detail(event.Attempt > 0, "attempt", event.Attempt)
				detail(event.Consumer != "", "consumer", event.Consumer)
			}
		}
	}
	if lines == nil {
		lines = []string{"nothing"}
	}
	return lines, err
}

func (s *script) showFilters(name string) (lines []string, err error) {
	group, err := s.Query().Group(name, s.now)
	for _, progress := range group.GetTopics() {
		for _, use := range progress.Filters {
			lines = append(lines, fmt.Sprintf("%s: %s waiting=%d", progress.Topic, cmp.Or(use.Sql, use.Tags, "*"), use.Waiting))
		}
	}
	return append(lines, fmt.Sprint("forgotten: ", testutil.ToFloat64(s.set.FiltersForgotten))), err
}

// showClients prints a line for each client of a broadcast group, and what those that left have missed.
func (s *script) showClients(name string) (lines []string, err error) {
	group, err := s.Query().Group(name, s.now)
	for _, client := range group.GetBroadcastClients() {
		line := fmt.Sprintf("%s silent=%s", client.ClientId, since(epoch+client.SilentMs))
		for _, progress := range client.Topics {
			line += fmt.Sprintf(" %s=%d", progress.Topic, progress.Backlog)
		}
		lines = append(lines, line)
	}
	dropped := func(why string) float64 { return testutil.ToFloat64(s.set.BroadcastDropped.WithLabelValues(why)) }
	return append(lines, fmt.Sprintf("dropped: goodbye=%v silence=%v", dropped(leftByUnregistering), dropped(leftBySilence))), err
}

func leaveOf(id uint64, clientID string, unregister bool) *statepb.Leave {
	return &statepb.Leave{Farewell: unregister, Consumers: []*statepb.Leave_Consumer{{GroupId: id, ClientId: clientID}}}
}
