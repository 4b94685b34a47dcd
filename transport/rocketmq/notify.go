package rocketmq

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// topicProducers is how many transactional producers, and how many others, Producers
// returns per topic.
const topicProducers = 16

// Notify writes a notice to one of the client's streams on this node, and reports the
// outcome. A write that is still in progress when ctx ends is reported as not sent, though
// it may yet finish.
func (r *Streams) Notify(ctx context.Context, notice *apipb.Notice) *apipb.NoticeOutcome {
	outcome := &apipb.NoticeOutcome{}
	streams := r.find(notice.GetClientId(), func(as role) bool {
		if notice.Half != nil {
			_, inside := as.namespace.unqualify(notice.Half.Topic)
			return as.produces() && inside
		}
		// The notice panics a Go client that is not a lite consumer.
		return notice.LiteTopic != "" && isLite(as.clientType) && as.group == notice.Group
	})
	// Check grants: any user can claim a client id, and a transaction check contains the
	// whole message.
	need := access.Consume().Group(notice.GetGroup())
	if notice.GetHalf() != nil {
		need = access.Send().Topic(notice.Half.Topic)
	}
	if len(streams) == 0 || !streams[0].guard.Current(ctx) {
		return outcome
	}
	for _, stream := range slices.DeleteFunc(streams, func(o *clientStream) bool { return !o.may(need) }) {
		command := encodeNotice(notice, r.roleOf(stream).namespace)
		// An oversized frame would break the stream. Sending the check without the body is
		// unsafe too: the checker might roll back work that was done.
		if size := command.SizeVT(); size > limits.SmallFrameBytes && stream.tooLarge != nil {
			stream.tooLarge(fmt.Errorf("the check of transaction %s has %d bytes, and this client can receive %d, so it is not asked; "+
				"settle it with `ferry txn`, or connect a producer of topic %q with no such limit, such as Java's or Python's", notice.TransactionId, size, limits.SmallFrameBytes, notice.Half.Topic))
			outcome.TooLarge = true
		} else if written, pending := stream.offer(ctx, command); written || pending {
			return &apipb.NoticeOutcome{Sent: written}
		}
	}
	return outcome
}

func encodeNotice(notice *apipb.Notice, within namespace) *rmqpb.TelemetryCommand {
	command := &rmqpb.TelemetryCommand{Status: statusOK}
	if notice.Half == nil {
		command.Command = &rmqpb.TelemetryCommand_NotifyUnsubscribeLiteCommand{
			NotifyUnsubscribeLiteCommand: &rmqpb.NotifyUnsubscribeLiteCommand{LiteTopic: notice.LiteTopic},
		}
		return command
	}
	topic, _ := within.unqualify(notice.Half.Topic)
	command.Command = &rmqpb.TelemetryCommand_RecoverOrphanedTransactionCommand{
		RecoverOrphanedTransactionCommand: &rmqpb.RecoverOrphanedTransactionCommand{
			Message:       encodeDelivery(notice.Half, within, &rmqpb.Resource{ResourceNamespace: string(within), Name: topic}),
			TransactionId: notice.TransactionId,
		},
	}
	return command
}

// Producers lists the producers that the query names and that have a stream open on this
// node, sorted by id. For each topic in the query it adds up to 16 known transactional
// producers and up to 16 others. It skips streams that are stuck.
func (r *Streams) Producers(query *apipb.ProducerQuery) *apipb.ProducerList {
	found := make(map[string]*apipb.ProducerList_Producer)
	named := make(map[string]bool)
	for _, id := range query.GetClientIds() {
		if slices.ContainsFunc(r.find(id, role.produces), func(o *clientStream) bool { return !o.stuck() }) {
			named[id], found[id] = true, &apipb.ProducerList_Producer{ClientId: id}
		}
	}
	for _, topic := range slices.Compact(slices.Sorted(slices.Values(query.GetTopics()))) {
		// Map order is random, so every producer is picked eventually.
		others := make(map[bool]int)
		for id, transacts := range r.publishers(topic) {
			if !named[id] {
				if others[transacts]++; others[transacts] > topicProducers {
					continue
				}
				found[id] = cmp.Or(found[id], &apipb.ProducerList_Producer{ClientId: id, Unproven: !transacts})
			}
			found[id].Topics = append(found[id].Topics, topic)
		}
	}
	list := &apipb.ProducerList{}
	for _, id := range slices.Sorted(maps.Keys(found)) {
		list.Producers = append(list.Producers, found[id])
	}
	return list
}
