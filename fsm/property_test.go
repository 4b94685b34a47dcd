package fsm

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

var (
	firstSeed = flag.Uint64("first-seed", 1, "a simulation's first seed")
	seedCount = flag.Uint64("seeds", defaultSeeds, "how many seeds a long simulation runs")

	topicNames = []string{"t", "u"}
	groupNames = []string{"all", "red", "once"}
)

const defaultSeeds, simulationSteps = 10, 800

// TestAgainstAModel runs random commands on two replicas that crash, take
// checkpoints, install each other's snapshots and swap the lead.
func TestAgainstAModel(t *testing.T) { runFirstSeed(t, simulate) }

func simulate(t *testing.T, seed uint64, done events) {
	s := newSimulation(t, seed, done)
	for range simulationSteps {
		s.step()
	}
	s.compare()
	s.agreesWith(s.follower)
}

func TestLongAgainstAModel(t *testing.T) {
	done := runSeeds(t, simulate)
	done.require(t,
		"duplicate", "fired", "redelivered", "acked", "ack refused", "changed", "dead-lettered", "crash", "install", "fail-over",
		"cancelled in the wheel", "cancelled beyond the wheel", "cancelled by key", "cancel repeated", "cancel refused",
		"replaced", "replaced several", "replace repeated", "moved by key",
		"moved", "move refused", "expired", "compacted", "deleted", "fire command lost", "install under a wheel",
		"ticked", "ticked late", "tick repeated", "ticks missed", "retimed when overdue", "triggered", "deleted with schedules", "schedules swept",
	)
}

// events counts what happened, over all the seeds.
type events map[string]int

// runFirstSeed is the quick form of a simulation's TestLong, which runs every seed and requires
// every event.
func runFirstSeed(t *testing.T, run func(t *testing.T, seed uint64, done events)) {
	t.Parallel()
	run(t, *firstSeed, make(events))
}

// runSeeds runs a simulation on each seed that the flags name.
func runSeeds(t *testing.T, run func(t *testing.T, seed uint64, done events)) events {
	t.Parallel() // Much of its time is spent waiting for fsync.
	done := make(events)
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { run(t, seed, done) })
	}
	return done
}

func (done events) require(t *testing.T, wanted ...string) {
	t.Helper()
	for _, event := range wanted {
		if done[event] == 0 {
			t.Errorf("no run had the event %q", event)
		}
	}
}

type simulation struct {
	*rig
	follower *rig
	random   *rand.Rand
	model    *model
	done     events
	sends    int
	// handed is the latest deliveries, stale ones too.
	handed      []handed
	deadLetters map[string][]string
	// scheduled is the latest delayed messages, whatever became of them.
	scheduled []scheduled
	planned   *plannedTicks
}

type handed struct {
	claim     *statepb.Claim
	topicName string
	topic     *modelTopic
	group     string
	status    *status
	attempt   uint32
}

func newSimulation(t testing.TB, seed uint64, done events) *simulation {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{
		rig: newRig(t, 256<<random.IntN(8)), follower: newRig(t, 256<<random.IntN(8)),
		random: random, done: done, deadLetters: make(map[string][]string),
		model: &model{window: 3000, cancelMemory: 2000, topics: make(map[string]*modelTopic), schedules: make(map[string]*modelSchedule), groups: map[string]modelGroup{
			"all": {maxAttempts: 3}, "red": {maxAttempts: 2, tag: "red"}, "once": {maxAttempts: 1},
		}},
	}
	s.propose(&statepb.Command{Kind: &statepb.Command_SetSettings{SetSettings: &apipb.Settings{DedupWindowMs: &s.model.window, CancelMemoryMs: &s.model.cancelMemory}}})
	for _, name := range groupNames {
		s.propose(&statepb.Command{Kind: &statepb.Command_CreateGroup{CreateGroup: &apipb.GroupRequest{
			Name: name, Config: &apipb.GroupConfig{MaxAttempts: new(s.model.groups[name].maxAttempts)},
		}}})
	}
	return s
}

func (s *simulation) propose(command *statepb.Command) *statepb.Result {
	s.t.Helper()
	s.model.advance(s.now)
	return s.do(command)
}

func (s *simulation) intN(n int) int { return s.random.IntN(n) }

func pick[T any](s interface{ intN(int) int }, from ...T) T { return from[s.intN(len(from))] }

