package fsm

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/ferrymq/ferry/fsm/plan"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/lite"
)

// TestTranscripts runs the files in testdata. Any line may set the time with
// now=, counted from the start. Regenerate with -rewrite, then read the diff.
func TestTranscripts(t *testing.T) {
	applied, ran := map[reflect.Type]int{}, 0
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := &script{rig: newRig(t, 512), claims: make(map[string]*statepb.Claim), handles: make(map[string]*statepb.TimerName)}
		board := s.watch()
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			defer board.wantExact()
			line := args{t, d}
			if d.HasArg("now") {
				s.now = epoch + line.millis("now")
			}
			s.turnTo(line)
			lines, err := s.run(line)
			if err != nil {
				return fmt.Sprintf("%s: %v", fault.CodeOf(err), err)
			}
			if len(lines) == 0 {
				return "ok"
			}
			return strings.Join(lines, "\n")
		})
		// Whatever the transcript did to this replica, plain replay agrees.
		s.everyGroupAgrees()
		maps.Copy(applied, s.applied)
		ran++
	})
	// With -run, only some of the transcripts may have run.
	if all, err := os.ReadDir("testdata"); err != nil || ran == len(all) {
		wantEveryCommandApplied(t, applied)
	}
}

type script struct {
	*rig
	// claims holds each delivery under "id#attempt", and under "client/id#attempt". The one that it
	// replaces is under "old/id#attempt".
	claims map[string]*statepb.Claim
	// handles holds each timer and transaction under its id.
	handles map[string]*statepb.TimerName
	// planned is a command to fire schedules, which may be proposed late or twice.
	planned *statepb.Command
	groups  groupRigs
}

type args struct {
	t *testing.T
	*datadriven.TestData
}

func (a args) list(key string) []string {
	arg, _ := a.Arg(key)
	return arg.Vals
}

func (a args) text(key string) string { return strings.Join(a.list(key), "") }

func (a args) number(key string, otherwise uint32) uint32 {
	if !a.HasArg(key) {
		return otherwise
	}
	number, err := strconv.ParseUint(a.text(key), 10, 32)
	if err != nil {
		a.Fatalf(a.t, "%v", err)
	}
	return uint32(number)
}

func (a args) parseMillis(text string) int64 {
	duration, err := time.ParseDuration(text)
	if err != nil {
		a.Fatalf(a.t, "%v", err)
	}
	return duration.Milliseconds()
}

func (a args) millis(key string) int64 { return a.parseMillis(a.text(key)) }

func ifGiven[T any](a args, key string, value func() T) *T {
	if !a.HasArg(key) {
		return nil
	}
	return new(value())
}

func (s *script) propose(a args, command *statepb.Command) (*statepb.Result, error) {
	command.RequestId, command.Term = []byte(a.text("request")), uint64(a.number("term", 0))
	command.Rooms = roomsOf(a)
	if send := command.GetProduce(); send != nil {
		send.Revision = uint64(a.number("revision", 0))
	}
	return s.try(command)
}

