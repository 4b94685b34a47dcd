// Package bare is the baseline for gRPC's own cost: one process that decodes each send and answers it, with no
// storage and no peers. One goroutine drives a Cluster.
package bare

import (
	"context"
	"net"
	"os"
	"path/filepath"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/scripts/bench/internal/proc"
	"github.com/ferrymq/ferry/scripts/bench/internal/rmq"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
	"github.com/ferrymq/ferry/scripts/internal/launch"
)

// Command is the argument that makes the benchmark's own binary call Serve.
const Command = "serve-bare-grpc"

// streamWorkers covers the widest row, so that no call grows a new stack.
const streamWorkers = 256

var ok = &rmqpb.Status{Code: rmqpb.Code_OK}

type service struct {
	rmqpb.UnimplementedMessagingServiceServer
}

func (service) QueryRoute(_ context.Context, request *rmqpb.QueryRouteRequest) (*rmqpb.QueryRouteResponse, error) {
	queue := &rmqpb.MessageQueue{Topic: request.Topic, Permission: rmqpb.Permission_READ_WRITE}
	return &rmqpb.QueryRouteResponse{Status: ok, MessageQueues: []*rmqpb.MessageQueue{queue}}, nil
}

func (service) SendMessage(_ context.Context, request *rmqpb.SendMessageRequest) (*rmqpb.SendMessageResponse, error) {
	response := &rmqpb.SendMessageResponse{Status: ok, Entries: make([]*rmqpb.SendResultEntry, len(request.Messages))}
	for i, message := range request.Messages {
		response.Entries[i] = &rmqpb.SendResultEntry{Status: ok, MessageId: message.GetSystemProperties().GetMessageId()}
	}
	return response, nil
}

// Serve answers on a loopback port until the process is killed.
func Serve(port string) error {
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", port))
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.ForceServerCodecV2(grpcx.Codec), grpc.NumStreamWorkers(streamWorkers),
		grpc.StaticStreamWindowSize(rmq.WindowBytes), grpc.StaticConnWindowSize(rmq.WindowBytes),
		grpc.ReadBufferSize(rmq.BufferBytes), grpc.WriteBufferSize(rmq.BufferBytes))
	rmqpb.RegisterMessagingServiceServer(server, service{})
	return server.Serve(listener)
}

// Cluster is the one process.
type Cluster struct {
	launch.Group
	address string
}

// Start runs Serve in a process of its own.
func Start(_ context.Context, dir string) (system.Cluster, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	addresses, err := launch.FreeAddresses(1)
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(addresses[0])
	server, err := proc.Start(filepath.Join(dir, "server.log"), self, Command, port)
	if err != nil {
		return nil, err
	}
	return &Cluster{Group: launch.Group{server}, address: addresses[0]}, nil
}

// Create connects. The topic takes sends, and has nothing to read.
func (c *Cluster) Create(ctx context.Context, spec system.Spec) (system.Topic, error) {
	return rmq.Open(ctx, rmq.Config{Address: c.address, Names: []string{spec.Name}, CreateGroup: func(context.Context, string) error {
		return system.Unsupported("it stores nothing")
	}})
}

// Close kills the process.
func (c *Cluster) Close() error {
	c.Kill()
	return nil
}
