package fsm

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/ferrymq/ferry/fsm/plan"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// deadLetterTopic is the one dead-letter topic that a group reads.
	deadLetterTopic = limits.DeadLetterPrefix + "plain"
	memory          = 4000
	commonKey       = "every"
)

var (
	// The group late starts as an ordinary one, and is bound and unbound.
	teamNames   = []string{"late", "medic", "owned", "plain", "shared"}
	streamNames = []string{"t", "u", deadLetterTopic}
	clientNames = []string{"ann", "bob", "cy"}
	liteNames   = []string{"a", "b", "c", "d"}
	backoff     = []int64{200, 900}
	// pairs are the topics and groups that are polled.
	pairs = [][2]string{
		{"t", "plain"}, {"t", "plain"}, {"u", "plain"}, {"t", "late"}, {"u", "late"}, {deadLetterTopic, "medic"},
		{"t", "shared"}, {"t", "shared"}, {"t", "owned"}, {"t", "owned"},
	}
)

// TestConsumersAgainstAModel is TestAgainstAModel for every kind of message and
// consumer. Only the leader is queried, and every command has a request id, which
// puts its result in the state hash. So the hashes agree only if queries, and the
// caches that they fill, change no result. One seed in four runs at the first
// feature level, whose behaviour a cluster keeps until its last node is upgraded.
func TestConsumersAgainstAModel(t *testing.T) { runFirstSeed(t, simulateConsumers) }

func simulateConsumers(t *testing.T, seed uint64, done events) {
	s := newConsumers(t, seed, done)
	for range 1500 {
		s.step()
	}
	s.compare()
	s.agreesWith(s.follower)
	s.agreesWith(newRig(t, 1<<20))
	s.deleteEverything()
}

func TestLongConsumersAgainstAModel(t *testing.T) {
	done := runSeeds(t, simulateConsumers)
	done.require(t,
		"crash", "install", "fail-over", "compacted", "topic deleted", "group deleted",
		"overtaken", "redelivered", "tag filter", "SQL filter", "poll repeated", "repeat outlived its leases",
		"acked", "ack refused", "changed", "nacked", "suspended", "renewed", "released", "farewell",
		"dead-lettered", "rejected", "reject ignored", "skipped", "skip refused", "reset", "reset to a time",
		"redriven", "revived", "purged", "stranded", "stranded by a binding", "taken twice",
		"committed", "rolled back", "decision repeated", "decision refused", "no such transaction", "checked", "parked", "parked one ended",
		"LITE_ACTION_ADD", "LITE_ACTION_REMOVE", "LITE_ACTION_REPLACE", "LITE_ACTION_REMOVE_ALL", "sync unchanged", "over quota",
		"taken over", "name refused", "bound after polling", "unbound", "lite client lapsed", "several heads",
		"offset back", "offset on", "tail back", "tail on", "time back", "time on", "lite topic deleted", "lite topic idle", "expired",
		"left for another filter", "filter forgotten", "crowded", "released unblamed", "released blamed", "expired behind a kept message", "topic forgotten",
		"run in a message group", "run in a lite topic", "run behind a retry", "acked out of order", "failed in mid-run", "rejected in mid-run",
		"run extended", "run released",
		"woken", "woken in a lite group", "slept through a change", "slept until a lease ran out", "found a half message",
	)
	for _, kind := range []fmt.Stringer{
		timedOut, nacked, released, wasSuspended, consumerLeft, rejected, wasAcked, wasSkipped, deadLettered, redriven, purged,
		apipb.Removal_REMOVAL_ROLLED_BACK, apipb.Removal_REMOVAL_PURGED,
	} {
		done.require(t, kind.String())
	}
	// Look-ups must have found a message in each state that a group without broadcast has.
	states := maps.Clone(apipb.GroupState_name)
	delete(states, int32(apipb.GroupState_GROUP_STATE_NO_CLIENT))
	done.require(t, slices.Collect(maps.Values(states))...)
}

// consumers borrows the replicas of a simulation, and their faults.
type consumers struct {
	*simulation
	world    *world
	requests int
	// These have the latest of each, stale ones too.
	receipts []*receipt
	polls    []*pastPoll
	halves   []*half

	waitingPolls []waitingPoll
	changes      []Change
}

