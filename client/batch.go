package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

var messagesField = (*apipb.SendRequest)(nil).ProtoReflect().Descriptor().Fields().ByName("messages").Number()

// batch is the messages of one request. The producer's lock guards it until it is sealed. It then
// belongs to its sender until done is closed.
type batch struct {
	// encoded has the messages as the request's field, so their senders may reuse their memory at once.
	encoded  *[]byte
	messages []queued
	// allOrNone messages share their outcome. They are split by shard only if they are separable.
	allOrNone, separable bool
	sealed               bool
	// The batch was made for one place among a number of shards.
	place, among int
	keys         timerKeys
	// behind has the batches of other lanes that must end before this one leaves.
	behind []*batch
	// anonymous leaves out the client's id, so that a repeat from another client is a duplicate too.
	anonymous bool
	replaces  bool
	// token is how the next batch names this one.
	token    uint64
	weight   int64
	deadline time.Time
	done     chan struct{}
}

type queued struct {
	// end is where the message ends in encoded.
	end      int
	detached bool
	// shards is how many the topic has, once the cluster has been split.
	shards  uint8
	receipt *apipb.Receipt
	err     error
}

func newBatch(buffer *[]byte, allOrNone bool) *batch {
	*buffer = (*buffer)[:0]
	return &batch{encoded: buffer, allOrNone: allOrNone, separable: true, among: 1, token: max(rand.Uint64(), 1), done: make(chan struct{})}
}

func (b *batch) add(message *apipb.Message, detached bool) {
	size := message.SizeVT()
	encoded := protowire.AppendVarint(protowire.AppendTag(*b.encoded, messagesField, protowire.BytesType), uint64(size))
	encoded = slices.Grow(encoded, size)[:len(encoded)+size]
	_, _ = message.MarshalToSizedBufferVT(encoded) // It fails for no message that has room.
	*b.encoded, b.messages = encoded, append(b.messages, queued{end: len(encoded), detached: detached})
	b.anonymous = b.anonymous || adminclient.BoundToClient(message.Id)
	b.replaces = b.replaces || limits.Replaces(message)
	if b.among > 1 {
		b.keys.add(message, b.place, b.among)
	}
}

func (b *batch) encodedRange(from, to int) []byte {
	start := 0
	if from > 0 {
		start = b.messages[from-1].end
	}
	return (*b.encoded)[start:b.messages[to-1].end]
}

func (b *batch) ended() bool {
	select {
	case <-b.done:
		return true
	default:
		return false
	}
}

// err and receipts are for an allOrNone batch that has ended.
func (b *batch) err() error { return b.messages[0].err }

func (b *batch) receipts() []Receipt {
	receipts := make([]Receipt, len(b.messages))
	for i, message := range b.messages {
		receipts[i] = receiptOf(message.receipt, message.shards)
	}
	return receipts
}

// sender gives each message of one batch its outcome.
type sender struct {
	producer *producer
	topic    string
	batch    *batch
	// needsPrevious fails the batch if the previous one fails.
	needsPrevious bool

	keepsOrder bool
	// unknown says that some try may have been stored, whatever later ones say.
	unknown bool
}

// send returns only after the previous batch has ended. The first try goes out before that, and the
// cluster stores it only behind the previous batch. Every later try waits for its turn.
func (s *sender) send(previous *batch) {
	b := s.batch
	ctx, cancel := context.WithDeadline(context.Background(), b.deadline)
	defer cancel()
	if previous != nil {
		err := s.try(ctx, 0, len(b.messages), previous.token)
		if <-previous.done; err == nil {
			return
		}
		if ctx.Err() != nil || s.needsPrevious && previous.err() != nil {
			if ctx.Err() != nil && (fault.CodeOf(err) == apipb.Code_FAILED_PRECONDITION || errors.Is(err, errSpans)) { // It was only out of order.
				err = fault.New(apipb.Code_UNAVAILABLE, "the earlier sends to topic %q used up the timeout; send it again", s.topic)
			}
			s.fail(0, len(b.messages), err)
			return
		}
	}
	s.store(ctx, 0, len(b.messages))
}

// store halves a range that is refused, until the messages at fault fail alone.
func (s *sender) store(ctx context.Context, from, to int) {
	switch err := s.try(ctx, from, to, 0); {
	case err == nil:
	case errors.Is(err, errSpans) && s.batch.among != s.producer.layoutOf(s.topic).count():
		s.storeApart(from, to)
	case to-from > 1 && !s.batch.allOrNone && blamesAMessage(err):
		s.store(ctx, from, (from+to)/2)
		s.store(ctx, (from+to)/2, to)
	default:
		s.fail(from, to, err)
	}
}

func blamesAMessage(err error) bool {
	code := fault.CodeOf(err)
	return kindOf(err) == ErrInvalid || kindOf(err) == ErrExists || code == apipb.Code_LITE_TOPIC_QUOTA_EXCEEDED || code == apipb.Code_LIMIT_REACHED //nolint:errorlint // kinds are not wrapped
}

func (s *sender) try(ctx context.Context, from, to int, after uint64) error {
	b, p := s.batch, s.producer
	known := p.layoutOf(s.topic)
	if b.separable && known.count() > 1 && known.count() != b.among {
		return errSpans
	}
	if b.replaces {
		if err := p.replaceGate.pass(ctx, p.api); err != nil {
			return err
		}
	}
	request := &apipb.SendRequest{Topic: s.topic, After: after, Separable: b.separable}
	if !b.anonymous {
		request.ClientId = p.clientID
	}
	if to-from == len(b.messages) { // A part must not let the next batch in.
		request.Token = b.token
	}
	request.ProtoReflect().SetUnknown(b.encodedRange(from, to))
	var options []grpc.CallOption
	if len(known.shards) == b.among {
		options = append(options, adminclient.OnShard(known.shards[b.place]))
	}
	response, err := p.api.Send(ctx, request, options...)
	if p.learn(s.topic, response.GetShards()); len(response.GetShards()) > 1 && len(response.Receipts) == 0 {
		return errSpans
	}
	if err == nil && len(response.Receipts) != to-from {
		err = fault.New(apipb.Code_INTERNAL, "%d messages got %d receipts", to-from, len(response.Receipts))
	}
	if err != nil {
		s.unknown = s.unknown || adminclient.MayHaveHappened(err)
		return err
	}
	for i, receipt := range response.Receipts {
		b.messages[from+i].receipt, b.messages[from+i].shards = receipt, uint8(len(response.Shards))
	}
	s.keepsOrder = response.KeepsOrder
	return nil
}

func (s *sender) fail(from, to int, err error) {
	err = &failure{cause: err, kind: kindOf(err), unknown: s.unknown}
	for i := from; i < to; i++ {
		s.batch.messages[i].err = err
	}
}
