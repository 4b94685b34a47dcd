package leader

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
	"github.com/ferrymq/ferry/internal/queuemap"
)

// Send proposes a batch. It needs no request id: the messages' ids make it idempotent.
func (l *Leader) Send(ctx context.Context, request *apipb.SendRequest) (*apipb.SendResponse, error) {
	if err := l.checkDedupMemory(ctx); err != nil {
		return nil, err
	}
	produce, messages, err := l.produceFor(request)
	if err != nil {
		return nil, err
	}
	keepsOrder, onQueued := l.fsm.ClusterLevel() >= 3, func() {}
	if keepsOrder && request.Token != 0 {
		produce.Token, onQueued = request.Token, func() { l.sendOrder.noteQueued(request.Token) }
	}
	if produce.After = request.After; produce.After != 0 {
		l.sendOrder.await(ctx, produce.After)
	}
	if l.IsSplit() {
		produce.Revision = RevisionOf(ctx)
	}
	result, err := l.shard.ProposeSend(ctx, produce, messages, onQueued)
	if err != nil {
		return nil, l.topHolder.explain(err)
	}
	rest, err := l.finishReplaces(ctx, produce, result.Stored)
	if err != nil {
		return nil, err
	}
	response := &apipb.SendResponse{Receipts: make([]*apipb.Receipt, len(result.Stored)), KeepsOrder: keepsOrder}
	var signer *handle.Signer
	shard := l.shardID()
	for i, stored := range result.Stored {
		receipt := &apipb.Receipt{
			MessageId: request.Messages[i].Id, Offset: stored.Offset, DueMs: stored.DueMs, Duplicate: stored.Duplicate, Placement: stored.Placement,
			Shard: shard,
		}
		if stored.DueMs != nil {
			if signer == nil {
				signer = new(l.signer(request.Topic, ""))
			}
			receipt.Handle = signer.Timer(result.TopicId, stored.Position, receipt.MessageId)
		}
		if produce.Messages[i].ReplaceToken != "" {
			receipt.Replaced = new(stored.Replaced + rest[i].GetCount())
		}
		if stored.Half {
			receipt.TransactionId = l.signer("", "").Transaction(result.TopicId, stored.Position)
		}
		response.Receipts[i] = receipt
	}
	l.queueReader.placeFirstSends(ctx, request, response.Receipts)
	return response, nil
}

func (l *Leader) produceFor(request *apipb.SendRequest) (_ *statepb.Produce, messages []*apipb.Message, err error) {
	level := l.fsm.ClusterLevel()
	if err := limits.CheckSendLevel(request, level); err != nil {
		return nil, nil, err
	}
	var config *apipb.TopicConfig
	shards := uint32(1)
	if slices.ContainsFunc(request.Messages, limits.IsClassic) {
		// Apply refuses a topic that cannot be used.
		config, _ = l.fsm.Query().TopicConfig(request.Topic)
		if l.IsSplit() {
			shards = l.fsm.Query().ShardCount(request.Topic)
		}
	}
	produce := &statepb.Produce{Topic: request.Topic, Producer: request.ClientId, Messages: make([]*statepb.Produced, len(request.Messages))}
	messages = make([]*apipb.Message, len(request.Messages))
	for i, message := range request.Messages {
		var fingerprint dedup.Fingerprint
		if limits.IsClassic(message) {
			content := dedup.ContentOf(message)
			fingerprint = dedup.FingerprintOfSend(content, l.unanswered.idFor(sendKey{request.Topic, message.Id, content}, message.SendId, time.Now))
			message, err = fitToTopic(message, request.Topic, config, shards, l.shard.Now)
		} else if level >= 3 {
			fingerprint = dedup.FingerprintOf(message, request.ClientId)
		}
		if err == nil {
			produce.Messages[i], messages[i], err = splitMessage(l.term, message)
		}
		if err != nil {
			return nil, nil, limits.InBatch(err, i, len(request.Messages))
		}
		if shards > 1 && message.Queue != nil { // The sender counts the queues of all shards.
			_, local := queuemap.Layout{Shards: int(shards)}.Find(*message.Queue)
			produce.Messages[i].Queue = &local
		}
		produce.Messages[i].Fingerprint, produce.Messages[i].ReplaceToken = uint64(fingerprint), filter.KeyToken(limits.ReplacedKey(message))
	}
	if request.NamedBy != nil {
		named := produce.Messages[*request.NamedBy]
		var whole dedup.Fingerprint
		for _, message := range produce.Messages {
			whole = whole.Covering(message.Id, dedup.Fingerprint(message.Fingerprint))
		}
		named.Fingerprint = uint64(whole)
	}
	return produce, messages, nil
}