func (s *simulation) step() {
	s.now += pick[int64](s, 0, 0, 1, 1, 20, 20, 150, 400, -300)
	if s.random.IntN(100) < 88 {
		pick(s, s.send, s.send, s.send, s.receive, s.receive, s.receive, s.ack, s.ack, s.change, s.drive, s.drive,
			s.cancel, s.cancelByKey, s.reschedule, s.rescheduleByKey, s.putSchedule, s.fireLate)()
		return
	}
	pick(s, s.checkpointBusily, s.checkpointBusily, s.crashOne, s.installSnapshot, s.failOver, s.compare, s.compare, s.deleteTopic,
		s.configure, s.configure, s.compactOne, s.compactOne, s.compactOne, s.loseFireCommand, s.depose, s.deleteSchedule, s.trigger)()
}

func (s *simulation) send() {
	topic := pick(s, topicNames...)
	var messages []*apipb.Message
	for range 1 + s.random.IntN(5) {
		s.sends++
		message := &apipb.Message{Id: fmt.Sprint("m", s.sends-pick(s, 0, 0, 0, s.random.IntN(60))), Tag: pick(s, "", "red", "blue")}
		switch s.random.IntN(3) {
		case 0: // In the past, in the wheel or beyond it.
			message.DueMs = new(s.now + pick[int64](s, -5, 0, 1, 20, 700, 1500, 9000))
			message.Keys = pick(s, nil, []string{s.key()}, []string{s.key(), s.key()})
			if len(message.Keys) > 0 && s.random.IntN(3) == 0 {
				limits.NameReplaceKey(message, pick(s, message.Keys...))
			}
		case 1:
			message.MessageGroup = pick(s, "x", "y")
		}
		messages = append(messages, message)
	}
	result := s.propose(produce(topic, messages...))
	for i, stored := range result.Stored {
		m := messages[i]
		message := &modelMessage{id: m.Id, tag: m.Tag, order: m.MessageGroup, due: m.GetDueMs(), keys: m.Keys, replaces: limits.NamedReplaceKey(m)}
		first := s.model.send(topic, message)
		duplicate := first != message
		if !duplicate && m.DueMs != nil {
			name := &statepb.TimerName{TopicId: result.TopicId, Position: stored.Position}
			s.scheduled = append(s.scheduled[max(0, len(s.scheduled)-20):], scheduled{name, topic, s.model.topics[topic], message})
		}
		if stored.Duplicate != duplicate || stored.Replaced != uint64(first.replaced) {
			s.t.Fatalf("send %s gave %v; want duplicate %v, and %d replaced", m.Id, stored, duplicate, first.replaced)
		}
		s.count("replaced", message.replaced > 0)
		s.count("replaced several", message.replaced > 1)
		s.count("replace repeated", duplicate && limits.Replaces(m))
		s.count("duplicate", duplicate)
	}
}

func (s *simulation) count(event string, happened bool) {
	if happened {
		s.done[event]++
	}
}

func (s *simulation) receive() {
	topic, group := pick(s, topicNames...), pick(s, groupNames...)
	count, invisible := 1+s.random.IntN(8), pick[int64](s, 100, 500, 4000)
	tags, err := filter.Tags(s.model.groups[group].tag)
	s.must(err)
	result := s.propose(&statepb.Command{Kind: &statepb.Command_Lease{Lease: &statepb.Lease{
		Topic: topic, Group: group, MaxMessages: uint32(count), InvisibleMs: invisible, Filter: &statepb.Filter{TagHashes: tags},
	}}})
	statuses := s.model.receive(topic, group, count, invisible)
	var got, want []string
	for _, at := range result.Leased {
		got = append(got, fmt.Sprint(s.idAt(result.TopicId, at), "@", at.Offset, "#", at.Attempt))
	}
	for _, f := range statuses {
		want = append(want, fmt.Sprint(f.message.id, "@", f.offset, "#", f.attempt))
		s.count("redelivered", f.attempt > 1)
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("%s received %v from %s, want %v", group, got, topic, want)
	}
	for i, f := range statuses {
		s.handed = append(s.handed, handed{claimOf(result, result.Leased[i]), topic, s.model.topics[topic], group, f, f.attempt})
	}
	s.handed = s.handed[max(0, len(s.handed)-40):]
}

func (s *simulation) exists(h handed) bool { return s.model.topics[h.topicName] == h.topic }

func (s *simulation) current(h handed) bool {
	return s.exists(h) && h.status.kind == leased && h.status.attempt == h.attempt
}

