package wire

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

// Send generates the messages' content and checksums, and sends them as a batch. It returns receipts only on
// success.
func (c *Client) Send(ctx context.Context, topic string, messages []call.Message) (receipts []call.Receipt, _ Result) {
	request, recorded := &rmqpb.SendMessageRequest{}, call.Send{Topic: topic}
	for _, message := range messages {
		encoded := encode(c.pool.config.Seed, topic, message)
		// No consumer may see this property, so the checksum leaves it out.
		if message.Sum = sum(encoded); message.Replace {
			encoded.UserProperties["__FERRY_REPLACE"] = "true"
		}
		request.Messages, recorded.Messages = append(request.Messages, encoded), append(recorded.Messages, message)
	}
	result := c.do(ctx, "send", recorded, func(ctx context.Context, node *grpc.ClientConn) (any, error) {
		response, err := rmqpb.NewMessagingServiceClient(node).SendMessage(ctx, request)
		if err := errorOf(response, err); err != nil {
			// An id conflict is the only precondition that these requests can fail.
			if response.GetStatus().GetCode() == rmqpb.Code_PRECONDITION_FAILED {
				err = fmt.Errorf("%w: %w", errIDTaken, err)
			}
			return nil, err
		}
		if len(response.Entries) != len(messages) {
			return nil, fmt.Errorf("%d receipts for %d messages", len(response.Entries), len(messages))
		}
		for _, entry := range response.Entries {
			receipts = append(receipts, call.Receipt{Offset: entry.Offset, Handle: entry.RecallHandle, Transaction: entry.TransactionId})
		}
		return receipts, nil
	})
	return receipts, result
}

// Cancel recalls the timer of message id.
func (c *Client) Cancel(ctx context.Context, topic, id, handle string) Result {
	return c.do(ctx, "cancel", call.Cancel{ID: id}, recall(topic, handle))
}

// CancelKey recalls the pending timers that have a key.
func (c *Client) CancelKey(ctx context.Context, topic, key string) Result {
	return c.do(ctx, "cancel-key", call.CancelKey{Key: key}, recall(topic, "key:"+key))
}

func recall(topic, handle string) rpc {
	return func(ctx context.Context, node *grpc.ClientConn) (any, error) {
		return nil, errorOf(rmqpb.NewMessagingServiceClient(node).RecallMessage(ctx, &rmqpb.RecallMessageRequest{Topic: named(topic), RecallHandle: handle}))
	}
}

// Reschedule moves the timer of message id, which only the admin API can.
func (c *Client) Reschedule(ctx context.Context, topic, id, handle string, due time.Time) Result {
	return c.do(ctx, "reschedule", call.Reschedule{ID: id, Due: due}, func(ctx context.Context, node *grpc.ClientConn) (any, error) {
		_, err := apipb.NewAdminClient(node).RescheduleTimer(ctx, &apipb.RescheduleRequest{Topic: topic, Handle: handle, DueMs: new(due.UnixMilli())})
		return nil, err
	})
}

// End decides the transaction of message id.
func (c *Client) End(ctx context.Context, topic, id, transaction string, commit bool) Result {
	name, resolution := "rollback", rmqpb.TransactionResolution_ROLLBACK
	if commit {
		name, resolution = "commit", rmqpb.TransactionResolution_COMMIT
	}
	return c.do(ctx, name, call.End{ID: id, Commit: commit}, func(ctx context.Context, node *grpc.ClientConn) (any, error) {
		return nil, errorOf(rmqpb.NewMessagingServiceClient(node).EndTransaction(ctx, &rmqpb.EndTransactionRequest{
			Topic: named(topic), MessageId: id, TransactionId: transaction, Resolution: resolution,
		}))
	})
}