// receipt is one delivery.
type receipt struct {
	claim  *statepb.Claim
	reader *reader
	offset int
}

func (t *receipt) deliveryState() *deliveryState { return t.reader.deliveries[t.offset] }

type pastPoll struct {
	pollModel pollModel
	command   *statepb.Command
	receipts  []*receipt
	clock     int64
}

func latest[T any](list []T, count int) []T { return list[max(0, len(list)-count):] }

func newConsumers(t *testing.T, seed uint64, done events) *consumers {
	random, time := rand.New(rand.NewPCG(seed, 1)), &model{}
	s := &consumers{
		simulation: &simulation{
			rig: newRig(t, 16<<10<<random.IntN(4)), follower: newRig(t, 16<<10<<random.IntN(4)), random: random, done: done, model: time,
		},
		world: &world{model: time, level3: seed%4 != 0, topicModels: make(map[string]*topicModel), groups: make(map[string]*groupModel)},
	}
	s.listen()
	if s.world.level3 {
		s.propose(upgrade())
	}
	s.propose(&statepb.Command{Kind: &statepb.Command_SetSettings{SetSettings: &apipb.Settings{
		DedupWindowMs: new(int64(1000)), CancelMemoryMs: new(int64(memory)), LiteSubscriptionTimeoutMs: new(int64(liteTimeout)),
		TxnCheckAfterMs: new(int64(checkAfter)), TxnCheckEveryMs: new(int64(checkEvery)),
	}}})
	for _, name := range teamNames {
		s.createGroup(name)
	}
	return s
}

func (s *consumers) attempt(command *statepb.Command) (*statepb.Result, error) {
	s.t.Helper()
	if s.requests++; command.RequestId == nil {
		command.RequestId = []byte(strconv.Itoa(s.requests))
	}
	s.world.advance(s.now)
	return s.try(command)
}

func (s *consumers) propose(command *statepb.Command) *statepb.Result {
	s.t.Helper()
	result, err := s.attempt(command)
	s.must(err)
	return result
}

func (s *consumers) same(what string, got, want any) {
	s.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		s.t.Fatalf("at index %d, %s:\n got %v\nwant %v", s.Applied(), what, got, want)
	}
}

func (s *consumers) step() {
	s.now += pick[int64](s, 0, 0, 1, 1, 20, 20, 150, 300, -200)
	if s.intN(150) == 0 {
		s.now += hour / 3
	}
	switch roll := s.intN(1000); {
	case roll < 720:
		pick(s, s.send, s.send, s.receive, s.receive, s.receive, s.receive, s.ack, s.ack, s.change, s.sync, s.drive)()
	case roll < 950:
		s.settle()
		pick(s, s.repeatPoll, s.renew, s.leave, s.reject, s.skip, s.skip, s.takeLetters, s.takeLetters, s.endTransaction, s.check, s.lookUp)()
	case roll < 992:
		s.settle()
		pick(s, s.reset, s.reset, s.deleteLiteTopic, s.configure, s.configure, s.unbind, s.forget, s.deleteOne, s.compare, s.compare)()
	default:
		pick(s, s.checkpointBusily, s.crashOne, s.installSnapshot, s.failOver, s.compactOne)()
		s.listen()
	}
	s.checkSleepers()
	for range s.intN(3) {
		// Looking far ahead must leave nothing in a cache that is wrong for now.
		s.peek(pick(s, pairs...), pick(s, clientNames...), s.now+pick[int64](s, 0, 0, 0, 5000))
	}
}

func (s *consumers) checkpointBusily() { s.checkpoint(s.send, s.receive, s.sync, s.ack, s.drive) }

func (s *consumers) installSnapshot() {
	s.follower.install(s.rig, s.checkpoint(s.send, s.receive))
	s.count("install", true)
}