func (s *simulation) ack() {
	var chosen []handed
	command := &statepb.Ack{}
	for range min(len(s.handed), 1+s.random.IntN(8)) {
		h := pick(s, s.handed...)
		chosen, command.Claims = append(chosen, h), append(command.Claims, h.claim)
	}
	for i, verdict := range s.propose(&statepb.Command{Kind: &statepb.Command_Ack{Ack: command}}).Acks {
		h := chosen[i]
		if s.current(h) {
			s.model.finish(h.topic, h.group, h.status, acked)
		}
		want := s.exists(h) && h.status.kind == acked
		if err := fault.Decode(verdict); (err == nil) != want {
			s.t.Fatalf("ack of %s by %s: %v; its fate is %+v", h.status.message.id, h.group, err, h.status)
		}
		s.count("acked", want)
		s.count("ack refused", !want)
	}
}

func (s *simulation) change() {
	if len(s.handed) == 0 {
		return
	}
	h, invisible := pick(s, s.handed...), pick[int64](s, 0, 300, 6000)
	s.model.advance(s.now)
	_, err := s.try(&statepb.Command{Kind: &statepb.Command_ChangeInvisible{
		ChangeInvisible: &statepb.ChangeInvisible{Claim: h.claim, InvisibleMs: invisible},
	}})
	if (err == nil) != s.current(h) {
		s.t.Fatalf("change of %s: %v; its fate is %+v", h.status.message.id, err, h.status)
	}
	if err == nil {
		h.status.until = s.model.clock + invisible
		s.count("changed", true)
	}
}

func (s *simulation) drive() {
	s.propose(barrier())
	s.count("fired", s.fireDue() > 0)
	s.model.fire()
	s.wantNothingHealed()
	s.driveSchedules()
	s.count("dead-lettered", s.deadLetterDue() > 0)
	for _, group := range groupNames {
		for _, topic := range s.model.topics {
			s.deadLetters[group] = append(s.deadLetters[group], s.model.deadLetter(topic, group)...)
		}
	}
	s.count("expired", s.expireDue() > 0)
	for _, topic := range s.model.topics {
		s.model.expire(topic)
	}
}

func (s *simulation) deleteTopic() {
	if name := pick(s, topicNames...); s.model.topics[name] != nil && s.random.IntN(3) == 0 {
		s.propose(&statepb.Command{Kind: &statepb.Command_DeleteTopic{DeleteTopic: &apipb.Name{Name: name}}})
		delete(s.model.topics, name)
		s.count("deleted", true)
		s.count("deleted with schedules", s.model.deleteSchedulesOf(name))
	}
}

func (s *simulation) checkpointBusily() {
	s.checkpoint(s.send, s.receive, s.ack, s.drive, s.cancel, s.compactOnce)
}

func (s *simulation) crashOne() {
	if s.random.IntN(2) == 0 {
		s.follower.follow(s.rig)
	}
	pick(s, s.rig, s.follower).crash(s.random)
	s.count("crash", true)
}

func (s *simulation) installSnapshot() {
	s.follower.install(s.rig, s.checkpoint(s.send))
	s.count("install", true)
}

func (s *simulation) failOver() {
	s.follower.follow(s.rig)
	s.follower.now, s.follower.term = s.now, s.term+1
	s.rig, s.follower = s.follower, s.rig
	s.count("fail-over", true)
}

func (s *simulation) compare() {
	s.propose(barrier())
	s.compareSchedules()
	var pending uint64
	for name, topic := range s.model.topics {
		var want []string
		for _, message := range topic.visible[topic.first:] {
			want = append(want, message.id)
		}
		if got := s.ids(name); !slices.Equal(got, want) {
			s.t.Fatalf("topic %s holds %v, want %v", name, got, want)
		}
		s.compareTimers(name, topic)
		pending += uint64(len(topic.timers))
	}
	if got := s.gauges().TimersPending; got != pending {
		s.t.Fatalf("%d timers are pending, want %d", got, pending)
	}
	for _, name := range groupNames {
		group, err := s.Query().Group(name, s.now)
		s.must(err)
		if backlog, inFlight := s.model.progress(name); group.Backlog != backlog || group.InFlight != inFlight {
			s.t.Fatalf("group %s has %v, want a backlog of %d and %d in flight", name, group.Topics, backlog, inFlight)
		}
		// Topics are dead-lettered in no set order.
		got, want := slices.Sorted(slices.Values(s.ids(limits.DeadLetterPrefix+name))), slices.Sorted(slices.Values(s.deadLetters[name]))
		if !slices.Equal(got, want) {
			s.t.Fatalf("group %s has the dead letters %v, want %v", name, got, want)
		}
	}
	if s.random.IntN(3) == 0 {
		s.agreesWith(s.follower)
	}
}