func (s *script) run(a args) (lines []string, err error) {
	switch a.Cmd {
	case "send":
		return s.send(a)
	case "receive":
		return s.receive(a)
	case "ack":
		return s.ack(a)
	case "change":
		_, err = s.propose(a, &statepb.Command{Kind: &statepb.Command_ChangeInvisible{
			ChangeInvisible: &statepb.ChangeInvisible{
				Claim: s.claims[a.text("delivery")], InvisibleMs: a.millis("invisible"), Suspend: a.HasArg("suspend"), Nack: a.HasArg("nack"),
			},
		}})
	case "renew":
		err = s.renew(a)
	case "leave":
		return s.leave(a)
	case "reject":
		_, err = s.propose(a, &statepb.Command{Kind: &statepb.Command_Reject{Reject: s.claims[a.text("delivery")]}})
	case "redrive", "purge":
		return s.takeDeadLetters(a)
	case "commit", "roll-back":
		return s.endTransaction(a)
	case "check":
		return s.check(a)
	case "heartbeat", "unregister", "lock", "unlock", "expire-locks", "roster":
		return s.roster(a)
	case "pull", "commit-offset", "send-back", "lapse", "position", "queues":
		return s.pulls(a)
	case "create-schedule", "update-schedule", "delete-schedule", "trigger", "plan-ticks", "fire-planned", "schedules":
		return s.schedules(a)
	case "split", "fill", "add-shard", "follow", "confirm", "use", "locate", "tie", "note-stray-keys", "stray-keys", "names", "back-up", "restore", "adopt", "claim", "void", "drop":
		return s.shards(a)
	case "lite-topics":
		return s.liteTopics(a)
	case "import":
		return s.importItems(a)
	case "import-status":
		return s.importStatus(a)
	case "find":
		return s.find(a)
	case "drive": // All that the leader would propose by itself.
		return s.drive(), nil
	case "fire":
		topic, _ := s.state.Catalog.Topics.Get(a.text("topic"))
		result, err := s.propose(a, &statepb.Command{Kind: &statepb.Command_Fire{Fire: &statepb.Fire{
			UntilMs: epoch + a.millis("until"), Shares: []*statepb.Fire_Share{{TopicId: topic.Id, Count: a.number("count", 1000)}},
		}}})
		return []string{fmt.Sprintf("fired %d", result.GetCount())}, err
	case "cancel":
		return s.cancel(a)
	case "reschedule":
		if a.HasArg("key") {
			result, err := s.propose(a, rescheduleKey(a.text("topic"), a.text("key"), 0, epoch+a.millis("due")))
			return []string{fmt.Sprintf("moved %d to %s", result.GetCount(), since(result.GetDueMs()))}, err
		}
		_, err = s.propose(a, &statepb.Command{Kind: &statepb.Command_Reschedule{
			Reschedule: &statepb.Reschedule{Name: s.handles[a.text("id")], DueMs: epoch + a.millis("due")},
		}})
	case "list":
		return s.list(a)
	case "compact":
		s.compactAll()
	case "show":
		return s.show(a)
	case "lite":
		return s.lite(a)
	case "checkpoint":
		s.checkpoint()
	case "crash":
		s.crash(rand.New(rand.NewPCG(1, 1)))
	case "fail-over": // A new replica takes a snapshot, and leads from there.
		next := newRig(a.t, 2048)
		next.install(s.rig, s.checkpoint())
		next.now, next.term, next.applied, s.rig = s.now, s.term+1, s.applied, next
	default:
		_, err = s.propose(a, adminCommand(a))
	}
	return nil, err
}

