//go:build memory && linux

package memory_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/scripts/internal/launch"
	"github.com/ferrymq/ferry/scripts/internal/launch/launchtest"
)

// slowConn is a connection that stalls or throttles, until its context ends.
type slowConn struct {
	net.Conn
	ctx context.Context
	// Reads stall after reads bytes, and writes are throttled after writes bytes. Zero means no limit.
	reads, writes int
	read, written int
}

func (l *slowConn) Read(buffer []byte) (int, error) {
	if l.reads > 0 && l.read > l.reads {
		<-l.ctx.Done()
	}
	count, err := l.Conn.Read(buffer)
	l.read += count
	return count, err
}

func (l *slowConn) Write(buffer []byte) (int, error) {
	const rate = 32 << 10 // bytes a second
	if l.written += len(buffer); l.writes > 0 && l.written > l.writes {
		select {
		case <-l.ctx.Done():
		case <-time.After(time.Duration(len(buffer)) * time.Second / rate):
		}
	}
	return l.Conn.Write(buffer)
}

// client is a RocketMQ client with a connection of its own, which lasts as long as a context.
type client struct{ *grpc.ClientConn }

func dial(ctx context.Context, t *testing.T, n *launch.Node, slow slowConn, options ...grpc.DialOption) client {
	conn, err := grpc.NewClient("passthrough:///"+n.Address, append(options,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(preEncoded{grpcx.Codec}), grpc.MaxCallRecvMsgSize(limits.FrameBytes)),
		grpc.WithContextDialer(func(dialing context.Context, address string) (_ net.Conn, err error) {
			opened := slow
			opened.ctx = ctx
			opened.Conn, err = new(net.Dialer).DialContext(dialing, "tcp", address)
			return &opened, err
		}))...)
	must(t, err)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return client{conn}
}

// preEncoded lets every send share one body, so that the test needs little memory itself.
type preEncoded struct{ encoding.CodecV2 }

func (c preEncoded) Marshal(value any) (mem.BufferSlice, error) {
	if encoded, is := value.(mem.BufferSlice); is {
		return encoded, nil
	}
	return c.CodecV2.Marshal(value)
}

var (
	body = make([]byte, limits.BodyBytes)
	ids  atomic.Int64
)

func (c client) send(ctx context.Context, topic string, bytes int) (*rmqpb.Status, error) {
	const messagesField, bodyField = 1, 4
	message, err := (&rmqpb.Message{Topic: &rmqpb.Resource{Name: topic}, SystemProperties: &rmqpb.SystemProperties{
		MessageId: fmt.Sprint("m", ids.Add(1)), MessageType: rmqpb.MessageType_NORMAL,
	}}).MarshalVT()
	if err != nil {
		return nil, err
	}
	message = protowire.AppendVarint(protowire.AppendTag(message, bodyField, protowire.BytesType), uint64(bytes))
	head := protowire.AppendVarint(protowire.AppendTag(nil, messagesField, protowire.BytesType), uint64(len(message)+bytes))
	response := new(rmqpb.SendMessageResponse)
	err = c.Invoke(ctx, rmqpb.MessagingService_SendMessage_FullMethodName,
		mem.BufferSlice{mem.SliceBuffer(append(head, message...)), mem.SliceBuffer(body[:bytes])}, response)
	return response.Status, err
}

func (c client) mustSend(ctx context.Context, topic string, bytes int) error {
	ctx, cancel := context.WithTimeout(ctx, launchtest.Timeout)
	defer cancel()
	status, err := c.send(ctx, topic, bytes)
	if err == nil && status.GetCode() != rmqpb.Code_OK {
		err = fmt.Errorf("%v", status)
	}
	return err
}

func (c client) receive(ctx context.Context, topic, group string) (rmqpb.MessagingService_ReceiveMessageClient, error) {
	// The broker sends the largest message only to a client library that is known to accept it.
	ctx = metadata.AppendToOutgoingContext(ctx, "x-mq-language", "JAVA")
	return rmqpb.NewMessagingServiceClient(c).ReceiveMessage(ctx, &rmqpb.ReceiveMessageRequest{
		Group: &rmqpb.Resource{Name: group}, MessageQueue: &rmqpb.MessageQueue{Topic: &rmqpb.Resource{Name: topic}},
		BatchSize: 32, InvisibleDuration: durationpb.New(time.Minute), LongPollingTimeout: durationpb.New(20 * time.Second),
	})
}
