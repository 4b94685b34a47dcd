package client_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestAFailoverLosesDoublesAndReordersNothing(t *testing.T) {
	cluster, c := start(t, 3)
	const count = 3000
	first, body := cluster.Leader(), make([]byte, 2048)
	var sends []client.Pending
	for i := range count {
		copy(body, fmt.Sprintf("%06d", i)) // The buffer is the caller's again.
		pending, err := c.SendAsync(t.Context(), "t", client.Message{Body: body})
		must(t, err)
		switch sends = append(sends, pending); i {
		case 0, count / 3: // The first answer turns pipelining on.
			_, err = pending.Wait(t.Context())
			must(t, err)
		case count * 2 / 3:
			first.Crash()
		}
	}
	must(t, c.Flush(t.Context()))
	for i, pending := range sends {
		if receipt, err := pending.Wait(t.Context()); err != nil || receipt.Offset != int64(i) {
			t.Fatalf("message %d got %+v, %v", i, receipt, err)
		}
	}
	leader := cluster.Leader()
	if stored := leader.Topic("t").NextOffset; stored != count {
		t.Errorf("%d messages are stored", stored)
	}
	for i, delivery := range leader.Take("t", "g", count, time.Minute) {
		if got := string(delivery.Message.Body[:6]); got != fmt.Sprintf("%06d", i) {
			t.Fatalf("message %d is %s", i, got)
		}
	}
}

func TestTheClientOutlivesTheOnlyNodeThatItWasGiven(t *testing.T) {
	t.Parallel()
	cluster := nodetest.Start(t, 3)
	seed := cluster.Leader()
	c := connect(t, client.Config{Servers: []string{seed.Address}})
	seed.Crash()
	_, err := c.Send(t.Context(), "t", text("a"))
	must(t, err)
}

func TestARefusedMessageFailsAloneAndTheRestKeepTheirOrder(t *testing.T) {
	_, c := start(t, 1)
	must(t, c.Admin().CreateTopic(t.Context(), "t", client.TopicConfig{Type: client.Normal}))
	send(t, c, text("pipelining starts"))
	var sends []client.Pending
	for i := range 400 {
		message := client.Message{Body: make([]byte, 4096)}
		if i%150 == 70 {
			message.MessageGroup = "not for this topic"
		}
		pending, err := c.SendAsync(t.Context(), "t", message)
		must(t, err)
		sends = append(sends, pending)
	}
	err := c.Flush(t.Context())
	if wantKind(t, err, client.ErrInvalid); err == nil || !strings.HasPrefix(err.Error(), "3 of the messages") {
		t.Errorf("Flush said %v", err)
	}
	must(t, c.Flush(t.Context()))
	next := int64(1)
	for i, pending := range sends {
		receipt, err := pending.Wait(t.Context())
		if i%150 == 70 {
			if wantKind(t, err, client.ErrInvalid); errors.Is(err, client.ErrOutcomeUnknown) {
				t.Errorf("the refusal of message %d is called unknown", i)
			}
			continue
		}
		if err != nil || receipt.Offset != next {
			t.Fatalf("message %d got %+v, %v", i, receipt, err)
		}
		next++
	}
}

func TestASendIsStoredOnlyBehindTheOneThatItNames(t *testing.T) {
	cluster, _ := start(t, 1)
	node := cluster.Leader()
	try := func(id string, token, after uint64) error {
		_, err := node.Admin().Send(t.Context(), &apipb.SendRequest{Topic: "t", Token: token, After: after, Messages: []*apipb.Message{{Id: id, Body: []byte(id)}}})
		return err
	}
	if try("b", 2, 1) == nil {
		t.Fatal("a send overtook its predecessor")
	}
	must(t, try("a", 1, 0))
	node.Stop()
	node.Start()
	if try("c", 3, 2) == nil {
		t.Fatal("a send followed one that was refused")
	}
	must(t, try("b", 2, 1))
}

