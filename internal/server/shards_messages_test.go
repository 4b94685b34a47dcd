package server_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/shardkey"
)

// wideTopic is a topic of two shards, and a group of the same name.
type wideTopic struct {
	*testing.T
	c      *nodetest.Cluster
	name   string
	shards []uint32
	calls  int
}

func TestLongMessagesAcrossShards(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSharded(t, 5, 2)
	for i, step := range []struct {
		name string
		run  func(*wideTopic)
	}{
		{"sends", (*wideTopic).sends},
		{"polls", (*wideTopic).polls},
		{"a new group is tied on every shard", (*wideTopic).ties},
		{"push leases", (*wideTopic).pushLeases},
		{"broadcast", (*wideTopic).broadcast},
		{"timers", (*wideTopic).timers},
		{"replacing a second key", (*wideTopic).secondKeys},
		{"a topic that is made again", (*wideTopic).madeAgain},
		{"transactions", (*wideTopic).transactions},
		{"lite topics", (*wideTopic).liteTopics},
		{"the Go client's sends", (*wideTopic).clientSends},
		{"the Go client's consumer", (*wideTopic).clientConsumes},
		{"one shard down", (*wideTopic).outage},
	} {
		t.Run(step.name, func(t *testing.T) {
			topic, err := c.Leader().Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: fmt.Sprintf("wide%d", i), Shards: 2})
			must(t, err)
			step.run(&wideTopic{T: t, c: c, name: topic.Name, shards: topic.Shards})
		})
	}
}

// via returns each running node in turn.
func (w *wideTopic) via() *nodetest.Node {
	nodes := w.c.Reachable()
	w.calls++
	return nodes[w.calls%len(nodes)]
}

// keyAt returns a key that belongs at a place among two shards.
func keyAt(place int, prefix string) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint(prefix, i); shardkey.Of(key).Among(2) == place {
			return key
		}
	}
}

func (w *wideTopic) trySend(messages ...*apipb.Message) ([]*apipb.Receipt, error) {
	for _, message := range messages {
		message.Body = []byte(message.Id)
	}
	response, err := w.via().Admin().Send(w.c.Context(), &apipb.SendRequest{Topic: w.name, Messages: messages})
	return response.GetReceipts(), err
}

func (w *wideTopic) send(message *apipb.Message) *apipb.Receipt {
	w.Helper()
	receipts, err := w.trySend(message)
	must(w.T, err)
	return receipts[0]
}

// sendToEach sends one message to each shard, and returns their ids.
func (w *wideTopic) sendToEach(prefix string) []string {
	w.Helper()
	return []string{w.send(&apipb.Message{Id: keyAt(0, prefix)}).MessageId, w.send(&apipb.Message{Id: keyAt(1, prefix)}).MessageId}
}

func (w *wideTopic) poll(wait time.Duration) *apipb.ReceiveRequest {
	return &apipb.ReceiveRequest{Topic: w.name, Group: w.name, ClientId: "me", MaxMessages: 100, InvisibleMs: time.Hour.Milliseconds(), WaitMs: wait.Milliseconds()}
}

func (w *wideTopic) receive(request *apipb.ReceiveRequest) []*apipb.Delivery {
	w.Helper()
	response, err := w.via().Admin().Receive(w.c.Context(), request)
	must(w.T, err)
	return response.Deliveries
}

// expect polls until nothing is left, and checks that it got some messages, in any order.
func (w *wideTopic) expect(request *apipb.ReceiveRequest, want ...string) (all []*apipb.Delivery) {
	w.Helper()
	for got := w.receive(request); len(got) > 0; got = w.receive(request) {
		all = append(all, got...)
	}
	if got := nodetest.Bodies(all); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		w.Fatalf("received %v, want %v", got, want)
	}
	return all
}

func (w *wideTopic) wantError(err error, code apipb.Code, text string) {
	w.Helper()
	if fault.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		w.Fatalf("got %v, want %v with %q", err, code, text)
	}
}

