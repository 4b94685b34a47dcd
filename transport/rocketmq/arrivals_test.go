package rocketmq

import (
	"context"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func TestACongestedConnectionsSendsAreRefusedUnread(t *testing.T) {
	node := serve(t, &fakeBroker{})
	conn, err := grpc.NewClient(node.address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	// An empty send has a refusal of its own, once it is read.
	await := func(client rmqpb.MessagingServiceClient, want rmqpb.Code) {
		t.Helper()
		for ctx := callContext(t); ; time.Sleep(10 * time.Millisecond) {
			response, err := client.SendMessage(ctx, &rmqpb.SendMessageRequest{})
			if check(t, err); response.Status.Code == want {
				return
			}
		}
	}
	stalled, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	for range congestedSends {
		_, err := conn.NewStream(stalled, &grpc.StreamDesc{ClientStreams: true}, rmqpb.MessagingService_SendMessage_FullMethodName)
		check(t, err)
	}
	await(rmqpb.NewMessagingServiceClient(conn), rmqpb.Code_TOO_MANY_REQUESTS)
	await(node.MessagingServiceClient, rmqpb.Code_MESSAGE_CORRUPTED)
	giveUp()
	await(rmqpb.NewMessagingServiceClient(conn), rmqpb.Code_MESSAGE_CORRUPTED)
}
