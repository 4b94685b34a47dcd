package fsm

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/fsm/plan"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const pullQueues = 2

// classicWorld is one group with classic push consumers and polling ones, which lose replies,
// commit late, fail messages and die.
type classicWorld struct {
	*rig
	random  *rand.Rand
	orderly bool
	// readers may share a queue, as during a rebalance, unless they are orderly.
	readers []*classicReader
	polled  []polledMessage
	// lateCommits are on their way.
	lateCommits []*statepb.Commit

	// queueOf has each message's queue, by topic offset.
	queueOf []uint32
	handled map[uint64]bool
}

// classicReader is what a client keeps for one queue.
type classicReader struct {
	name    *statepb.GroupQueue
	started bool
	next    uint64
	// buffer has topic offsets by queue offset.
	buffer map[uint64]uint64
}

type polledMessage struct {
	claim *statepb.Claim
	until int64
}

func TestPullsLoseNothingAndKeepOrder(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+max(*seedCount, 4); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newClassicWorld(t, seed)
			for range 400 {
				w.step()
				w.wantNoLoss()
			}
			w.drain()
			w.agreesWith(newRig(t, 1<<20))
		})
	}
}

func newClassicWorld(t *testing.T, seed uint64) *classicWorld {
	w := &classicWorld{rig: newRig(t, 1<<16), random: rand.New(rand.NewPCG(seed, 15)), orderly: seed%2 == 0, handled: map[uint64]bool{}}
	w.do(upgrade())
	w.do(&statepb.Command{Kind: &statepb.Command_CreateTopic{CreateTopic: &apipb.TopicRequest{Name: "t", Config: &apipb.TopicConfig{Queues: new(uint32(pullQueues))}}}})
	w.do(&statepb.Command{Kind: &statepb.Command_CreateGroup{CreateGroup: &apipb.GroupRequest{
		Name: "g", Config: &apipb.GroupConfig{MaxAttempts: new(uint32(1000)), Fifo: &w.orderly, BackoffMs: []int64{1000}},
	}}})
	w.do(&statepb.Command{Kind: &statepb.Command_JoinRoster{JoinRoster: &statepb.JoinRoster{
		Group: "g", Consumer: &statepb.Consumer{ClientId: "c", Subscriptions: []*statepb.Subscription{{Topic: "t"}}},
	}}})
	w.do(listQueues("t"))
	owners := 2
	if w.orderly {
		owners = 1
		w.do(&statepb.Command{Kind: &statepb.Command_LockQueues{LockQueues: &statepb.LockQueues{
			Group: "g", ClientId: "c", Queues: []*statepb.QueueName{{Topic: "t"}, {Topic: "t", Id: 1}},
		}}})
	}
	for range owners {
		for _, name := range []*statepb.GroupQueue{{Group: "g"}, {Group: "g", Topic: "t"}, {Group: "g", Topic: "t", Id: 1}} {
			w.readers = append(w.readers, &classicReader{name: name})
		}
	}
	return w
}

func (w *classicWorld) step() {
	reader := w.readers[w.random.IntN(len(w.readers))]
	switch n := w.random.IntN(100); {
	case n < 15:
		w.send()
	case n < 38:
		w.read(reader, w.random.IntN(6) == 0)
	case n < 62:
		w.work(reader, !w.orderly && w.random.IntN(4) == 0)
	case n < 69:
		if reader.started {
			w.lateCommits = append(w.lateCommits, &statepb.Commit{Queue: reader.name, Offset: reader.commitOffset()})
		}
	case n < 75:
		if len(w.lateCommits) > 0 {
			i := w.random.IntN(len(w.lateCommits))
			w.must(w.commitQueue(w.lateCommits[i]))
			w.lateCommits = slices.Delete(w.lateCommits, i, i+1)
		}
	case n < 78:
		reader.started = false
	case n < 85:
		w.poll()
	case n < 92:
		w.answerPoll(w.random.IntN(4) > 0)
	case n < 96:
		w.now += w.random.Int64N(3000)
	case n < 98:
		w.lapse()
	case n < 99:
		w.checkpoint()
	default:
		w.crash(w.random)
	}
}