func (w *wideTopic) sends() {
	for place, shard := range w.shards {
		key := keyAt(place, "k")
		for _, message := range []*apipb.Message{
			{Id: key}, {Id: keyAt(1-place, "fifo"), MessageGroup: key}, {Id: keyAt(1-place, "lite"), LiteTopic: key},
			{Id: keyAt(1-place, "timer"), Keys: []string{key}, DelayMs: new(time.Hour.Milliseconds())},
		} {
			if first, again := w.send(message), w.send(message); first.Shard != shard || first.Duplicate || again.Shard != shard || !again.Duplicate {
				w.Errorf("%v got %v and then %v, and belongs on shard %d", message, first, again, shard)
			}
		}
	}
	batch := []*apipb.Message{{Id: keyAt(1, "batch")}, {Id: keyAt(0, "batch")}}
	for try := range 2 {
		receipts, err := w.trySend(batch...)
		must(w.T, err)
		for _, receipt := range receipts {
			if receipt.Shard != w.shards[1] || receipt.Duplicate != (try == 1) {
				w.Errorf("try %d of a batch got %v", try, receipt)
			}
		}
	}
	spanning := []*apipb.Message{{Id: "x", MessageGroup: keyAt(0, "k")}, {Id: "y", MessageGroup: keyAt(1, "k")}}
	_, err := w.trySend(spanning...)
	w.wantError(err, apipb.Code_BAD_REQUEST, "send a batch for each message group")
	if w.send(spanning[0]).Duplicate {
		w.Error("a part of a refused batch was stored")
	}
}

func (w *wideTopic) polls() {
	// A poll that is given up leases nothing, and one that waits is woken by either shard.
	ctx, cancel := context.WithCancel(w.c.Context())
	time.AfterFunc(50*time.Millisecond, cancel)
	_, _ = w.via().Admin().Receive(ctx, w.poll(time.Minute))
	var held []*apipb.Delivery
	for place, shard := range w.shards {
		admin, ctx, woken := w.via().Admin(), w.c.Context(), make(chan *apipb.ReceiveResponse)
		go func() {
			response, _ := admin.Receive(ctx, w.poll(time.Minute))
			woken <- response
		}()
		time.Sleep(50 * time.Millisecond)
		w.send(&apipb.Message{Id: keyAt(place, "wake")})
		got := (<-woken).GetDeliveries()
		if len(got) != 1 || got[0].Shard != shard || got[0].Attempt != 1 {
			w.Fatalf("a send to shard %d gave the waiting poll %v", shard, got)
		}
		held = append(held, got...)
	}

	ids, attempt := w.sendToEach("attempt"), w.poll(0)
	attempt.AttemptId = "once"
	first := w.receive(attempt)
	for range 10 {
		if again := w.receive(attempt); len(again) != 1 || again[0].Handle != first[0].Handle {
			w.Fatalf("an attempt id got %v, and then %v", first, again)
		}
	}
	rest := w.expect(w.poll(0), slices.DeleteFunc(ids, func(id string) bool { return id == first[0].Message.Id })...)

	acks, err := w.via().Admin().Ack(w.c.Context(), &apipb.AckRequest{Topic: w.name, Group: w.name, Handles: []string{held[1].Handle, "r1PwAAAA", held[0].Handle}})
	must(w.T, err)
	if got := fmt.Sprint(acks.Results[0].Code, acks.Results[1].Code, acks.Results[2].Code); got != "CODE_UNSPECIFIED INVALID_HANDLE CODE_UNSPECIFIED" {
		w.Errorf("the acks gave %v", acks)
	}
	for _, delivery := range append(first, rest...) {
		w.via().ChangeInvisible(w.name, delivery, 0)
		again := w.receive(w.poll(time.Minute))[0]
		_, err := w.via().Admin().DeadLetter(w.c.Context(), &apipb.DeadLetterRequest{Topic: w.name, Group: w.name, Handle: again.Handle})
		must(w.T, err)
	}
	letters := w.poll(0)
	letters.Topic, letters.Group = limits.DeadLetterPrefix+w.name, w.name+"-letters"
	w.expect(letters, first[0].Message.Id, rest[0].Message.Id)
}

