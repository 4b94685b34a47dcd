package wire

import (
	"context"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// Listen keeps a producer's Telemetry stream to one node until it breaks or ctx
// ends. It records each check-back, and passes it to asked.
func (c *Client) Listen(ctx context.Context, topic string, asked func(call.CheckBack)) {
	node, err := c.pick(ctx)
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(c.identify(ctx))
	defer cancel()
	stream, err := rmqpb.NewMessagingServiceClient(node).Telemetry(ctx)
	if err != nil {
		return
	}
	err = stream.Send(&rmqpb.TelemetryCommand{Command: &rmqpb.TelemetryCommand_Settings{Settings: &rmqpb.Settings{
		ClientType: rmqpb.ClientType_PRODUCER.Enum(),
		PubSub:     &rmqpb.Settings_Publishing{Publishing: &rmqpb.Publishing{Topics: []*rmqpb.Resource{named(topic)}}},
	}}})
	for err == nil {
		var command *rmqpb.TelemetryCommand
		command, err = stream.Recv()
		if orphan := command.GetRecoverOrphanedTransactionCommand(); orphan != nil {
			question, recorder := call.CheckBack{Message: decode(orphan.Message), Transaction: orphan.TransactionId}, c.pool.config.Recorder
			recorder.Complete(recorder.Invoke(c.pool.config.Workload, c.id, "check-back", question), history.OK, nil, nil)
			asked(question)
		}
	}
}