// checkDedupMemory refuses sends while the dedup table takes over a quarter of the memory
// budget. Evicting entries instead would store their retries twice.
func (l *Leader) checkDedupMemory(ctx context.Context) error {
	limit := l.memory.Bytes() / 4
	if l.fsm.DedupBytes() <= limit {
		return nil
	}
	// The dedup window advances only when an entry is applied.
	err := l.barrier(ctx)
	if err == nil {
		_, err = l.fsm.Plan().DedupWindow(l.shard.Now())
	}
	if taken := l.fsm.DedupBytes(); err == nil && taken > limit {
		return fault.New(apipb.Code_OVERLOADED,
			"remembering the sends of the dedup window takes %d bytes, and the limit is %d, a quarter of --memory; send again shortly, or give the nodes more memory", taken, limit)
	}
	return err
}

// splitMessage returns what apply needs of a message, and what apply stores without decoding it.
func splitMessage(t *term, message *apipb.Message) (produced *statepb.Produced, stored *apipb.Message, err error) {
	produced = &statepb.Produced{
		Id: message.Id, Type: limits.TypeOf(message),
		TagHash: filter.TagHash(message.Tag), OrderHash: filter.Hash(cmp.Or(message.MessageGroup, message.LiteTopic)),
		LiteTopic: message.LiteTopic, Priority: uint32(min(message.GetPriority(), limits.HighestPriority)), Queue: message.Queue,
	}
	var priority *int32
	switch produced.Type {
	case apipb.TopicType_TOPIC_TYPE_PRIORITY:
		priority = message.Priority
	case apipb.TopicType_TOPIC_TYPE_TRANSACTION:
		produced.CheckAfterMs = message.CheckAfterMs
	case apipb.TopicType_TOPIC_TYPE_DELAY:
		if produced.DueMs, err = dueTime(t, message); err != nil {
			return nil, nil, err
		}
		produced.KeyTokens = filter.KeyTokens(message.Keys)
	}
	// The id and the due time are left out, because the record's header holds them.
	return produced, &apipb.Message{
		Body: message.Body, Tag: message.Tag, Keys: message.Keys, Properties: limits.StoredProperties(message),
		MessageGroup: message.MessageGroup, LiteTopic: message.LiteTopic, Priority: priority, Transactional: message.Transactional, Gzip: message.Gzip,
		BornMs: message.BornMs, BornHost: message.BornHost, TraceContext: message.TraceContext, Flag: message.Flag,
	}, nil
}

// dueTime turns a message's delay or due time into cluster time, and checks it against max-delay.
func dueTime(t *term, message *apipb.Message) (*int64, error) {
	now, longest := t.shard.Now(), t.fsm.Settings().GetMaxDelayMs()
	const advice = "max-delay is %s; choose an earlier time, or raise it with `ferry cluster set max-delay=...`"
	switch delay, due := message.GetDelayMs(), message.GetDueMs(); {
	case delay > longest:
		return nil, fault.New(apipb.Code_ILLEGAL_DELIVERY_TIME, "the delay is %s, and "+advice, limits.Millis(delay), limits.Millis(longest))
	case due > now+longest:
		return nil, fault.New(apipb.Code_ILLEGAL_DELIVERY_TIME, "the due time is %s, and "+advice,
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
