package leader

import (
	"context"

	"github.com/ferrymq/ferry/fsm/dedup"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Import proposes a stretch of a stream. It needs no request id: the expected position makes
// it idempotent. The command lists its fields, so that none that this version lacks is logged.
func (l *Leader) Import(ctx context.Context, asked *apipb.ImportRequest) (*apipb.ImportResponse, error) {
	if err := l.checkDedupMemory(ctx); err != nil {
		return nil, err
	}
	request := &apipb.ImportRequest{
		Topic: asked.Topic, Stream: asked.Stream, Expected: asked.Expected, Next: asked.Next,
		Oldest: asked.Oldest, Queue: asked.Queue, LastChecksum: asked.LastChecksum,
	}
	for _, reader := range asked.Readers {
		request.Readers = append(request.Readers, &apipb.ImportReader{Group: reader.Group, Offset: reader.Offset})
	}
	command := &statepb.Import{Request: request}
	config, _ := l.fsm.Query().TopicConfig(asked.Topic) // Apply refuses a topic that is missing.
	for i, item := range asked.Items {
		produced, err := l.encodeImported(item.Message, asked.Topic, config)
		if err != nil {
			return nil, limits.InBatch(err, i, len(asked.Items))
		}
		bare := &apipb.ImportItem{
			Offset: item.Offset, Action: item.Action, Refused: item.Refused, Group: item.Group,
			Attempts: item.Attempts, OriginTopic: item.OriginTopic, Rolls: item.Rolls, Receipt: item.Receipt,
		}
		if item.Key != nil {
			bare.Key = &apipb.ImportKey{Name: item.Key.Name, Variant: item.Key.Variant}
		}
		request.Items, command.Messages = append(request.Items, bare), append(command.Messages, produced)
	}
	result, err := l.shard.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Import{Import: command}})
	if err != nil {
		return nil, l.topHolder.explain(err)
	}
	return result.Imported, nil
}

// encodeImported holds no message to its topic's type, since the source has taken it.
func (l *Leader) encodeImported(message *apipb.Message, topic string, config *apipb.TopicConfig) (_ *statepb.Produced, err error) {
	if message == nil {
		return &statepb.Produced{}, nil
	}
	fingerprint := dedup.FingerprintOfSend(dedup.ContentOf(message), message.SendId)
	// A classic producer's order is by queue, which a FIFO topic keeps with a message group.
	if config.GetType() == apipb.TopicType_TOPIC_TYPE_FIFO && limits.TypeOf(message) == apipb.TopicType_TOPIC_TYPE_NORMAL {
		if message, err = fitToTopic(message, topic, config, 1, l.shard.Now); err != nil {
			return nil, err
		}
	}
	produced, stored, err := splitMessage(l.term, message)
	if err == nil {
		produced.Fingerprint = uint64(fingerprint)
		produced.Message, err = stored.MarshalVT()
	}
	return produced, err
}

// DescribeImport returns how far imports into a topic have come.
func (l *Leader) DescribeImport(_ context.Context, request *apipb.ImportStatusRequest) (*apipb.ImportStatus, error) {
	return l.fsm.Query().ImportStatus(request)
}
