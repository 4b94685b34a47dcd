//go:build upgrade && linux

package upgrade_test

import (
	"context"
	"fmt"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// stream is one kind of load: a topic, its sender and its groups.
type stream struct {
	*sendLog
	topic string
	// prepare fills in the nth message, and reports whether finish will withdraw it.
	prepare func(n int, message *apipb.Message) (withdrawn bool)
	// finish, if set, follows the nth send.
	finish  func(ctx context.Context, c *adminclient.Client, n int, receipt *apipb.Receipt) error
	readers []*reader
}

// reader is a group's one consumer.
type reader struct {
	*deliveryLog
	poll  *apipb.ReceiveRequest
	wants func(*apipb.Message) bool
	// failures returns how often the nth message is nacked before it is acked.
	failures func(n int) int
}

var rooms = []string{"room-0", "room-1", "room-2", "room-3"}

func newStreams() []*stream {
	group := func(name string) *reader { return &reader{poll: &apipb.ReceiveRequest{Group: name}} }
	streams := []*stream{{
		topic: "plain",
		prepare: func(n int, m *apipb.Message) bool {
			m.Tag, m.Keys = []string{"paid", "refunded", "open"}[n%3], []string{m.Id}
			m.Properties = map[string]string{"region": []string{"eu", "us"}[n%2]}
			return false
		},
		readers: []*reader{
			group("simple"),
			{poll: &apipb.ReceiveRequest{Group: "push", Push: true}},
			{
				poll:  &apipb.ReceiveRequest{Group: "by-tag", TagFilter: "paid || refunded"},
				wants: func(m *apipb.Message) bool { return m.Tag != "open" },
			},
			{
				poll:  &apipb.ReceiveRequest{Group: "by-sql", SqlFilter: new("region = 'eu'")},
				wants: func(m *apipb.Message) bool { return m.Properties["region"] == "eu" },
			},
		},
	}, {
		topic:   "ordered",
		prepare: func(n int, m *apipb.Message) bool { m.MessageGroup = fmt.Sprint("key-", n%5); return false },
		readers: []*reader{{poll: &apipb.ReceiveRequest{Group: "in-order"}, failures: func(n int) int { return max(0, 1-n%7) }}},
	}, {
		topic:   "ranked",
		prepare: func(n int, m *apipb.Message) bool { m.Priority = new(int32(n % 10)); return false },
		readers: []*reader{group("by-rank")},
	}, {
		topic:   "chats",
		prepare: func(n int, m *apipb.Message) bool { m.LiteTopic = rooms[n%len(rooms)]; return false },
		finish:  takeOver,
		readers: []*reader{group("gateway")},
	}, {
		topic: "timers",
		prepare: func(n int, m *apipb.Message) bool {
			m.Keys, m.DelayMs = []string{m.Id}, new([]int64{50, 1200, 3_600_000, 3_600_000, 3_600_000}[n%5])
			return n%5 >= 3
		},
		finish:  changeTimer,
		readers: []*reader{group("on-time")},
	}, {
		topic:   "payments",
		prepare: func(n int, m *apipb.Message) bool { m.Transactional = true; return n%3 == 0 },
		finish: func(ctx context.Context, c *adminclient.Client, n int, receipt *apipb.Receipt) error {
			_, err := c.EndTransaction(ctx, &apipb.EndTransactionRequest{TransactionId: receipt.TransactionId, Commit: n%3 != 0})
			return err
		},
		readers: []*reader{group("books")},
	}, {
		// The group has two attempts, so a third delivery is of a redriven dead letter.
		topic:   "flaky",
		prepare: func(int, *apipb.Message) bool { return false },
		readers: []*reader{{poll: &apipb.ReceiveRequest{Group: "retrying"}, failures: func(n int) int { return n % 3 }}},
	}}
	for _, s := range streams {
		s.sendLog = newSendLog()
		for _, r := range s.readers {
			r.attach(s)
		}
	}
	return streams
}

func (r *reader) attach(s *stream) {
	r.deliveryLog = s.newDeliveryLog(r.wants)
	r.poll.Topic, r.poll.ClientId, r.poll.MaxMessages, r.poll.InvisibleMs, r.poll.WaitMs = s.topic, "consumer", 32, 5000, 500
}

func subscribe(ctx context.Context, c *adminclient.Client, topic, group, clientID string, names ...string) error {
	_, err := c.SyncLite(ctx, &apipb.SyncLiteRequest{Topic: topic, Group: group, ClientId: clientID, LiteTopics: names})
	return err
}

// takeOver has a rival evict the consumer, which then takes its lite topics back.
func takeOver(ctx context.Context, c *adminclient.Client, n int, _ *apipb.Receipt) error {
	if n%10 != 1 {
		return nil
	}
	if err := subscribe(ctx, c, "chats", "gateway", "rival", rooms[n%len(rooms)]); err != nil {
		return err
	}
	return subscribe(ctx, c, "chats", "gateway", "consumer", rooms...)
}

func cancel(ctx context.Context, c *adminclient.Client, topic, handle string, want apipb.Code) error {
	response, err := c.CancelTimers(ctx, &apipb.CancelRequest{Topic: topic, Handles: []string{handle}})
	if err != nil {
		return err
	}
	if got := response.Results[0].Fault; got.GetCode() != want || (got.GetMessage() == "") != (want == 0) {
		return fmt.Errorf("the cancel of %s gave %v, want %v", handle, response, want)
	}
	return nil
}

func changeTimer(ctx context.Context, c *adminclient.Client, n int, receipt *apipb.Receipt) error {
	switch n % 5 {
	case 0:
		return cancel(ctx, c, "timers", "key:unused", apipb.Code_NOT_PENDING)
	case 2:
		// The client does not retry a reschedule, and a retry may find that the timer has fired.
		for retried := false; ; retried = true {
			_, err := c.RescheduleTimer(ctx, &apipb.RescheduleRequest{Topic: "timers", Handle: receipt.Handle, DelayMs: new(int64(100))})
			if retried && fault.CodeOf(err) == apipb.Code_NOT_PENDING {
				return nil
			} else if !fault.Transient(err) || ctx.Err() != nil {
				return err
			}
		}
	case 3:
		return cancel(ctx, c, "timers", receipt.Handle, 0)
	case 4:
		return cancel(ctx, c, "timers", "key:"+receipt.MessageId, 0)
	}
	return nil
}

// send sends the nth message. It sometimes resends an earlier one, which must be deduplicated.
func (s *stream) send(ctx context.Context, c *adminclient.Client, n int) error {
	message := &apipb.Message{Id: fmt.Sprint(s.topic, "-", n)}
	message.Body = bodyOf(message.Id)
	withdrawn := s.prepare(n, message)
	s.recordSend(message, n, withdrawn)
	sent, err := c.Send(ctx, &apipb.SendRequest{Topic: s.topic, Messages: []*apipb.Message{message}})
	if err == nil && s.finish != nil {
		err = s.finish(ctx, c, n, sent.Receipts[0])
	}
	if err != nil || withdrawn {
		return err
	}
	s.expect(message)
	if expected := s.snapshotExpected(); n%4 == 0 {
		earlier := expected[max(0, len(expected)-5)]
		if sent, err = c.Send(ctx, &apipb.SendRequest{Topic: s.topic, Messages: []*apipb.Message{earlier}}); err == nil && !sent.Receipts[0].Duplicate {
			return fmt.Errorf("a repeat of %s was stored", earlier.Id)
		}
	}
	return err
}

// receive polls once, and acks or nacks each message.
func (r *reader) receive(ctx context.Context, c *adminclient.Client, n int) error {
	poll := r.poll.CloneVT()
	if poll.Push {
		poll.AttemptId = fmt.Sprint(n) // Without an attempt id, a lost reply stalls its messages for a push lease.
	}
	received, err := c.Receive(ctx, poll)
	if err != nil {
		return err
	}
	ack, ids := &apipb.AckRequest{Topic: poll.Topic, Group: poll.Group}, []string{}
	for _, delivery := range received.Deliveries {
		number, times, err := r.delivered(delivery.Message)
		if err != nil {
			return err
		}
		if r.failures == nil || times > r.failures(number) {
			ack.Handles, ids = append(ack.Handles, delivery.Handle), append(ids, delivery.Message.Id)
			continue
		}
		_, err = c.ChangeInvisible(ctx, &apipb.ChangeInvisibleRequest{Topic: poll.Topic, Group: poll.Group, Handle: delivery.Handle})
		if err != nil && fault.CodeOf(err) != apipb.Code_INVALID_HANDLE { // Its lease may have run out.
			return err
		}
	}
	if len(ids) == 0 {
		return nil
	}
	acked, err := c.Ack(ctx, ack)
	for i, result := range acked.GetResults() {
		if fault.Decode(result) == nil {
			r.recordAck(ids[i])
		}
	}
	return err
}