func adminCommand(a args) *statepb.Command {
	name := &apipb.Name{Name: a.text("name")}
	topic := &apipb.TopicRequest{Name: name.Name, Config: &apipb.TopicConfig{
		Type: ifGiven(a, "type", func() apipb.TopicType {
			return apipb.TopicType(apipb.TopicType_value["TOPIC_TYPE_"+strings.ToUpper(a.text("type"))])
		}),
		RetentionMs: ifGiven(a, "retention", func() int64 { return a.millis("retention") }),
		LiteIdleMs:  ifGiven(a, "lite-idle", func() int64 { return a.millis("lite-idle") }),
		MaxBytes:    ifGiven(a, "max-bytes", func() int64 { return int64(a.number("max-bytes", 0)) }),
		Queues:      ifGiven(a, "queues", func() uint32 { return a.number("queues", 0) }),
		KeepUnacked: ifGiven(a, "keep-unacked", func() bool { return a.text("keep-unacked") != "false" }),
	}}
	topic.Shards, topic.Shard = a.number("shards", 0), ifGiven(a, "shard", func() uint32 { return a.number("shard", 0) })
	group := &apipb.GroupRequest{Name: name.Name, Topics: a.list("topics"), Config: &apipb.GroupConfig{
		MaxAttempts: ifGiven(a, "max-attempts", func() uint32 { return a.number("max-attempts", 0) }),
		MaxHoldMs:   ifGiven(a, "max-hold", func() int64 { return a.millis("max-hold") }),
		OrderBatch:  ifGiven(a, "order-batch", func() uint32 { return a.number("order-batch", 0) }),
		LiteQuota:   ifGiven(a, "lite-quota", func() uint32 { return a.number("lite-quota", 0) }),
		StartLatest: ifGiven(a, "start", func() bool { return a.text("start") == "latest" }),
		LiteParent:  ifGiven(a, "lite-parent", func() string { return a.text("lite-parent") }),
		Fifo:        ifGiven(a, "fifo", func() bool { return a.text("fifo") != "false" }),
		Exclusive:   ifGiven(a, "exclusive", func() bool { return true }),
		Broadcast:   ifGiven(a, "broadcast", func() bool { return a.text("broadcast") != "false" }),

		BroadcastTimeoutMs: ifGiven(a, "timeout", func() int64 { return a.millis("timeout") }),
	}}
	for _, step := range a.list("backoff") {
		group.Config.BackoffMs = append(group.Config.BackoffMs, a.parseMillis(step))
	}
	command := &statepb.Command{}
	switch a.Cmd {
	case "create-topic":
		command.Kind = &statepb.Command_CreateTopic{CreateTopic: topic}
	case "update-topic":
		command.Kind = &statepb.Command_UpdateTopic{UpdateTopic: topic}
	case "delete-topic":
		command.Kind = &statepb.Command_DeleteTopic{DeleteTopic: name}
	case "create-group":
		command.Kind = &statepb.Command_CreateGroup{CreateGroup: group}
	case "update-group":
		command.Kind = &statepb.Command_UpdateGroup{UpdateGroup: group}
		for _, client := range a.list("connected") {
			command.Connected = append(command.Connected, &statepb.Connected{ClientId: client})
		}
	case "join":
		command.Kind = &statepb.Command_Join{Join: &statepb.Join{Group: a.text("group"), ClientId: a.text("client"), User: a.text("user")}}
		if since := a.stamp("since"); since != nil {
			command.GetJoin().Since = &statepb.Moment{Clock: *since}
		}
	case "delete-group":
		command.Kind = &statepb.Command_DeleteGroup{DeleteGroup: name}
	case "pause", "resume":
		command.Kind = &statepb.Command_Pause{Pause: &apipb.PauseRequest{Topic: a.text("topic"), Paused: a.Cmd == "pause"}}
	case "delete-lite-topic":
		command.Kind = &statepb.Command_DeleteLiteTopic{DeleteLiteTopic: &apipb.LiteTopicName{Topic: a.text("topic"), Name: name.Name}}
	case "reset":
		command.Kind = &statepb.Command_ResetGroup{ResetGroup: &apipb.ResetRequest{
			Topic: a.text("topic"), Group: a.text("group"), ClientId: a.text("client"), FromMs: a.stamp("from"),
		}}
	case "skip":
		command.Kind = &statepb.Command_Skip{Skip: &apipb.SkipRequest{
			Topic: a.text("topic"), Group: a.text("group"), TopicOffset: uint64(a.number("offset", 0)), MessageId: a.text("id"), ClientId: a.text("client"),
		}}
	case "forget":
		command.Kind = &statepb.Command_Forget{Forget: &apipb.ForgetRequest{Topic: a.text("topic"), Group: a.text("group")}}
	case "upgrade":
		command = upgrade()
	case "put-member":
		command.Kind = &statepb.Command_PutMember{PutMember: &apipb.Member{Id: a.text("id"), Name: name.Name, FeatureLevel: a.number("level", 1)}}
	case "remove-member":
		command.Kind = &statepb.Command_RemoveMember{RemoveMember: &statepb.RemoveMember{Id: a.text("id")}}
	case "set":
		command.Kind = &statepb.Command_SetSettings{SetSettings: &apipb.Settings{
			AutoCreate:                ifGiven(a, "auto-create", func() bool { return a.text("auto-create") == "true" }),
			DedupWindowMs:             ifGiven(a, "dedup-window", func() int64 { return a.millis("dedup-window") }),
			CancelMemoryMs:            ifGiven(a, "cancel-memory", func() int64 { return a.millis("cancel-memory") }),
			LiteSubscriptionTimeoutMs: ifGiven(a, "lite-timeout", func() int64 { return a.millis("lite-timeout") }),
		}}
	default:
		a.Fatalf(a.t, "unknown command")
	}
	return command
}

