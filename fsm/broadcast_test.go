package fsm

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/fsm/plan"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// TestABroadcastClientIsAGroupOfItsOwn takes ordinary groups, which the other models
// check, for its model. A client must get exactly what a group gets that is created at
// its join with --start latest, and deleted when it leaves. The broadcast side alone
// crashes, installs snapshots and fails over.
func TestABroadcastClientIsAGroupOfItsOwn(t *testing.T) { runFirstSeed(t, simulateBroadcast) }

func simulateBroadcast(t *testing.T, seed uint64, done events) {
	s := newBroadcastSimulation(t, seed, done)
	for range simulationSteps {
		s.step()
	}
	s.compare()
	for _, client := range s.connected() {
		s.dismiss(client)
	}
	s.do(&statepb.Command{Kind: &statepb.Command_DeleteGroup{DeleteGroup: &apipb.Name{Name: "all"}}})
	if left := s.tables(); strings.ContainsAny(left, "Bbcqs") || s.state.Queues.CursorCount() != 0 {
		t.Errorf("the group has left rows in the tables %q, and %d cursors", left, s.state.Queues.CursorCount())
	}
	s.agreesWith(s.follower)
}

func TestLongABroadcastClientIsAGroupOfItsOwn(t *testing.T) {
	done := runSeeds(t, simulateBroadcast)
	done.require(t, "joined before its poll", "joined by a poll", "redelivered", "acked", "ack refused", "released", "dead-lettered", "redriven",
		"stranded", "goodbye", "silence", "came back", "reset", "forgot", "unsubscribed", "deleted", "expired", "crash", "install", "fail-over")
}

// broadcastSimulation runs the broadcast group "all" on its rig, and a group for each client on plain.
type broadcastSimulation struct {
	*rig
	follower, plain *rig
	random          *rand.Rand
	done            events
	sends           int
	// tags has the filter of each client that is connected.
	tags   map[string]string
	left   map[string]bool
	handed [][2]*statepb.Claim
}

func twinConfig() *apipb.GroupConfig {
	return &apipb.GroupConfig{MaxAttempts: new(uint32(2)), BackoffMs: []int64{300}, StartLatest: new(true)}
}

func newBroadcastSimulation(t testing.TB, seed uint64, done events) *broadcastSimulation {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &broadcastSimulation{
		rig: newRig(t, 256<<random.IntN(8)), follower: newRig(t, 256<<random.IntN(8)), plain: newRig(t, 1<<20),
		random: random, done: done, tags: make(map[string]string), left: make(map[string]bool),
	}
	s.both(upgrade())
	config := twinConfig()
	config.Broadcast = new(true)
	s.do(createGroup("all", config))
	s.plain.do(createGroup("idle", nil))
	for _, topic := range topicNames {
		s.createTopic(topic)
	}
	return s
}

func createGroup(name string, config *apipb.GroupConfig) *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_CreateGroup{CreateGroup: &apipb.GroupRequest{Name: name, Config: config}}}
}

func tieGroup(name, topic string) *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_UpdateGroup{UpdateGroup: &apipb.GroupRequest{Name: name, Topics: []string{topic}}}}
}

func joinGroup(name, client string) *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_Join{Join: &statepb.Join{Group: name, ClientId: client}}}
}

func resetTo(group, client, topic string, from *int64) *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_ResetGroup{ResetGroup: &apipb.ResetRequest{Group: group, ClientId: client, Topic: topic, FromMs: from}}}
}

func (s *broadcastSimulation) intN(n int) int { return s.random.IntN(n) }

func (s *broadcastSimulation) both(command *statepb.Command) {
	s.do(command)
	s.plain.do(command)
}

func (s *broadcastSimulation) connected() []string { return slices.Sorted(maps.Keys(s.tags)) }

func (s *broadcastSimulation) createTopic(name string) {
	s.both(&statepb.Command{Kind: &statepb.Command_CreateTopic{CreateTopic: &apipb.TopicRequest{Name: name, Config: &apipb.TopicConfig{RetentionMs: new(int64(3000))}}}})
	s.do(tieGroup("all", name))
}

