package broker

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/fsm/dedup"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/handle"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/timer"
)

var sendMethod = define("send", (*tenure).send)

// Send stores all of the messages or none.
func (b *Broker) Send(ctx context.Context, request *apipb.SendRequest) (*apipb.SendResponse, error) {
	if err := limits.CheckSend(request); err != nil {
		return nil, err
	}
	if b.fsm.ClusterLevel() < 3 {
		var err error
		if request, err = forOlderNodes(request); err != nil {
			return nil, err
		}
	}
	return sendMethod.call(ctx, b, request)
}

// forOlderNodes keeps a send within what a node of feature level 2 can take. It runs on the
// node that has the call, since the leader may be such a node, and checks nothing again.
func forOlderNodes(request *apipb.SendRequest) (*apipb.SendRequest, error) {
	const (
		// Such a node would write a larger message to a client that cannot receive it.
		messageBytes = limits.BodyBytes - 32<<10
		wayOut       = ", and the limit is %d until every node is upgraded; see `ferry cluster status`"
	)
	// Such a node would crash on redriving a letter with no origin.
	if err := limits.CheckOwnTopic(request.Topic); err != nil {
		return nil, err
	}
	for i, message := range request.Messages {
		var err error
		if size := message.SizeVT(); size > messageBytes {
			err = fault.New(apipb.Code_BODY_TOO_LARGE, "the message has %d bytes"+wayOut, size, messageBytes)
		} else if len(message.Keys) > timer.UsualKeys && limits.TypeOf(message) == apipb.TopicType_TOPIC_TYPE_DELAY {
			err = fault.New(apipb.Code_ILLEGAL_KEY, "the delayed message has %d keys"+wayOut, len(message.Keys), timer.UsualKeys)
		}
		if err != nil {
			return nil, limits.InBatch(err, i, len(request.Messages))
		}
	}
	// Its leader would take a priority as it is for a level.
	tooHigh := func(message *apipb.Message) bool { return message.GetPriority() > limits.HighestPriority }
	if slices.ContainsFunc(request.Messages, tooHigh) {
		request = request.CloneVT()
		for _, message := range request.Messages {
			if tooHigh(message) {
				*message.Priority = limits.HighestPriority
			}
		}
	}
	return request, nil
}

// send needs no request id: the messages' own ids make it safe to repeat.
func (t *tenure) send(ctx context.Context, _ []byte, request *apipb.SendRequest) (*apipb.SendResponse, error) {
	if err := t.checkRoomToRemember(ctx); err != nil {
		return nil, err
	}
	produce := &statepb.Produce{Topic: request.Topic, Producer: request.ClientId, Messages: make([]*statepb.Produced, len(request.Messages))}
	for i, message := range request.Messages {
		var err error
		if produce.Messages[i], err = t.prepare(message); err != nil {
			return nil, limits.InBatch(err, i, len(request.Messages))
		}
		if t.fsm.ClusterLevel() >= 3 {
			produce.Messages[i].Fingerprint = uint64(dedup.FingerprintOf(message, request.ClientId))
		}
	}
	result, err := t.cluster.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Produce{Produce: produce}})
	if err != nil {
		return nil, t.blameHolder(err)
	}
	response := &apipb.SendResponse{Receipts: make([]*apipb.Receipt, len(result.Stored))}
	var signer *handle.Signer
	for i, stored := range result.Stored {
		receipt := &apipb.Receipt{MessageId: request.Messages[i].Id, Offset: stored.Offset, DueMs: stored.DueMs, Duplicate: stored.Duplicate}
		if stored.DueMs != nil {
			if signer == nil {
				signer = new(handle.NewSigner(t.fsm.HandleKey(), request.Topic, ""))
			}
			receipt.Handle = signer.Timer(result.TopicId, stored.Position, receipt.MessageId)
		}
		if stored.Half {
			receipt.TransactionId = t.transactionSigner().Transaction(result.TopicId, stored.Position)
		}
		response.Receipts[i] = receipt
	}
	return response, nil
}

func (t *tenure) prepare(message *apipb.Message) (produced *statepb.Produced, err error) {
	produced = &statepb.Produced{
		Id: message.Id, Type: limits.TypeOf(message),
		TagHash: filter.TagHash(message.Tag), OrderHash: filter.Hash(cmp.Or(message.MessageGroup, message.LiteTopic)),
		LiteTopic: message.LiteTopic, Priority: uint32(min(message.GetPriority(), limits.HighestPriority)),
	}
	var priority *int32
	switch produced.Type {
	case apipb.TopicType_TOPIC_TYPE_PRIORITY:
		priority = message.Priority
	case apipb.TopicType_TOPIC_TYPE_TRANSACTION:
		produced.CheckAfterMs = message.CheckAfterMs
	case apipb.TopicType_TOPIC_TYPE_DELAY:
		if produced.DueMs, err = t.dueTime(message); err != nil {
			return nil, err
		}
		produced.KeyTokens = filter.KeyTokens(message.Keys)
	}
	// The record keeps the id and the due time itself.
	produced.Message, err = (&apipb.Message{
		Body: message.Body, Tag: message.Tag, Keys: message.Keys, Properties: message.Properties,
		MessageGroup: message.MessageGroup, LiteTopic: message.LiteTopic, Priority: priority, Transactional: message.Transactional, Gzip: message.Gzip,
		BornMs: message.BornMs, BornHost: message.BornHost, TraceContext: message.TraceContext,
	}).MarshalVT()
	return produced, err
}

func (t *tenure) dueTime(message *apipb.Message) (*int64, error) {
	now, longest := t.cluster.Now(), t.fsm.Settings().GetMaxDelayMs()
	const wayOut = "max-delay is %s; choose an earlier time, or raise it with `ferry cluster set max-delay=...`"
	switch delay, due := message.GetDelayMs(), message.GetDueMs(); {
	case delay > longest:
		return nil, fault.New(apipb.Code_ILLEGAL_DELIVERY_TIME, "the delay is %s, and "+wayOut, limits.Millis(delay), limits.Millis(longest))
	case due > now+longest:
		return nil, fault.New(apipb.Code_ILLEGAL_DELIVERY_TIME, "the due time is %s, and "+wayOut,
			time.UnixMilli(due).UTC().Format(time.RFC3339), limits.Millis(longest))
	case delay > 0:
		// The clock is rounded down, and a timer must not be early.
		return new(now + 1 + delay), nil
	case message.DelayMs != nil:
		return &now, nil
	default:
		return new(max(due, 0)), nil
	}
}