func TestABatchIsAllOrNone(t *testing.T) {
	cluster, c := start(t, 1)
	send(t, c, client.Message{ID: "taken", Body: []byte("a")})
	_, err := c.SendBatch(t.Context(), "t", []client.Message{text("b"), {ID: "taken", Body: []byte("other")}})
	if stored := cluster.Leader().Topic("t").NextOffset; err == nil || stored != 1 {
		t.Errorf("%d messages are stored, with the error %v", stored, err)
	}
	if again := send(t, c, client.Message{ID: "taken", Body: []byte("a")}); !again.Duplicate || again.Offset != 0 {
		t.Errorf("a repeat got %+v", again)
	}
}

func TestARepeatFromAnotherClientIsStoredOnceWhateverItsID(t *testing.T) {
	cluster, c := start(t, 1)
	relayed := client.Message{ID: "01" + strings.Repeat("A", 32), Body: []byte("first sent by a RocketMQ client")}
	send(t, c, relayed)
	restarted := connect(t, client.Config{Servers: []string{cluster.Leader().Address}})
	if again := send(t, restarted, relayed); !again.Duplicate || again.Offset != 0 {
		t.Errorf("a repeat got %+v", again)
	}
}

func TestTheBufferIsBoundedAndAnOutageEndsInErrors(t *testing.T) {
	t.Parallel()
	cluster := nodetest.Start(t, 1)
	c := connect(t, client.Config{Servers: []string{cluster.Leader().Address}, Timeout: 3 * time.Second})
	cluster.Leader().Stop()
	taken, large := 0, client.Message{Body: make([]byte, 4<<20)}
	for ; taken < 20; taken++ {
		brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		_, err := c.SendAsync(brief, "t", large)
		if cancel(); err != nil {
			if wantKind(t, err, context.DeadlineExceeded); errors.Is(err, client.ErrOutcomeUnknown) {
				t.Error("a message that was never taken has an unknown outcome")
			}
			break
		}
	}
	if taken > 8 {
		t.Errorf("the client took %d messages of 4 MiB", taken)
	}
	wantKind(t, c.Close(), client.ErrUnavailable)
	_, err := c.Send(t.Context(), "t", text("late"))
	wantKind(t, err, client.ErrClosed)
	if err := c.Cancel(t.Context(), "t", "handle"); !errors.Is(err, client.ErrClosed) || errors.Is(err, client.ErrUnavailable) {
		t.Errorf("a cancel after Close got %v", err)
	}
}

func TestTimersAreCancelledAndRescheduled(t *testing.T) {
	cluster, c := start(t, 1)
	timer := func(key string) client.Receipt {
		return send(t, c, client.Message{Body: []byte(key), Keys: []string{key}, Delay: 30 * time.Minute})
	}
	byHandle, _, kept := timer("a"), timer("b"), timer("c")
	must(t, c.Cancel(t.Context(), "t", byHandle.Handle))
	if count, err := c.CancelKey(t.Context(), "t", "b"); count != 1 || err != nil {
		t.Errorf("cancelled %d, %v", count, err)
	}
	var pending []string
	for timer, err := range c.Timers(t.Context(), "t", "") {
		must(t, err)
		pending = append(pending, timer.ID)
	}
	if len(pending) != 1 || pending[0] != kept.ID || kept.Offset != -1 {
		t.Errorf("pending are %v, after the receipt %+v", pending, kept)
	}
	due, got := time.Now().Add(50*time.Millisecond), make(inbox)
	must(t, c.Reschedule(t.Context(), "t", kept.Handle, due))
	consume(t, c, client.Subscription{}, got.handle)
	if fired := receive(t, cluster, got); fired.ID != kept.ID || fired.Due.Before(due) || time.Now().Before(due) {
		t.Errorf("got %+v for a timer due at %s", fired, due)
	}
	wantKind(t, c.Cancel(t.Context(), "t", kept.Handle), client.ErrNotPending)
}

func TestTheClientLinksNoPartOfTheServer(t *testing.T) {
	t.Parallel()
	listed, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	must(t, err)
	for _, server := range []string{"hashicorp/raft", "pebble", "bbolt", "ferry/fsm", "ferry/cluster"} {
		if strings.Contains(string(listed), server) {
			t.Errorf("it links %s", server)
		}
	}
}
