package wire

import (
	"context"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// Listen keeps a producer's Telemetry stream to one node until it breaks or ctx ends. It records each
// transaction check, and passes it to onCheckBack.
func (c *Client) Listen(ctx context.Context, topic string, onCheckBack func(call.CheckBack)) {
	settings := &rmqpb.Settings{
		ClientType: rmqpb.ClientType_PRODUCER.Enum(),
		PubSub:     &rmqpb.Settings_Publishing{Publishing: &rmqpb.Publishing{Topics: []*rmqpb.Resource{named(topic)}}},
	}
	c.telemetry(ctx, settings, func(command *rmqpb.TelemetryCommand) {
		if orphan := command.GetRecoverOrphanedTransactionCommand(); orphan != nil {
			question := call.CheckBack{Message: decode(orphan.Message), Transaction: orphan.TransactionId}
			c.note("check-back", question)
			onCheckBack(question)
		}
	})
}

// note records an event that is not a call.
func (c *Client) note(name string, event any) {
	recorder := c.pool.config.Recorder
	recorder.Complete(recorder.Invoke(c.pool.config.Workload, c.id, name, event), history.OK, nil, nil)
}

// telemetry passes on one stream's commands, until it breaks or ctx ends.
func (c *Client) telemetry(ctx context.Context, settings *rmqpb.Settings, onCommand func(*rmqpb.TelemetryCommand)) {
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
	err = stream.Send(&rmqpb.TelemetryCommand{Command: &rmqpb.TelemetryCommand_Settings{Settings: settings}})
	for err == nil {
		var command *rmqpb.TelemetryCommand
		if command, err = stream.Recv(); err == nil {
			onCommand(command)
		}
	}
}