func since(stamp int64) time.Duration { return time.Duration(stamp-epoch) * time.Millisecond }

func (s *script) send(a args) (lines []string, err error) {
	var messages []*apipb.Message
	for _, id := range a.list("ids") {
		messages = append(messages, &apipb.Message{
			Id: id, Tag: a.text("tag"), MessageGroup: a.text("order"), Keys: a.list("keys"),
			DueMs: a.stamp("due"), LiteTopic: a.text("lite"), Transactional: a.HasArg("half"),
			Replace:  a.HasArg("replace"),
			Queue:    ifGiven(a, "queue", func() uint32 { return a.number("queue", 0) }),
			Priority: ifGiven(a, "priority", func() int32 { return int32(a.number("priority", 0)) }),
		})
		limits.NameReplaceKey(messages[len(messages)-1], a.text("replace-key"))
	}
	result, err := s.propose(a, s.fingerprinted(a.text("client"), produce(a.text("topic"), messages...)))
	for i, stored := range result.GetStored() {
		line := messages[i].Id
		if stored.Offset != nil {
			line += fmt.Sprintf(" offset=%d", *stored.Offset)
		}
		if stored.DueMs != nil {
			line += fmt.Sprintf(" due=%s position=%d", since(*stored.DueMs), stored.Position)
		}
		if place := stored.Placement; place != nil {
			line += fmt.Sprintf(" queue=%d/%d", place.Queue, place.QueueOffset)
		}
		if stored.Half {
			line += " half"
		}
		if stored.DueMs != nil || stored.Half {
			s.handles[messages[i].Id] = &statepb.TimerName{TopicId: result.TopicId, Position: stored.Position}
		}
		if stored.Replaced > 0 {
			line += fmt.Sprintf(" replaced=%d", stored.Replaced)
		}
		if stored.Duplicate {
			line += " duplicate"
		}
		lines = append(lines, line)
	}
	return lines, err
}

func (s *script) receive(a args) (lines []string, err error) {
	selection, err := filter.Of(&apipb.ReceiveRequest{TagFilter: strings.Join(a.list("tags"), "||"), SqlFilter: ifGiven(a, "sql", func() string { return a.Input })})
	s.must(err)
	result, err := s.propose(a, &statepb.Command{Kind: &statepb.Command_Lease{Lease: &statepb.Lease{
		Topic: a.text("topic"), Group: a.text("group"), MaxMessages: a.number("count", 32),
		InvisibleMs: a.millis("lease"), Filter: selection, Push: a.HasArg("push"), Holder: a.text("client"), User: a.text("user"),
		Lite:      ifGiven(a, "lite", func() bool { return a.text("lite") != "false" }),
		RunLength: a.number("run", 0), FifoPush: a.HasArg("fifo-push"),
	}}})
	names := []string{}
	for _, leased := range result.GetLeased() {
		name := fmt.Sprintf("%s#%d", s.idAt(result.TopicId, leased), leased.Attempt)
		s.claims["old/"+name] = s.claims[name]
		s.claims[name] = claimOf(result, leased)
		s.claims[a.text("client")+"/"+name] = s.claims[name]
		if a.HasArg("with-due") {
			delivery, err := s.Query().Read(result.TopicId, leased)
			s.must(err)
			name += "@" + since(delivery.Message.GetDueMs()).String()
		}
		names = append(names, name)
	}
	return []string{fmt.Sprint(names)}, err
}