func (w *wideTopic) ties() {
	w.send(&apipb.Message{Id: keyAt(0, "m"), Tag: "paid"})
	filtered := w.poll(0)
	filtered.TagFilter = "paid"
	if got := w.receive(filtered); len(got) != 1 {
		w.Fatalf("received %v", got)
	}
	for _, shard := range w.shards {
		replica := w.c.ShardLeader(shard).Replica(shard)
		group, err := replica.FSM().Query().Group(w.name, replica.Now())
		if err != nil || len(group.Topics) != 1 || len(group.Topics[0].Filters) != 1 {
			w.Errorf("after one poll, shard %d has the group as %v (%v)", shard, group, err)
		}
	}
}

func (w *wideTopic) pushLeases() {
	push, ids := w.poll(0), w.sendToEach("m")
	push.Push = true
	beat := &apipb.HeartbeatRequest{Topic: w.name, Group: w.name, ClientId: push.ClientId}
	for _, delivery := range w.expect(push, ids...) {
		beat.Handles = append(beat.Handles, delivery.Handle)
	}
	_, err := w.via().Admin().Heartbeat(w.c.Context(), beat)
	must(w.T, err)
	beat.Handles, beat.Leaving = nil, true
	_, err = w.via().Admin().Heartbeat(w.c.Context(), beat)
	must(w.T, err)
	for _, delivery := range w.via().Take(w.name, w.name, 2, time.Hour) {
		if delivery.Attempt != 1 {
			w.Errorf("a consumer that left has spent an attempt of %v", delivery)
		}
	}
}

func (w *wideTopic) broadcast() {
	w.via().CreateGroup(w.name, &apipb.GroupConfig{Broadcast: new(true)})
	w.send(&apipb.Message{Id: keyAt(0, "uneven")}) // The shards' logs then end at different positions.
	w.sendToEach("before")
	w.via().Admin().(*broker.Broker).Arrive(w.c.Context(), "me")
	ids := w.sendToEach("after")
	w.expect(w.poll(0), ids...)

	leave := &apipb.LeaveRequest{Group: w.name, ClientId: "me"}
	_, err := w.via().Admin().LeaveGroup(w.c.Context(), leave)
	must(w.T, err)
	_, err = w.via().Admin().LeaveGroup(w.c.Context(), leave)
	w.wantError(err, apipb.Code_NOT_FOUND, "has no client")
}

func hourTimer(id string, keys ...string) *apipb.Message {
	return &apipb.Message{Id: id, Keys: keys, DelayMs: new(time.Hour.Milliseconds())}
}

func replacingTimer(id, key string) *apipb.Message {
	message := hourTimer(id, key)
	message.Replace = true
	return message
}

func (w *wideTopic) cancel(handles ...string) (outcomes []string) {
	w.Helper()
	results, err := cancelTimers(w.c, w.via().Admin(), w.name, handles...)
	must(w.T, err)
	for _, result := range results {
		outcomes = append(outcomes, fmt.Sprint(result.Count, result.Repeat, result.Fault.GetCode()))
	}
	return outcomes
}

func (w *wideTopic) timers() {
	var handles []string
	for place := range 2 {
		own := keyAt(place, "own")
		w.send(hourTimer(keyAt(place, "cancelled"), own, "cancelled"))
		w.send(hourTimer(keyAt(place, "moved"), own, "moved"))
		handles = append(handles, w.send(hourTimer(keyAt(place, "plain"))).Handle)
	}
	moved, err := w.via().Admin().RescheduleTimer(w.c.Context(), &apipb.RescheduleRequest{Topic: w.name, Handle: handles[1], DelayMs: new(time.Hour.Milliseconds())})
	if err != nil || moved.MessageId != keyAt(1, "plain") {
		w.Errorf("a reschedule by handle gave %v, %v", moved, err)
	}
	got := w.cancel(handles[1], "key:cancelled", "key:unused", handles[0])
	if want := []string{"1 false CODE_UNSPECIFIED", "2 false CODE_UNSPECIFIED", "0 false NOT_PENDING", "1 false CODE_UNSPECIFIED"}; !slices.Equal(got, want) {
		w.Errorf("the cancels gave %q, want %q", got, want)
	}
	if got := w.cancel("key:cancelled"); got[0] != "2 true CODE_UNSPECIFIED" {
		w.Errorf("a repeated cancel gave %q", got)
	}
	moved, err = w.via().Admin().RescheduleTimer(w.c.Context(), &apipb.RescheduleRequest{Topic: w.name, Handle: "key:moved", DelayMs: new(int64(0))})
	if err != nil || moved.Moved != 2 {
		w.Fatalf("a reschedule by key gave %v, %v", moved, err)
	}
	w.via().Take(w.name, w.name, 2, time.Hour)
}