func (s *broadcastSimulation) advance(millis int64) {
	s.now += millis
	s.plain.now = s.now
	s.both(barrier())
}

func (s *broadcastSimulation) step() {
	s.advance(pick[int64](s, 0, 0, 1, 20, 150, 400, -300))
	if s.intN(100) < 85 {
		pick(s, s.send, s.send, s.receive, s.receive, s.receive, s.receive, s.ack, s.ack, s.change, s.drive, s.redrive)()
		return
	}
	pick(s, s.announce, s.announce, s.leave, s.leave, s.release, s.reset, s.rarely, s.compare, s.compare, s.disturb, s.disturb)()
}

func (s *broadcastSimulation) send() {
	var messages []*apipb.Message
	for range 1 + s.intN(4) {
		s.sends++
		message := &apipb.Message{Id: fmt.Sprint("m", s.sends), Tag: pick(s, "", "red", "blue")}
		switch s.intN(5) {
		case 0:
			message.DueMs = new(s.now + pick[int64](s, 1, 700, 1500))
		case 1:
			message.MessageGroup = pick(s, "x", "y")
		case 2:
			message.Priority = new(pick[int32](s, 1, 9))
		}
		messages = append(messages, message)
	}
	s.both(produce(pick(s, topicNames...), messages...))
}

// arrive picks a client, and makes its group on plain if it is new.
func (s *broadcastSimulation) arrive() (client string, isNew bool) {
	client = pick(s, "a", "b", "c", "d")
	if _, connected := s.tags[client]; connected {
		return client, false
	}
	if s.left[client] {
		s.done["came back"]++
	}
	s.tags[client] = pick(s, "*", "*", "red", "red||blue")
	s.plain.do(createGroup(client, twinConfig()))
	return client, true
}

func (s *broadcastSimulation) announce() {
	since, err := s.Plan().Moment(s.now + int64(s.intN(3)))
	s.must(err)
	client, isNew := s.arrive()
	join := joinGroup("all", client)
	if !s.left[client] && s.intN(2) == 0 { // Its join is late.
		s.advance(int64(s.intN(3)))
		s.send()
		join.GetJoin().Since = since
	}
	if s.do(join); isNew {
		s.done["joined before its poll"]++
	}
}

func (s *broadcastSimulation) receive() {
	client, isNew := s.arrive()
	if isNew {
		s.done["joined by a poll"]++
	}
	selection, err := filter.Of(&apipb.ReceiveRequest{TagFilter: s.tags[client]})
	s.must(err)
	poll := &statepb.Lease{
		Topic: pick(s, topicNames...), Holder: client, Filter: selection,
		MaxMessages: uint32(1 + s.intN(8)), InvisibleMs: pick[int64](s, 100, 500, 4000), Push: client >= "c",
	}
	var (
		got     [2][]string
		results [2]*statepb.Result
	)
	for side, r := range []*rig{s.rig, s.plain} {
		poll.Group = []string{"all", client}[side]
		command := &statepb.Command{Kind: &statepb.Command_Lease{Lease: poll}}
		peek, err := r.Plan().Peek(command, r.now)
		s.must(err)
		results[side] = r.do(command)
		if len(results[side].Leased) > 0 && peek.Where != (Change{}) && (peek.Ready == 0 || peek.Where.Group != results[side].GroupId) {
			s.t.Fatalf("a poll of %s would have waited with %+v, and there were messages", poll.Group, peek)
		}
		for _, at := range results[side].Leased {
			got[side] = append(got[side], fmt.Sprint(r.idAt(results[side].TopicId, at), "@", at.Offset, "#", at.Attempt))
		}
	}
	if !slices.Equal(got[0], got[1]) {
		s.t.Fatalf("client %s received %v from %s, and a group of its own %v", client, got[0], poll.Topic, got[1])
	}
	for i, at := range results[0].Leased {
		s.handed = append(s.handed[max(0, len(s.handed)-40):], [2]*statepb.Claim{claimOf(results[0], at), claimOf(results[1], results[1].Leased[i])})
		if at.Attempt > 1 {
			s.done["redelivered"]++
		}
	}
}