func (s *consumers) createGroup(name string) {
	g := &groupModel{
		name: name, maxAttempts: pick[uint32](s, 1, 2, 3), exclusive: name == "owned",
		starts: make(map[*topicModel]int), members: make(map[string]*member),
	}
	if name == "owned" || name == "shared" {
		g.parent = "t"
	}
	startLatest := s.intN(2) == 0
	g.startLatest = startLatest
	for _, topic := range s.world.topicModels {
		if startLatest {
			g.starts[topic] = len(topic.copies)
		}
	}
	s.world.groups[name] = g
	s.world.tieToParent(g)
	s.propose(&statepb.Command{Kind: &statepb.Command_CreateGroup{CreateGroup: &apipb.GroupRequest{Name: name, Config: &apipb.GroupConfig{
		MaxAttempts: &g.maxAttempts, BackoffMs: backoff, StartLatest: &startLatest,
		LiteParent: &g.parent, Exclusive: &g.exclusive, LiteQuota: new(uint32(liteQuota)),
	}}}})
}

func (s *consumers) deleteTopic(name string) {
	s.propose(&statepb.Command{Kind: &statepb.Command_DeleteTopic{DeleteTopic: &apipb.Name{Name: name}}})
	delete(s.world.topicModels, name)
	for _, g := range s.world.groups {
		if g.parent == name {
			clear(g.members)
		}
	}
}

func (s *consumers) deleteGroup(name string) {
	s.propose(&statepb.Command{Kind: &statepb.Command_DeleteGroup{DeleteGroup: &apipb.Name{Name: name}}})
	delete(s.world.topicModels, limits.DeadLetterPrefix+name)
	for _, topic := range s.world.topicModels {
		s.world.untie(topic, s.world.groups[name])
	}
	delete(s.world.groups, name)
}

func (s *consumers) forget() {
	pair := pick(s, []string{"t", "plain"}, []string{"u", "plain"}, []string{"t", "late"}, []string{"u", "late"})
	r := s.world.existing(pair[0], pair[1])
	if r == nil || !s.world.level3 {
		return
	}
	s.propose(&statepb.Command{Kind: &statepb.Command_Forget{Forget: &apipb.ForgetRequest{Topic: pair[0], Group: pair[1]}}})
	if r.lite() {
		s.world.bind(r.groupModel, "")
	}
	if s.world.untie(r.topicModel, r.groupModel); r.groupModel.startLatest {
		r.groupModel.starts[r.topicModel] = len(r.topicModel.copies)
	}
	s.count("topic forgotten", true)
}

func (s *consumers) deleteOne() {
	if name := pick(s, "t", "u", "u", deadLetterTopic); s.intN(2) == 0 && s.world.topicModels[name] != nil {
		s.deleteTopic(name)
		s.count("topic deleted", true)
		return
	}
	name := pick(s, teamNames...)
	s.deleteGroup(name)
	s.createGroup(name)
	s.count("group deleted", true)
}

// deleteEverything takes the topics first or the groups first, and looks for what is left.
func (s *consumers) deleteEverything() {
	names := slices.Concat(teamNames, streamNames)
	s.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	for _, name := range names {
		if s.world.groups[name] != nil {
			s.deleteGroup(name)
		} else if s.world.topicModels[name] != nil {
			s.deleteTopic(name)
		}
	}
	s.now += memory + plan.RecentSlackMillis + 1
	s.cleanUp()
	s.wantTables("er") // The timer store's eras and the root are one row each.
}

func (s *consumers) configure() {
	topic := s.world.topicModels[pick(s, "t", "t", "u")]
	if topic == nil {
		return
	}
	topic.retention, topic.idle, topic.keepUnacked = pick[int64](s, 1500, 4000, 12_000), pick[int64](s, 0, 0, 1000, 6000), s.intN(2) == 0
	s.propose(&statepb.Command{Kind: &statepb.Command_UpdateTopic{UpdateTopic: &apipb.TopicRequest{
		Name: topic.name, Config: &apipb.TopicConfig{RetentionMs: &topic.retention, LiteIdleMs: &topic.idle, KeepUnacked: &topic.keepUnacked},
	}}})
}

