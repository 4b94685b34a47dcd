//go:build upgrade && linux

package upgrade_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/internal/launch"
)

// A migrationCase stores state below feature level 3, in topics and groups that begin with name. It returns a
// check of how level 3 migrated that state, which runs on the upgraded cluster and on a restored one.
type migrationCase func(r *testCluster, name string) (check func(*testCluster))

var migrationCases = map[string]migrationCase{
	"repeats": earlierSends, "unacked": unackedMessage, "letters": deadLetter, "filter": lastFilter, "bound": boundGroup,
}

func (r *testCluster) prepareMigrations(prefix string) (check func(*testCluster)) {
	var checks []func(*testCluster)
	for name, prepare := range migrationCases {
		checks = append(checks, prepare(r, prefix+"-"+name))
	}
	return func(r *testCluster) {
		for _, check := range checks {
			check(r)
		}
	}
}

// expectNewLevel checks the settings that feature level 3 gives to existing users, topics and groups.
func (r *testCluster) expectNewLevel() {
	r.t.Helper()
	users, err := r.ListUsers(r.ctx, &apipb.Page{After: "p", Limit: 1})
	must(r.t, err)
	if grants := users.Users[0].Grants; len(grants) != 1 || grants[0].Right != apipb.Right_RIGHT_MONITOR {
		r.t.Fatalf("a user that had no grant is now %v", users.Users[0])
	}
	topics, err := r.ListTopics(r.ctx, &apipb.Page{Limit: 1000})
	must(r.t, err)
	for _, topic := range topics.Topics {
		if !topic.Config.GetKeepUnacked() {
			r.t.Errorf("a topic does not keep what is unacked: %v", topic)
		}
	}
	if group, err := r.DescribeGroup(r.ctx, &apipb.Name{Name: "push"}); group.GetConfig().GetMaxHoldMs() != (3 * time.Hour).Milliseconds() {
		r.t.Errorf("an old group is now %v, %v", group, err)
	}
}

func earlierSends(r *testCluster, topic string) func(*testCluster) {
	send := func(r *testCluster, client string, message *apipb.Message) (*apipb.Receipt, error) {
		sent, err := r.Send(r.ctx, &apipb.SendRequest{Topic: topic, ClientId: client, Messages: []*apipb.Message{message}})
		if err != nil {
			return nil, err
		}
		return sent.Receipts[0], nil
	}
	// The form of the official clients' ids.
	generated := func(n int) string { return fmt.Sprintf("01%032X", n) }
	messages := []*apipb.Message{
		{Id: "chosen"}, {Id: generated(1)}, {Id: "delayed", DelayMs: new((24 * time.Hour).Milliseconds())}, {Id: "half", Transactional: true},
	}
	var receipts []*apipb.Receipt
	for _, message := range messages {
		message.Body = []byte("first")
		receipt, err := send(r, "a", message)
		must(r.t, err)
		receipts = append(receipts, receipt)
	}
	return func(r *testCluster) {
		for i, first := range receipts {
			again, err := send(r, "a", messages[i])
			if must(r.t, err); !again.Duplicate || again.GetOffset() != first.GetOffset() || again.Handle != first.Handle || again.TransactionId != first.TransactionId {
				r.t.Errorf("a repeat to %s gave %v, and the first send %v", topic, again, first)
			}
		}
		// At level 3, dedup distinguishes new sends by client and content.
		for _, client := range []string{"a", "b"} {
			if receipt, err := send(r, client, &apipb.Message{Id: generated(2), Body: []byte("same")}); err != nil || receipt.Duplicate {
				r.t.Errorf("client %s sent an id that collides, and got %v, %v", client, receipt, err)
			}
		}
		r.sendOne(topic, "taken", &apipb.Message{})
		if receipt, err := send(r, "a", &apipb.Message{Id: "taken", Body: []byte("other")}); fault.CodeOf(err) != apipb.Code_ALREADY_EXISTS {
			r.t.Errorf("another message with a used id gave %v, %v", receipt, err)
		}
	}
}