func (w *wideTopic) secondKeys() {
	first, second := keyAt(0, "k"), keyAt(1, "k")
	w.send(hourTimer("beside", second))
	w.send(hourTimer("elsewhere", first, second))
	if receipt := w.send(replacingTimer("replace", second)); receipt.GetReplaced() != 2 {
		w.Errorf("the replace got %v, and should have cancelled a timer on each shard", receipt)
	}
	time.Sleep(2 * time.Millisecond) // A retry goes by the millisecond.
	later := w.send(hourTimer("later", first, second))
	if receipt := w.send(replacingTimer("replace", second)); !receipt.Duplicate {
		w.Errorf("the retry got %v", receipt)
	}
	if got := w.cancel(later.Handle, "key:"+first); !slices.Equal(got, []string{"1 false CODE_UNSPECIFIED", "0 false NOT_PENDING"}) {
		w.Errorf("only the timer sent after the replace should be pending, and the cancels gave %q", got)
	}
}

func (w *wideTopic) madeAgain() {
	n, ctx := w.c.Leader(), w.c.Context()
	remake := func(request *apipb.TopicRequest) {
		_, err := n.Admin().DeleteTopic(ctx, &apipb.Name{Name: w.name})
		must(w.T, err)
		_, err = n.Admin().CreateTopic(ctx, request)
		must(w.T, err)
	}
	old := w.send(hourTimer(keyAt(0, "old")))
	remake(&apipb.TopicRequest{Name: w.name, Shard: &w.shards[1]})
	results, err := cancelTimers(w.c, n.Admin(), w.name, old.Handle, old.Handle[:len(old.Handle)-4])
	if must(w.T, err); results[0].Fault.GetCode() != apipb.Code_NOT_PENDING || results[1].Fault.GetCode() != apipb.Code_INVALID_HANDLE {
		w.Errorf("a handle of the deleted topic, and a damaged one, gave %v", results)
	}

	// A node whose catalog is behind would ask only the shard that the topic had before.
	stale, err := n.Running.Cluster().FSM().Query().Locate(&forwardpb.Use{Topic: w.name})
	must(w.T, err)
	remake(&apipb.TopicRequest{Name: w.name, Shards: 2})
	for call, request := range map[string]proto.Message{
		"cancel":     &apipb.CancelRequest{Topic: w.name, Handles: []string{"key:k"}},
		"reschedule": &apipb.RescheduleRequest{Topic: w.name, Handle: "key:k", DelayMs: new(int64(1))},
	} {
		id := leader.NewRequestID()
		payload, err := proto.MarshalOptions{}.MarshalAppend(binary.AppendUvarint(binary.AppendUvarint(id[:], uint64(w.shards[1])), stale.Revision), request)
		must(w.T, err)
		w.c.Eventually(func() error {
			_, err := w.c.ShardLeader(w.shards[1]).Admin().(*broker.Broker).Serve(w.c.Context(), "shard/"+call, payload)
			if !strings.Contains(fmt.Sprint(err), "made again") {
				return fmt.Errorf("a %s by key that was routed for the earlier topic ended with %w", call, err)
			}
			return nil
		})
	}
}