func (s *consumers) send() {
	topic := pick(s, "t", "t", "t", "u")
	var messages []*apipb.Message
	for range 1 + s.intN(3) {
		s.sends++
		message := &apipb.Message{
			Id: fmt.Sprint("m", s.sends), Tag: pick(s, "", "red", "red"), Keys: []string{commonKey},
			Properties: pick(s, nil, map[string]string{"size": "1"}, map[string]string{"size": "9"}),
		}
		switch s.intN(10) {
		case 0, 1:
			message.Priority = new(pick[int32](s, 0, 1, 4, 9))
		case 2:
			message.MessageGroup = pick(s, "x", "y")
		case 3:
			message.Transactional, message.CheckAfterMs = true, pick(s, nil, new(int64(50)))
		case 4:
		default:
			message.LiteTopic = pick(s, liteNames...)
		}
		messages = append(messages, message)
		for len(messages) < 5 && message.MessageGroup+message.LiteTopic != "" && s.intN(3) == 0 { // So that runs are long.
			s.sends++
			message = message.CloneVT()
			message.Id = fmt.Sprint("m", s.sends)
			messages = append(messages, message)
		}
	}
	result := s.propose(produce(topic, messages...))
	for i, stored := range result.Stored {
		p := &messageCopy{Message: messages[i], topicModel: s.world.topicModel(topic), half: messages[i].Transactional}
		if s.same("half", stored.Half, p.half); p.half {
			s.world.log = append(s.world.log, p)
			s.halves = append(s.halves, &half{messageCopy: p, topicID: result.TopicId, position: stored.Position, since: s.world.clock})
		} else if s.world.publish(p.topicModel, p); p.liteTopicModel != nil {
			s.same("the lite offset", *stored.Offset, p.liteOffset)
		} else {
			s.same("the offset", *stored.Offset, p.offset)
		}
	}
}

func (s *consumers) readersOf(g *groupModel) (readers []*reader) {
	for _, name := range slices.Sorted(maps.Keys(s.world.topicModels)) {
		if r := s.world.existing(name, g.name); r != nil {
			readers = append(readers, r)
		}
	}
	return readers
}

func (s *consumers) reset() {
	pair := pick(s, pairs...)
	topic := s.world.topicModels[pair[0]]
	if topic == nil {
		return
	}
	request := &apipb.ResetRequest{Topic: pair[0], Group: pair[1], FromMs: pick(s, nil, new(int64), new(s.now-1000))}
	offset, exact := len(topic.copies), true
	if request.FromMs != nil {
		offset, exact = firstSince(topic.copies, topic.first, *request.FromMs)
	}
	if exact {
		s.propose(&statepb.Command{Kind: &statepb.Command_ResetGroup{ResetGroup: request}})
		s.world.reader(pair[0], pair[1]).startAt(offset)
		s.count("reset", true)
		s.count("reset to a time", offset > topic.first && offset < len(topic.copies))
	}
}

// drive does what the leader would by itself.
func (s *consumers) drive() {
	s.propose(barrier())
	s.deadLetters()
	s.expireDue()
	for _, topic := range s.world.topicModels {
		for again := true; again; {
			taken, idle := s.world.retain(topic), s.world.expireIdle(topic)
			s.count("expired", taken > 0)
			s.count("expired behind a kept message", taken > 0 && topic.first < len(topic.copies) && s.world.clock-topic.copies[topic.first].clock >= topic.retention)
			s.count("lite topic idle", idle > 0)
			again = idle > 0
		}
	}
	s.cleanUp()
}

func (s *consumers) cleanUp() {
	s.propose(barrier())
	silent := pick(s, clientNames...)
	command, err := s.Plan().DueCleanup(s.now, func(_, client string) bool { return client == silent })
	if s.must(err); command != nil {
		s.propose(&statepb.Command{Kind: &statepb.Command_Cleanup{Cleanup: command}})
		for _, h := range s.halves {
			h.forgotten = h.gone && s.world.clock-h.since > memory
		}
	}
	for _, g := range s.world.groups {
		if m := g.member(silent); len(m.holds) > 0 && s.world.clock-m.changed >= liteTimeout {
			delete(g.members, silent)
			s.count("lite client lapsed", true)
		}
		for _, m := range g.members {
			maps.DeleteFunc(m.tombstones, func(_ string, made int64) bool { return s.world.clock-made >= liteTimeout })
		}
	}
}
