package client_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/internal/limits"
)

// numbered yields messages whose bodies count from 0, each after edit has seen it.
func numbered(count int, edit func(i int, message *client.Message)) iter.Seq[client.Message] {
	return func(yield func(client.Message) bool) {
		for i := range count {
			message := text(strconv.Itoa(i))
			if edit(i, &message); !yield(message) {
				return
			}
		}
	}
}

func TestSendAllKeepsItsOrderThroughAFailover(t *testing.T) {
	cluster, c := start(t, 3)
	const count = 12_500
	first, next := cluster.Leader(), int64(1)
	_, err := c.SendAsync(t.Context(), "t", text("earlier"))
	must(t, err)
	stored, unknown, err := c.SendAll(t.Context(), "t", numbered(count, func(i int, message *client.Message) {
		if message.ID = strconv.Itoa(i + 1); i == 5001 {
			first.Crash()
		}
	}), func(receipts []client.Receipt) {
		for _, receipt := range receipts {
			if receipt.Offset != next || receipt.ID != strconv.FormatInt(next, 10) {
				t.Fatalf("message %d got %+v", next, receipt)
			}
			next++
		}
	})
	if inTopic := cluster.Leader().Topic("t").NextOffset; stored != count || unknown != 0 || err != nil || inTopic != count+1 {
		t.Errorf("%d are stored and %d unknown, with %d in the topic and the error %v", stored, unknown, inTopic, err)
	}
}

func TestSendAllStoresNothingBehindARefusal(t *testing.T) {
	cluster, c := start(t, 1)
	must(t, c.Admin().CreateTopic(t.Context(), "t", client.TopicConfig{Type: client.Normal}))
	stored, unknown, err := c.SendAll(t.Context(), "t", numbered(20_000, func(i int, message *client.Message) {
		if i == 3500 {
			message.Delay = time.Hour
		}
	}), nil)
	wantKind(t, err, client.ErrInvalid)
	if inTopic := cluster.Leader().Topic("t").NextOffset; stored != 3000 || unknown != 0 || inTopic != 3000 {
		t.Errorf("%d are stored and %d unknown, with %d in the topic", stored, unknown, inTopic)
	}
}

func TestAnInterruptedSendAllKnowsWhatItStored(t *testing.T) {
	cluster, c := start(t, 1)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stored, unknown, err := c.SendAll(ctx, "t", numbered(20_000, func(i int, _ *client.Message) {
		if i == 3001 {
			cancel()
		}
	}), nil)
	wantKind(t, err, context.Canceled)
	if inTopic := cluster.Leader().Topic("t").NextOffset; stored != 3000 || unknown != 0 || inTopic != 3000 || errors.Is(err, client.ErrOutcomeUnknown) {
		t.Errorf("%d are stored and %d unknown, with %d in the topic and the error %v", stored, unknown, inTopic, err)
	}
}

func TestSendAllCountsEachRequestThatMayBeStored(t *testing.T) {
	node, c := startSick(t)
	stored, unknown, err := c.SendAll(t.Context(), "t", numbered(5000, func(i int, message *client.Message) {
		message.Tag = []string{"", "held", "lost", "out of order", "lost"}[i/1000]
		if i == 4001 {
			close(node.release)
		}
	}), nil)
	if wantKind(t, err, client.ErrOutcomeUnknown); stored != 1000 || unknown != 2000 {
		t.Errorf("%d are stored and %d unknown", stored, unknown)
	}
}

func TestSendAllFillsItsRequestsToTheLimits(t *testing.T) {
	_, c := start(t, 1)
	const keys = limits.PropertyBytes / 2
	for want, like := range map[int]client.Message{
		limits.Batch:               text("x"),
		999:                        {Body: make([]byte, limits.RequestBytes/limits.Batch-45)},
		7:                          {Body: make([]byte, 1<<20)},
		2:                          {Body: make([]byte, limits.RequestBytes/2-1000)},
		limits.RequestItems / keys: {Body: []byte("x"), Keys: slices.Repeat([]string{"k"}, keys)},
	} {
		var sizes []int
		messages := slices.Values(slices.Repeat([]client.Message{like}, want+1))
		_, _, err := c.SendAll(t.Context(), strings.Repeat("t", limits.TopicNameBytes), messages, func(receipts []client.Receipt) { sizes = append(sizes, len(receipts)) })
		if !slices.Equal(sizes, []int{want, 1}) || err != nil {
			t.Errorf("bodies of %d bytes went in requests of %v, want %d and 1; %v", len(like.Body), sizes, want, err)
		}
	}
}

func TestATransactionalMessageIsDecidedByItsReceipt(t *testing.T) {
	cluster, c := start(t, 1)
	receipt := send(t, c, client.Message{Body: []byte("a"), Transactional: true})
	hidden := cluster.Leader().Topic("t").NextOffset
	must(t, c.Transaction("t", receipt.TransactionID).Commit(t.Context()))
	if visible := cluster.Leader().Topic("t").NextOffset; hidden != 0 || visible != 1 {
		t.Errorf("the topic had %d messages before the commit, and %d after it", hidden, visible)
	}
}