func (s *script) ack(a args) (lines []string, err error) {
	ack := &statepb.Ack{}
	for _, name := range a.list("deliveries") {
		ack.Claims = append(ack.Claims, s.claims[name])
	}
	result, err := s.propose(a, &statepb.Command{Kind: &statepb.Command_Ack{Ack: ack}})
	for i, verdict := range result.GetAcks() {
		if refusal := fault.Decode(verdict); refusal != nil {
			lines = append(lines, fmt.Sprintf("%s: %v", a.list("deliveries")[i], refusal))
		}
	}
	return lines, err
}

func (s *script) cancel(a args) (lines []string, err error) {
	cancel := &statepb.Cancel{Topic: a.text("topic")}
	for _, id := range a.list("ids") {
		cancel.Names = append(cancel.Names, s.handles[id])
	}
	for _, key := range a.list("keys") {
		cancel.Names = append(cancel.Names, &statepb.TimerName{KeyToken: filter.KeyToken(key)})
	}
	result, err := s.propose(a, &statepb.Command{Kind: &statepb.Command_Cancel{Cancel: cancel}})
	for i, outcome := range result.GetCancelled() {
		line := fmt.Sprintf("cancelled %d", outcome.Count)
		if outcome.Fault != nil {
			line = outcome.Fault.Message
		} else if outcome.Repeat {
			line += " before"
		}
		lines = append(lines, append(a.list("ids"), a.list("keys")...)[i]+": "+line)
	}
	return lines, err
}

// list prints a line for each page.
func (s *script) list(a args) (lines []string, err error) {
	request := &apipb.TimersRequest{
		Topic: a.text("topic"), Key: a.text("key"), Limit: a.number("limit", 0),
		FromMs: a.stamp("from"), ToMs: a.stamp("to"),
	}
	for {
		page, next, err := s.Query().Timers(request)
		names := []string{}
		for _, pending := range page {
			listed, err := s.Query().ReadTimer(pending.Position, pending.Due)
			s.must(err)
			names = append(names, fmt.Sprint(listed.MessageId, "@", since(listed.DueMs), listed.Keys))
		}
		if lines, request.Page = append(lines, fmt.Sprint(names)), next; next == "" {
			return lines, err
		}
	}
}

func (s *script) drive() (lines []string) {
	before := s.gauges().TimersPending
	if s.fireDue() > 0 {
		lines = append(lines, fmt.Sprintf("fired %d", before-s.gauges().TimersPending))
	}
	if ticked := s.tickDue(); ticked > 0 {
		lines = append(lines, fmt.Sprintf("ticked %d", ticked))
	}
	if moved := s.deadLetterDue(); moved > 0 {
		lines = append(lines, fmt.Sprintf("dead-lettered %d", moved))
	}
	expired, unread := testutil.ToFloat64(s.set.Expired), testutil.ToFloat64(s.set.ExpiredUnread)
	s.expireDue()
	if expired = testutil.ToFloat64(s.set.Expired) - expired; expired > 0 {
		lines = append(lines, fmt.Sprintf("expired %v, unread %v", expired, testutil.ToFloat64(s.set.ExpiredUnread)-unread))
	}
	cleanup, err := s.Plan().DueCleanup(s.now, func(_, client string) bool { return strings.HasPrefix(client, "silent") })
	s.must(err)
	silent, err := s.Plan().SilentClients(s.now, func(quiet plan.QuietClient) bool {
		return strings.HasPrefix(quiet.ClientID, "silent") && quiet.Idle >= quiet.Timeout
	})
	if s.must(err); len(silent) > 0 {
		cleanup = &statepb.Cleanup{Lapsed: cleanup.GetLapsed(), SilentClients: silent}
	}
	if cleanup != nil {
		result := s.do(&statepb.Command{Term: s.term, Kind: &statepb.Command_Cleanup{Cleanup: cleanup}})
		lines = append(lines, fmt.Sprintf("cleaned up %d", result.Count))
	}
	if lines == nil {
		return []string{"nothing"}
	}
	return lines
}