func (s *broadcastSimulation) ack() {
	for range min(len(s.handed), 1+s.intN(10)) {
		claims := pick(s, s.handed...)
		var codes [2]apipb.Code
		for side, r := range []*rig{s.rig, s.plain} {
			codes[side] = r.do(&statepb.Command{Kind: &statepb.Command_Ack{Ack: &statepb.Ack{Claims: claims[side : side+1]}}}).Acks[0].Code
		}
		if codes[0] != codes[1] {
			s.t.Fatalf("an ack of %v got %v, and in a group of its own %v", claims[0], codes[0], codes[1])
		}
		s.done[map[bool]string{true: "acked", false: "ack refused"}[codes[0] == 0]]++
	}
}

func (s *broadcastSimulation) change() {
	if len(s.handed) == 0 {
		return
	}
	claims, invisible, suspend := pick(s, s.handed...), pick[int64](s, 0, 300, 6000), s.intN(4) == 0
	var errs [2]error
	for side, r := range []*rig{s.rig, s.plain} {
		_, errs[side] = r.try(&statepb.Command{Kind: &statepb.Command_ChangeInvisible{
			ChangeInvisible: &statepb.ChangeInvisible{Claim: claims[side], InvisibleMs: invisible, Suspend: suspend},
		}})
	}
	if fault.CodeOf(errs[0]) != fault.CodeOf(errs[1]) {
		s.t.Fatalf("a change of %v got %v, and in a group of its own %v", claims[0], errs[0], errs[1])
	}
}

func (s *broadcastSimulation) drive() {
	for _, topic := range topicNames { // So it stands for the broadcast group's tie.
		s.plain.do(resetTo("idle", "", topic, nil))
	}
	s.done["dead-lettered"] += int(s.deadLetterDue())
	s.plain.deadLetterDue()
	s.done["expired"] += int(s.expireDue())
	s.plain.expireDue()
	// A timer that fires in the millisecond of a join may count as later.
	s.advance(1)
	s.fireDue()
	s.plain.fireDue()
	s.advance(1)
}

// letter is a dead letter, and the command that redrives it.
type letter struct {
	name string
	take *statepb.TakeDeadLetters
}

// lettersOf lists a client's dead letters in a group, by name.
func lettersOf(r *rig, group, client string) (letters []letter) {
	page, err := r.Query().DeadLetters(&apipb.DeadLettersRequest{Group: group})
	r.must(err)
	for _, at := range page.Letters {
		read, err := r.Query().Read(page.TopicID, at)
		if r.must(err); group == client || read.Origin.ClientId == client {
			letters = append(letters, letter{
				fmt.Sprint(read.Message.Id, " ", read.Origin.Topic, "@", read.Origin.Offset, "#", read.Origin.Attempts),
				&statepb.TakeDeadLetters{GroupId: page.GroupID, TopicId: page.TopicID, Offsets: []uint64{at.Offset}, Redrive: true},
			})
		}
	}
	slices.SortStableFunc(letters, func(a, b letter) int { return strings.Compare(a.name, b.name) })
	return letters
}

func (l letter) run(r *rig) (stranded bool) {
	return r.do(&statepb.Command{Kind: &statepb.Command_TakeDeadLetters{TakeDeadLetters: l.take}}).Letters[0].Stranded
}

func (s *broadcastSimulation) redrive() {
	for _, client := range s.connected() {
		mine, theirs := lettersOf(s.rig, "all", client), lettersOf(s.plain, client, client)
		if !slices.EqualFunc(mine, theirs, func(a, b letter) bool { return a.name == b.name }) {
			s.t.Fatalf("client %s has the dead letters %v, and a group of its own %v", client, mine, theirs)
		}
		if len(mine) > 0 && s.intN(2) == 0 && !mine[0].run(s.rig) {
			theirs[0].run(s.plain)
			s.done["redriven"]++
		}
	}
}

func (s *broadcastSimulation) leave() {
	if clients := s.connected(); len(clients) > 0 {
		s.dismiss(pick(s, clients...))
	}
}

