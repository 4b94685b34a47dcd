package wire

import (
	"context"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

// CreateTopic lets the broker choose the shards.
func (c *Client) CreateTopic(ctx context.Context, topic string, shards int) Result {
	return c.do(ctx, "create-topic", call.CreateTopic{Topic: topic, Shards: shards}, func(ctx context.Context, node *grpc.ClientConn) (any, error) {
		_, err := apipb.NewAdminClient(node).CreateTopic(ctx, &apipb.TopicRequest{Name: topic, Shards: uint32(shards)})
		return nil, err
	})
}

// DeleteTopic deletes a topic with its messages.
func (c *Client) DeleteTopic(ctx context.Context, topic string) Result {
	return c.do(ctx, "delete-topic", call.DeleteTopic{Topic: topic}, func(ctx context.Context, node *grpc.ClientConn) (any, error) {
		_, err := apipb.NewAdminClient(node).DeleteTopic(ctx, &apipb.Name{Name: topic})
		return nil, err
	})
}

// DeleteGroup deletes a group with its positions.
func (c *Client) DeleteGroup(ctx context.Context, group string) Result {
	return c.do(ctx, "delete-group", call.DeleteGroup{Group: group}, func(ctx context.Context, node *grpc.ClientConn) (any, error) {
		_, err := apipb.NewAdminClient(node).DeleteGroup(ctx, &apipb.Name{Name: group})
		return nil, err
	})
}