func (s *script) show(a args) ([]string, error) {
	switch {
	case a.HasArg("holder"):
		_, holder, err := s.Query().Readers(a.text("holder"), s.now)
		return []string{fmt.Sprintf("group=%s messages=%d overdue=%d", holder.GetGroup(), holder.GetMessages(), holder.GetOverdue())}, err
	case a.HasArg("clients"):
		return s.showClients(a.text("clients"))
	case a.HasArg("filters"):
		return s.showFilters(a.text("filters"))
	case a.HasArg("topic"):
		topic, err := s.Query().Topic(a.text("topic"))
		return []string{fmt.Sprintf("%v pending=%d", s.ids(a.text("topic")), topic.GetTimersPending())}, err
	case a.HasArg("group"):
		group, err := s.Query().Group(a.text("group"), s.now)
		lines := []string{fmt.Sprintf("backlog=%d in-flight=%d dead-letters=%d oldest=%s",
			group.GetBacklog(), group.GetInFlight(), group.GetDeadLetters(), since(epoch+group.GetOldestAgeMs()))}
		page, _ := s.Query().DeadLetters(&apipb.DeadLettersRequest{Group: a.text("group")})
		topic := page.TopicID
		for _, at := range page.Letters {
			letter, err := s.Query().Read(topic, at)
			s.must(err)
			lines = append(lines, fmt.Sprintf("dead: %s from %s offset=%d attempts=%d",
				s.idAt(topic, at), letter.Origin.Topic, letter.Origin.Offset, letter.Origin.Attempts))
			if letter.Origin.ClientId != "" {
				lines[len(lines)-1] += " client=" + letter.Origin.ClientId
			}
		}
		return lines, err
	case a.HasArg("members"):
		var names []string
		for _, member := range s.Members() {
			names = append(names, member.Id+"="+member.Name)
		}
		return []string{fmt.Sprint(names)}, nil
	default:
		gauges := s.gauges()
		return []string{fmt.Sprintf("topics=%d groups=%d timers=%d subscriptions=%d tombstones=%d",
			gauges.Topics, gauges.Groups, gauges.TimersPending, gauges.LiteSubscriptions, gauges.LiteTombstones)}, nil
	}
}

// lite prints the notices, and then what the client has of the names a, b and c.
func (s *script) lite(a args) (lines []string, err error) {
	if a.HasArg("action") {
		action := apipb.LiteAction_value["LITE_ACTION_"+strings.ToUpper(a.text("action"))]
		result, err := s.propose(a, &statepb.Command{Kind: &statepb.Command_SyncLite{SyncLite: &apipb.SyncLiteRequest{
			Topic: a.text("topic"), Group: a.text("group"), ClientId: a.text("client"),
			Action: apipb.LiteAction(action), LiteTopics: a.list("names"), Start: a.liteStart(),
		}}})
		if err != nil {
			return nil, err
		}
		for _, eviction := range result.Evictions {
			lines = append(lines, fmt.Sprintf("notify %s of %s", eviction.ClientId, eviction.LiteTopic))
		}
	}
	group, _ := s.state.Catalog.Groups.Get(a.text("group"))
	client, holds, tombstones := lite.Client{Group: group.Id, ID: a.text("client")}, []string{}, []string{}
	for _, name := range []string{"a", "b", "c"} {
		if s.state.Subscriptions.Subscribed(client, name) {
			holds = append(holds, name)
		}
		if s.state.Subscriptions.Evicted(client, name) {
			tombstones = append(tombstones, name)
		}
	}
	return append(lines, fmt.Sprintf("%s holds=%v tombstones=%v", client.ID, holds, tombstones)), nil
}