func (s *broadcastSimulation) dismiss(client string) {
	if s.intN(2) == 0 {
		leave, err := s.Plan().Unregister("all", client, false)
		s.must(err)
		s.do(&statepb.Command{Kind: &statepb.Command_Leave{Leave: leave}})
		s.done["goodbye"]++
	} else {
		silent, err := s.Plan().SilentClients(s.now, func(quiet plan.QuietClient) bool { return quiet.ClientID == client })
		s.must(err)
		s.do(&statepb.Command{Term: s.term, Kind: &statepb.Command_Cleanup{Cleanup: &statepb.Cleanup{SilentClients: silent}}})
		s.done["silence"]++
	}
	s.plain.do(&statepb.Command{Kind: &statepb.Command_DeleteGroup{DeleteGroup: &apipb.Name{Name: client}}})
	delete(s.tags, client)
	s.left[client] = true
	for _, dead := range lettersOf(s.rig, "all", client) {
		if !dead.run(s.rig) {
			s.t.Fatalf("the dead letter %s of client %s, which has left, was redriven", dead.name, client)
		}
		dead.take.Redrive = false
		dead.run(s.rig)
		s.done["stranded"]++
	}
}

// release ends the leases of the push consumer d.
func (s *broadcastSimulation) release() {
	for _, r := range []*rig{s.rig, s.plain} {
		leave, err := r.Plan().DueLeave(func(_, client string) bool { return client == "d" })
		if s.must(err); leave != nil {
			s.done["released"] += int(r.do(&statepb.Command{Kind: &statepb.Command_Leave{Leave: leave}}).Count)
		}
	}
}

// readers lists the clients that have polled a topic.
func (s *broadcastSimulation) readers(topic string) []string {
	return slices.DeleteFunc(s.connected(), func(client string) bool {
		t, g, _ := s.plain.state.Catalog.Pair(topic, client)
		return s.plain.state.Queues.Cursor(g.Id, t.Id) == nil
	})
}

func (s *broadcastSimulation) reset() {
	topic, from, only := pick(s, topicNames...), pick(s, nil, new(s.now-1000)), ""
	clients := s.readers(topic)
	if len(clients) > 0 && s.intN(2) == 0 {
		only = pick(s, clients...)
		clients = []string{only}
	}
	if _, err := s.try(resetTo("all", only, topic, from)); (err == nil) != (len(clients) > 0) {
		s.t.Fatalf("a reset of the clients %v in %s: %v", clients, topic, err)
	}
	for _, client := range clients {
		s.plain.do(resetTo(client, "", topic, from))
		s.done["reset"]++
	}
}

// rarely deletes or forgets a topic.
func (s *broadcastSimulation) rarely() {
	topic := pick(s, topicNames...)
	forget := func(group string) *statepb.Command {
		return &statepb.Command{Kind: &statepb.Command_Forget{Forget: &apipb.ForgetRequest{Group: group, Topic: topic}}}
	}
	switch s.intN(4) {
	case 2:
		if clients := s.readers(topic); len(clients) > 0 {
			one := forget("all")
			one.GetForget().ClientId = pick(s, clients...)
			s.do(one)
			s.plain.do(forget(one.GetForget().ClientId))
			s.done["unsubscribed"]++
		}
	case 0:
		s.both(&statepb.Command{Kind: &statepb.Command_DeleteTopic{DeleteTopic: &apipb.Name{Name: topic}}})
		s.createTopic(topic)
		s.done["deleted"]++
	case 1:
		s.do(forget("all"))
		s.do(tieGroup("all", topic))
		for _, client := range s.connected() {
			s.plain.do(tieGroup(client, topic))
			s.plain.do(forget(client))
		}
		s.done["forgot"]++
	}
}

func (s *broadcastSimulation) disturb() {
	switch s.intN(4) {
	case 0:
		s.checkpoint(s.send, s.receive, s.leave)
	case 1:
		s.crash(s.random)
		s.done["crash"]++
	case 2:
		s.follower.install(s.rig, s.checkpoint(s.receive))
		s.done["install"]++
	default:
		s.follower.follow(s.rig)
		s.follower.now, s.follower.term = s.now, s.term+1
		s.rig, s.follower = s.follower, s.rig
		s.done["fail-over"]++
	}
}