func (w *wideTopic) transactions() {
	end := func(request *apipb.EndTransactionRequest) error {
		request.Commit = true
		_, err := w.via().Admin().EndTransaction(w.c.Context(), request)
		return err
	}
	var ids []string
	for place := range 2 {
		byID, byMessage := keyAt(place, "by-id"), keyAt(place, "by-message")
		must(w.T, end(&apipb.EndTransactionRequest{TransactionId: w.send(&apipb.Message{Id: byID, Transactional: true}).TransactionId}))
		w.send(&apipb.Message{Id: byMessage, Transactional: true})
		for range 2 {
			must(w.T, end(&apipb.EndTransactionRequest{TransactionId: byMessage, MessageId: byMessage}))
		}
		ids = append(ids, byID, byMessage)
	}
	// A batch takes its second message to the shard of its first.
	twin := &apipb.Message{Id: keyAt(0, "twin"), Transactional: true, CheckAfterMs: new(int64(1))}
	w.send(twin)
	_, err := w.trySend(&apipb.Message{Id: keyAt(1, "first")}, twin)
	must(w.T, err)
	w.wantError(end(&apipb.EndTransactionRequest{MessageId: twin.Id, Topic: w.name}), apipb.Code_FAILED_PRECONDITION, "2 undecided transactions")
	w.wantError(end(&apipb.EndTransactionRequest{MessageId: "unknown"}), apipb.Code_INVALID_TRANSACTION, "no undecided transaction")

	for asked := map[uint32]bool{}; len(asked) < 2; {
		list, err := w.via().Admin().AwaitChecks(w.c.Context(), &apipb.ChecksRequest{Topic: w.name, ClientId: "producer", WaitMs: 50_000})
		if len(list.GetChecks()) == 0 {
			w.Fatalf("only shards %v have asked: %v", asked, err)
		}
		for _, check := range list.Checks {
			asked[check.Half.Shard] = true
			must(w.T, end(&apipb.EndTransactionRequest{TransactionId: check.TransactionId}))
		}
	}
	w.expect(w.poll(0), append(ids, keyAt(1, "first"), twin.Id, twin.Id)...)
}

func (w *wideTopic) liteTopics() {
	sync := func(group, client string, action apipb.LiteAction, names ...string) error {
		_, err := w.via().Admin().SyncLite(w.c.Context(), &apipb.SyncLiteRequest{Topic: w.name, Group: group, ClientId: client, Action: action, LiteTopics: names})
		return err
	}
	const add = apipb.LiteAction_LITE_ACTION_ADD
	a, b, other := keyAt(0, "chat"), keyAt(1, "chat"), keyAt(1, "other")
	w.via().CreateGroup(w.name, &apipb.GroupConfig{Exclusive: new(true), LiteQuota: new(uint32(2))})
	must(w.T, sync(w.name, "me", add, a, b))
	w.wantError(sync(w.name, "me", add, other), apipb.Code_LITE_QUOTA_EXCEEDED, "3")
	for _, name := range []string{a, b, other} {
		w.send(&apipb.Message{Id: name, LiteTopic: name})
	}
	w.via().Ack(w.name, w.expect(w.poll(0), a, b)...)

	must(w.T, sync(w.name, "rival", add, b))
	w.send(&apipb.Message{Id: "taken", LiteTopic: b})
	w.expect(w.poll(0))
	_, err := w.via().Admin().DeleteLiteTopic(w.c.Context(), &apipb.LiteTopicName{Topic: w.name, Name: other})
	must(w.T, err)
	must(w.T, sync(w.name, "rival", add, other))
	rival := w.poll(0)
	rival.ClientId = "rival"
	w.expect(rival, "taken")

	// Only the second shard knows that this group would pass over a plain message.
	plain := w.poll(0)
	plain.Group += "-plain"
	w.send(&apipb.Message{Id: keyAt(1, "plain")})
	w.receive(plain)
	w.wantError(sync(plain.Group, "me", add, a), apipb.Code_FAILED_PRECONDITION, plain.Group)
}

