package rocketmq

import (
	"context"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// fakeNode is the service with no network, for tests in a synctest bubble.
type fakeNode struct {
	*Service
	*Streams
	t       *testing.T
	broker  *fakeBroker
	handler *handler
}

func (n *fakeNode) RegisterService(_ *grpc.ServiceDesc, service any) { n.handler = service.(*handler) }

func newFakeNode(t *testing.T, broker *fakeBroker) *fakeNode {
	node := &fakeNode{t: t, broker: broker, Streams: NewStreams()}
	node.Service = Register(node, Config{Broker: broker, Streams: node.Streams})
	t.Cleanup(node.Close)
	return node
}

// pipe is a Telemetry stream with room for one command that is not yet read.
type pipe struct {
	grpc.ServerStream
	ctx      context.Context
	cancel   context.CancelFunc
	up, down chan *rmqpb.TelemetryCommand
}

func (n *fakeNode) open(clientID string, headers ...string) *pipe {
	p := &pipe{up: make(chan *rmqpb.TelemetryCommand), down: make(chan *rmqpb.TelemetryCommand, 1)}
	p.ctx, p.cancel = context.WithCancel(incoming(n.t, clientID, headers...))
	go func() {
		defer p.cancel()
		_ = n.handler.Telemetry(p)
	}()
	synctest.Wait()
	return p
}

// start opens a stream, and has its Settings accepted.
func (n *fakeNode) start(clientID string, settings *rmqpb.Settings) *pipe {
	n.t.Helper()
	p := n.open(clientID)
	expectCode(n.t, p.settle(settings).Status, rmqpb.Code_OK)
	return p
}

func (n *fakeNode) send(clientID, topic string) {
	n.t.Helper()
	n.broker.receipts = []*apipb.Receipt{{}}
	_, err := n.handler.SendMessage(incoming(n.t, clientID), &rmqpb.SendMessageRequest{Messages: []*rmqpb.Message{plainMessage(topic, "a")}})
	check(n.t, err)
}

func (p *pipe) settle(settings *rmqpb.Settings) *rmqpb.TelemetryCommand {
	p.up <- &rmqpb.TelemetryCommand{Command: &rmqpb.TelemetryCommand_Settings{Settings: settings}}
	return <-p.down
}

func (p *pipe) drop() {
	p.cancel()
	synctest.Wait()
}

// read returns nil if nothing has been written.
func (p *pipe) read() *rmqpb.TelemetryCommand {
	synctest.Wait()
	if len(p.down) == 0 {
		return nil
	}
	return <-p.down
}

func (p *pipe) Context() context.Context { return p.ctx }

func (p *pipe) SendHeader(metadata.MD) error { return nil }

func (p *pipe) Send(command *rmqpb.TelemetryCommand) error {
	select {
	case p.down <- command:
		return nil
	case <-p.ctx.Done():
		return p.ctx.Err()
	}
}

func (p *pipe) Recv() (*rmqpb.TelemetryCommand, error) {
	select {
	case command := <-p.up:
		return command, nil
	case <-p.ctx.Done():
		return nil, p.ctx.Err()
	}
}