func (s *broadcastSimulation) compare() {
	for _, topic := range topicNames {
		if got, want := s.ids(topic), s.plain.ids(topic); !slices.Equal(got, want) {
			s.t.Fatalf("retention has left %v in %s, and with a group for each client %v", got, topic, want)
		}
	}
	group, err := s.Query().Group("all", s.now)
	if s.must(err); len(group.BroadcastClients) != len(s.tags) || int(group.BroadcastClientCount) != len(s.tags) {
		s.t.Fatalf("the group has the clients %v, want %v", group.BroadcastClients, s.connected())
	}
	var inFlight uint64
	worst := make(map[string]uint64)
	for _, client := range group.BroadcastClients {
		own, err := s.plain.Query().Group(client.ClientId, s.now)
		s.must(err)
		for _, progress := range own.Topics {
			progress.Finished, worst[progress.Topic] = 0, max(worst[progress.Topic], progress.Backlog)
		}
		if inFlight += own.InFlight; !slices.EqualFunc(client.Topics, own.Topics, func(a, b *apipb.Progress) bool { return a.String() == b.String() }) {
			s.t.Fatalf("client %s is at %v, and a group of its own at %v", client.ClientId, client.Topics, own.Topics)
		}
	}
	lags, err := s.Query().GroupLag(s.now)
	if s.must(err); group.Backlog != worst["t"]+worst["u"] || group.InFlight != inFlight || lags[0].Backlog != group.Backlog || lags[0].OldestAgeMs != group.OldestAgeMs {
		s.t.Fatalf("the group is at %v and %+v, want the backlogs %v and %d in flight", group.Topics, lags[0], worst, inFlight)
	}
	if s.intN(3) == 0 {
		s.agreesWith(s.follower)
	}
}

func newBroadcastRig(t *testing.T) *rig {
	r := newRig(t, 1<<20)
	r.do(upgrade())
	r.do(createGroup("all", &apipb.GroupConfig{Broadcast: new(true)}))
	return r
}

func pollAs(group, client string) *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_Lease{Lease: &statepb.Lease{Topic: "t", Group: group, Holder: client, MaxMessages: 10, InvisibleMs: 1000}}}
}

// connect has so many clients poll a group, in one entry.
func (r *rig) connect(group string, count int) {
	var polls []*statepb.Command
	for i := range count {
		polls = append(polls, pollAs(group, fmt.Sprint("c", i)))
	}
	batch, _ := r.pack(polls...)
	r.must(r.commit(batch))
}

func TestBroadcastClientsAreBounded(t *testing.T) {
	t.Parallel()
	r := newBroadcastRig(t)
	refused := func(group, limit string) {
		t.Helper()
		_, early := r.Plan().Peek(pollAs(group, "one more"), r.now)
		_, polled := r.try(pollAs(group, "one more"))
		_, joined := r.try(joinGroup(group, "one more"))
		for _, err := range []error{early, r.Plan().CheckRoomToJoin(group), polled, joined} {
			if fault.CodeOf(err) != apipb.Code_LIMIT_REACHED || !strings.Contains(err.Error(), limit) {
				t.Fatalf("one client too many got %v", err)
			}
		}
	}
	r.connect("all", state.ClientsInGroup)
	refused("all", "the limit is 5000;")
	r.do(pollAs("all", "c0"))
	for i := range state.ClientsInCluster / state.ClientsInGroup {
		if r.do(createGroup(fmt.Sprint("g", i), &apipb.GroupConfig{Broadcast: new(true)})); i > 0 {
			r.connect(fmt.Sprint("g", i), state.ClientsInGroup)
		}
	}
	refused("g0", "the limit is 50000;")

	silent, err := r.Plan().SilentClients(r.now, func(plan.QuietClient) bool { return true })
	if r.must(err); len(silent) == 0 || len(silent) > state.CleanupRows {
		t.Fatalf("one cleanup takes %d clients", len(silent))
	}
	r.do(&statepb.Command{Kind: &statepb.Command_Cleanup{Cleanup: &statepb.Cleanup{SilentClients: silent}}})
	r.do(pollAs("g0", "one more"))
}