func (w *classicWorld) send() {
	queue := w.random.Uint32N(pullQueues)
	message := &apipb.Message{Id: fmt.Sprint("m", len(w.queueOf)), Queue: &queue}
	switch kind := w.random.IntN(3); {
	case w.orderly:
	case kind == 0:
		message.MessageGroup = fmt.Sprint("k", w.random.IntN(2))
	case kind == 1:
		message.Priority = new(w.random.Int32N(3))
	}
	w.do(produce("t", message))
	w.queueOf = append(w.queueOf, queue)
}

func (r *classicReader) commitOffset() uint64 {
	return slices.Min(append(slices.Collect(maps.Keys(r.buffer)), r.next))
}

func (w *classicWorld) read(reader *classicReader, loseReply bool) {
	if !reader.started {
		position, err := w.Query().Position(&forwardpb.Queue{Topic: reader.name.Topic, Group: "g", Queue: reader.name.Id}, w.now)
		w.must(err)
		reader.started, reader.next, reader.buffer = true, *position.Offset, map[uint64]uint64{}
	}
	got, err := w.pull(&statepb.Pull{Queue: reader.name, From: reader.next, MaxMessages: 1 + w.random.Uint32N(4), Commit: new(reader.commitOffset())}, false)
	if w.must(err); loseReply {
		return
	}
	for _, leased := range got.leased {
		if leased.QueueOffset < reader.next || leased.QueueOffset >= got.next {
			w.t.Fatalf("a pull from %d to %d has offset %d", reader.next, got.next, leased.QueueOffset)
		}
		if reader.name.Topic != "" && w.queueOf[leased.Offset] != reader.name.Id {
			w.t.Fatalf("queue %d has offset %d, which was sent to another", reader.name.Id, leased.Offset)
		}
		reader.buffer[leased.QueueOffset] = leased.Offset
	}
	reader.next, reader.started = got.next, got.step != plan.PullMoved
}

func (w *classicWorld) work(reader *classicReader, fail bool) {
	waiting := slices.Sorted(maps.Keys(reader.buffer))
	if !reader.started || len(waiting) == 0 {
		return
	}
	at := waiting[0]
	if !w.orderly {
		at = waiting[w.random.IntN(len(waiting))]
	}
	if fail {
		w.do(&statepb.Command{Kind: &statepb.Command_SendBack{SendBack: &statepb.SendBack{Topic: "t", Group: "g", Offset: reader.buffer[at]}}})
	} else {
		w.handle(reader.buffer[at])
	}
	delete(reader.buffer, at)
}

// handle is an application's success.
func (w *classicWorld) handle(offset uint64) {
	for earlier := range offset {
		if w.orderly && w.queueOf[earlier] == w.queueOf[offset] && !w.handled[earlier] {
			w.t.Fatalf("offset %d was handled before %d, which is in the same queue", offset, earlier)
		}
	}
	w.handled[offset] = true
}

func (w *classicWorld) poll() {
	result := w.do(&statepb.Command{Kind: &statepb.Command_Lease{Lease: &statepb.Lease{Topic: "t", Group: "g", MaxMessages: 2, InvisibleMs: 2000}}})
	for _, leased := range result.Leased {
		w.polled = append(w.polled, polledMessage{claimOf(result, leased), w.now + 2000})
	}
}

func (w *classicWorld) answerPoll(succeed bool) {
	if len(w.polled) == 0 {
		return
	}
	i := w.random.IntN(len(w.polled))
	if message := w.polled[i]; succeed && w.now < message.until {
		w.handle(message.claim.Offset)
		w.do(&statepb.Command{Kind: &statepb.Command_Ack{Ack: &statepb.Ack{Claims: []*statepb.Claim{message.claim}}}})
	}
	w.polled = slices.Delete(w.polled, i, i+1)
}

// lapse leaves the readers as they are, since they may only have been cut off.
func (w *classicWorld) lapse() { w.lapseDue(func(_, _, _ string) bool { return true }) }