func unackedMessage(r *testCluster, topic string) func(*testCluster) {
	var handles []string
	for _, id := range []string{"before", "unacked", "behind"} {
		r.sendOne(topic, id, &apipb.Message{})
		handles = append(handles, r.take(topic, id))
	}
	r.ack(topic, 0, handles[0])
	r.ack(topic, 0, handles[2])
	r.sendOne(topic, "unread", &apipb.Message{})
	if described := r.topic(topic); described.Config.GetKeepUnacked() {
		r.t.Fatalf("a topic has the new default too early: %v", described)
	}
	return func(r *testCluster) {
		r.run(*newBinary, "topic update "+topic+" --retention 1s")
		r.awaitStored(topic, 2)
		_, err := r.ChangeInvisible(r.ctx, &apipb.ChangeInvisibleRequest{Topic: topic, Group: topic, Handle: handles[1]})
		must(r.t, err)
		r.ack(topic, 0, r.take(topic, "unacked"))
		r.ack(topic, 0, r.take(topic, "unread"))
		r.awaitStored(topic, 0)
	}
}

// deadLetter stores a dead letter in a queue whose limits the old version ignored. The upgrade must not start
// to enforce them.
func deadLetter(r *testCluster, topic string) func(*testCluster) {
	r.sendOne(topic, "dead", &apipb.Message{})
	_, err := r.DeadLetter(r.ctx, &apipb.DeadLetterRequest{Topic: topic, Group: topic, Handle: r.take(topic, "dead")})
	must(r.t, err)
	queue := "%DLQ%" + topic
	// A node of this version refuses a limit that it cannot apply yet.
	old := r.nodes[slices.IndexFunc(r.nodes, func(n *launch.Node) bool { return n.Binary == *oldBinary })]
	if output, err := r.try(*oldBinary, "topic update "+queue+" --retention 1s --server "+old.Address); err != nil && !strings.Contains(output, "feature level 3") {
		r.t.Fatal(err)
	}
	return func(r *testCluster) {
		if config := r.topic(queue).Config; config.GetRetentionMs() != 0 {
			r.t.Errorf("%s has the limits %v", queue, config)
		}
		r.run(*newBinary, "dlq redrive "+topic)
		r.ack(topic, 0, r.take(topic, "dead"))
	}
}

// lastFilter checks that a group's last filter survives, so that a consumer with another filter does not skip
// its messages.
func lastFilter(r *testCluster, topic string) func(*testCluster) {
	poll := func(r *testCluster, tag string) (ids []string) {
		received, err := r.Receive(r.ctx, &apipb.ReceiveRequest{Topic: topic, Group: topic, TagFilter: tag, MaxMessages: 10, InvisibleMs: time.Hour.Milliseconds()})
		must(r.t, err)
		for _, delivery := range received.Deliveries {
			r.ack(topic, 0, delivery.Handle)
			ids = append(ids, delivery.Message.Id)
		}
		return ids
	}
	r.sendOne(topic, "early", &apipb.Message{Tag: "paid"})
	poll(r, "paid")
	r.sendOne(topic, "paid", &apipb.Message{Tag: "paid"})
	r.sendOne(topic, "refunded", &apipb.Message{Tag: "refunded"})
	return func(r *testCluster) {
		if got := fmt.Sprint(poll(r, "refunded"), poll(r, "paid")); got != "[refunded] [paid]" {
			r.t.Errorf("the two filters of %s got %s", topic, got)
		}
	}
}

// boundGroup checks that a group which has never polled still retains its lite parent's messages.
func boundGroup(r *testCluster, topic string) func(*testCluster) {
	r.run(*oldBinary, "group create "+topic+" --lite-parent "+topic)
	r.sendOne(topic, "chat", &apipb.Message{LiteTopic: "x"})
	return func(r *testCluster) {
		if described := r.topic(topic); described.Holder.GetGroup() != topic {
			r.t.Errorf("its group does not hold the messages of %v", described)
		}
	}
}

func (r *testCluster) topic(name string) *apipb.Topic {
	r.t.Helper()
	topic, err := r.DescribeTopic(r.ctx, &apipb.Name{Name: name})
	must(r.t, err)
	return topic
}

func (r *testCluster) awaitStored(name string, want uint64) {
	r.t.Helper()
	r.eventually(func() error {
		if topic := r.topic(name); topic.NextOffset-topic.FirstOffset-topic.Gaps != want {
			return fmt.Errorf("retention does not leave %d messages in %v", want, topic)
		}
		return nil
	})
}