func TestASendWritesNothingForABroadcastClient(t *testing.T) {
	t.Parallel()
	written := func(clients int) int64 {
		r := newBroadcastRig(t)
		r.connect("all", clients)
		r.state.Flush()
		before := r.state.KV.DirtyBytes()
		r.do(produce("t", &apipb.Message{Id: "m"}))
		r.state.Queues.Flush()
		return r.state.KV.DirtyBytes() - before
	}
	if one, many := written(1), written(1000); many != one {
		t.Fatalf("a send writes %d keyed bytes with one client, and %d with 1,000", one, many)
	}
}

func TestASkipForManyClientsTakesSeveralCommands(t *testing.T) {
	t.Parallel()
	const clients = DeadLetterMessages + 1
	r := newBroadcastRig(t)
	r.connect("all", clients)
	r.do(produce("t", &apipb.Message{Id: "m"}))
	skip := &statepb.Command{RequestId: []byte("id"), Kind: &statepb.Command_Skip{Skip: &apipb.SkipRequest{Topic: "t", Group: "all", MessageId: "m"}}}
	if first, second := r.do(skip), r.do(skip); !first.Unfinished || second.Unfinished {
		t.Fatalf("the commands gave %v and %v", first, second)
	}
	if group, _ := r.Query().Group("all", r.now); group.Backlog != 0 || group.DeadLetters != clients {
		t.Fatalf("the group has a backlog of %d and %d dead letters", group.Backlog, group.DeadLetters)
	}
}

func TestARestoreKeepsABroadcastClientsPlace(t *testing.T) {
	t.Parallel()
	r := newBroadcastRig(t)
	r.do(produce("t", &apipb.Message{Id: "old"}))
	r.do(pollAs("all", "polled"))
	r.do(joinGroup("all", "joined"))
	r.do(produce("t", &apipb.Message{Id: "before"}))
	r.checkpoint()
	r.must(r.Close())
	var err error
	r.now += 24 * time.Hour.Milliseconds()
	r.snapshot, err = Fork(r.folder, ForkConfig{Manifest: r.snapshot, RestoredAt: time.UnixMilli(r.now)})
	r.must(err)
	r.open()

	silent, err := r.Plan().SilentClients(r.now, func(quiet plan.QuietClient) bool { return quiet.Idle >= quiet.Timeout })
	if r.must(err); len(silent) > 0 {
		t.Errorf("the time since the backup counts as the silence of %d clients", len(silent))
	}
	r.do(produce("t", &apipb.Message{Id: "after"}))
	for _, client := range []string{"polled", "joined"} {
		result := r.do(pollAs("all", client))
		if len(result.Leased) != 2 || r.idAt(result.TopicId, result.Leased[0]) != "before" {
			t.Errorf("client %s received %v", client, result.Leased)
		}
	}
}

func TestBroadcastWaitsForFeatureLevelThree(t *testing.T) {
	r := newRig(t, 1<<20)
	r.do(&statepb.Command{Kind: &statepb.Command_PutMember{PutMember: &apipb.Member{Id: "n", Name: "old", FeatureLevel: 2}}})
	for _, command := range []*statepb.Command{
		createGroup("g", &apipb.GroupConfig{Broadcast: new(true)}), createGroup("g", &apipb.GroupConfig{Broadcast: new(false)}),
		createGroup("g", &apipb.GroupConfig{BroadcastTimeoutMs: new(int64(1000))}), joinGroup("g", "c"), resetTo("g", "c", "t", nil),
		{Kind: &statepb.Command_Skip{Skip: &apipb.SkipRequest{ClientId: "c"}}},
	} {
		if err := r.CheckLevel(command); err == nil || !strings.Contains(err.Error(), "needs feature level 3, and the cluster is at 2; upgrade or remove: old") {
			t.Errorf("%v got %v", command, err)
		}
	}
}