// wantNoLoss allows a failed message to be acked by a queue's other owner only once that one has handled it.
func (w *classicWorld) wantNoLoss() {
	topic, group, err := w.state.Catalog.Pair("t", "g")
	w.must(err)
	cursor := w.state.Queues.Cursor(group.Id, topic.Id)
	for offset := range uint64(len(w.queueOf)) {
		if cursor.Finished(offset) && !w.handled[offset] {
			w.t.Fatalf("offset %d is finished, and no consumer has handled it", offset)
		}
	}
}

// drain has either kind of consumer alone finish the backlog.
func (w *classicWorld) drain() {
	classic := w.random.IntN(2) == 0
	if !classic {
		w.lapse()
	}
	for range 4 * len(w.queueOf) {
		group, err := w.Query().Group("g", w.now)
		if w.must(err); group.Backlog == 0 {
			w.wantNoLoss()
			return
		}
		w.now += 2000
		if !classic {
			for w.poll(); len(w.polled) > 0; {
				w.answerPoll(true)
			}
			continue
		}
		for _, reader := range w.readers[:1+pullQueues] {
			for w.read(reader, false); reader.started && len(reader.buffer) > 0; {
				w.work(reader, false)
			}
		}
	}
	w.t.Fatal("the backlog is never finished")
}

// The lists span many chunks here, are built in steps, and are trimmed and swept.
func TestQueueOffsetsNameTheSameMessagesThroughRetention(t *testing.T) {
	const messages, stuck = 10_000, 700
	r := newRig(t, 1<<20)
	r.do(upgrade())
	r.do(&statepb.Command{Kind: &statepb.Command_CreateTopic{CreateTopic: &apipb.TopicRequest{Name: "t", Config: &apipb.TopicConfig{Queues: new(uint32(3)), RetentionMs: new(int64(1000))}}}})
	send := func(from, to int) {
		var batch []*apipb.Message
		for i := from; i < to; i++ {
			batch = append(batch, &apipb.Message{Id: fmt.Sprint(i)})
		}
		r.do(produce("t", batch...))
	}
	send(0, messages-500)
	if !r.do(listQueues("t")).Unfinished {
		t.Fatal("one command listed them all")
	}
	r.checkpoint()
	send(messages-500, messages)
	r.crash(rand.New(rand.NewPCG(1, 1)))
	queue := &statepb.GroupQueue{Topic: "t", Group: "g", Id: 1}
	read := func(from uint64) (offsets []uint64) {
		for {
			got, err := r.pull(&statepb.Pull{Queue: queue, From: from, MaxMessages: 1000}, true)
			if r.must(err); got.next == from {
				return offsets
			}
			for _, leased := range got.leased {
				if leased.Offset != 3*leased.QueueOffset+1 {
					t.Fatalf("queue offset %d names topic offset %d", leased.QueueOffset, leased.Offset)
				}
				offsets = append(offsets, leased.QueueOffset)
			}
			from = got.next
		}
	}
	if got := len(read(0)); got != messages/3 {
		t.Fatalf("the queue has %d messages", got)
	}

	for id, end := range []uint64{3334, 3333, 3333} {
		r.must(r.commitQueue(&statepb.Commit{Queue: &statepb.GroupQueue{Topic: "t", Group: "g", Id: uint32(id)}, Offset: end}))
	}
	r.do(&statepb.Command{Kind: &statepb.Command_SendBack{SendBack: &statepb.SendBack{Topic: "t", Group: "g", Offset: 3*stuck + 1}}})
	r.now += 2000
	r.expireDue()
	send(messages, messages+3)
	if got := read(0); !slices.Equal(got, []uint64{stuck, messages / 3}) {
		t.Fatalf("after retention the queue has the offsets %v", got)
	}
	r.agreesWith(newRig(t, 1<<20))

	r.do(&statepb.Command{Kind: &statepb.Command_DeleteTopic{DeleteTopic: &apipb.Name{Name: "t"}}})
	if tables := r.tables(); slices.Contains([]byte(tables), 'Q') {
		t.Fatalf("the lists outlive their topic: %s", tables)
	}
}