func (w *wideTopic) outage() {
	hosts, _ := w.c.Hosts(w.shards[1])
	hosts = slices.DeleteFunc(hosts, func(n *nodetest.Node) bool { return n.Replica(w.shards[0]) != nil })
	if len(hosts) != 2 {
		w.Fatalf("%d nodes have only the second shard", len(hosts))
	}
	held := w.expect(w.poll(0), w.sendToEach("held")...)
	slices.SortFunc(held, func(a, b *apipb.Delivery) int {
		return slices.Index(w.shards, a.Shard) - slices.Index(w.shards, b.Shard)
	})
	awaitConsumer, repeatLostPoll := w.holdInClient(), w.loseAReply()
	for _, n := range hosts {
		n.Crash()
	}
	named := fmt.Sprintf("shard %d: ", w.shards[1])
	brief := func() context.Context {
		ctx, cancel := context.WithTimeout(w.c.Context(), 300*time.Millisecond)
		w.Cleanup(cancel)
		return ctx
	}

	_, err := w.via().Admin().Send(brief(), &apipb.SendRequest{Topic: w.name, Messages: []*apipb.Message{{Id: keyAt(1, "lost"), Body: []byte("x")}}})
	if !fault.Transient(err) || !strings.HasPrefix(err.Error(), named) {
		w.Errorf("a send to the shard that is down gave %v", err)
	}
	w.send(replacingTimer("debounce", keyAt(0, "k")))
	id := w.send(&apipb.Message{Id: keyAt(0, "served")}).MessageId
	if got := nodetest.Bodies(w.receive(w.poll(time.Minute))); !slices.Equal(got, []string{id}) {
		w.Errorf("the healthy shard gave %v", got)
	}
	awaitConsumer(id)
	via := w.via()
	w.c.Eventually(func() error { // The healthy shard, too, may miss so brief a deadline.
		if _, err := via.Admin().Receive(brief(), w.poll(0)); fault.CodeOf(err) != apipb.Code_UNAVAILABLE || !strings.HasPrefix(err.Error(), named) {
			return fmt.Errorf("a poll with nothing else to give ended with %w", err)
		}
		acks, err := via.Admin().Ack(brief(), &apipb.AckRequest{Topic: w.name, Group: w.name, Handles: []string{held[0].Handle, held[1].Handle}})
		if err != nil || acks.Results[0].Code != succeeded || !strings.HasPrefix(acks.Results[1].Message, named) {
			return fmt.Errorf("an ack of both shards gave %v, %w", acks, err)
		}
		_, err = via.Admin().Heartbeat(brief(), &apipb.HeartbeatRequest{Topic: w.name, Group: w.name, ClientId: "me"})
		return err
	})
	repeatLostPoll(hosts)
}

// loseAReply leases a message of the second shard, in a topic of its own. The function that it returns
// repeats the poll while that shard is down, and then starts the shard's nodes.
func (w *wideTopic) loseAReply() func(down []*nodetest.Node) {
	w = &wideTopic{T: w.T, c: w.c, name: w.name + "-lost", shards: w.shards}
	topic, err := w.c.Leader().Admin().CreateTopic(w.c.Context(), &apipb.TopicRequest{Name: w.name, Shards: 2})
	must(w.T, err)
	place, push := slices.Index(topic.Shards, w.shards[1]), w.poll(time.Minute)
	push.Push, push.AttemptId = true, "lost"
	lost := w.send(&apipb.Message{Id: "lost", MessageGroup: keyAt(place, "k")}).MessageId
	leased := time.Now()
	w.receive(push)
	other := w.send(&apipb.Message{Id: keyAt(1-place, "other")}).MessageId
	return func(down []*nodetest.Node) {
		if got := w.receive(push); len(got) != 1 || got[0].Message.Id != other {
			w.Fatalf("the repeated poll got %v", got)
		}
		via := w.via()
		for _, n := range down {
			n.Start()
		}
		w.c.ShardLeader(w.shards[1])
		const lease = 30 * time.Second
		outage := time.Since(leased)
		push.AttemptId = "next"
		if got := via.Receive(push); len(got) != 1 || got[0].Message.Id != lost {
			w.Errorf("the next poll got %v", got)
		}
		if time.Since(leased) >= lease && outage < lease/3 { // On a slow machine the lease may run out anyway.
			w.Error("the message of the lost reply came only when its lease ran out")
		}
	}
}
