package wire

import (
	"context"
	"errors"
	"strings"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

// Configure retries a setup step until it succeeds or ctx ends. It adds nothing to the history.
func (c *Client) Configure(ctx context.Context, step func(context.Context, apipb.AdminClient) error) error {
	for repeated := false; ; repeated = true {
		_, err := c.try(ctx, func(ctx context.Context, node *grpc.ClientConn) (any, error) {
			return nil, step(ctx, apipb.NewAdminClient(node))
		})
		switch code := faultCode(err); {
		case err == nil, repeated && code == apipb.Code_ALREADY_EXISTS:
			return nil
		case code == apipb.Code_ALREADY_EXISTS, code == apipb.Code_BAD_REQUEST:
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Redrive returns one page of a group's dead letters to their topic: the given ids, or else the oldest.
func (c *Client) Redrive(ctx context.Context, group string, ids ...string) Result {
	return c.do(ctx, "redrive", call.Redrive{IDs: ids}, func(ctx context.Context, node *grpc.ClientConn) (any, error) {
		outcome, err := apipb.NewAdminClient(node).RedriveDeadLetters(ctx, &apipb.DeadLetterSelection{Group: group, MessageIds: ids})
		return outcome.GetTaken(), err
	})
}

// Leave removes this client from a broadcast group, if it is a member.
func (c *Client) Leave(ctx context.Context, group string) {
	c.do(ctx, "leave", call.Leave{Group: group}, func(ctx context.Context, node *grpc.ClientConn) (any, error) {
		_, err := apipb.NewAdminClient(node).LeaveGroup(ctx, &apipb.LeaveRequest{Group: group, ClientId: c.id})
		if faultCode(err) == apipb.Code_NOT_FOUND {
			return nil, nil
		}
		return nil, err
	})
}

// Empty reports whether the broker counts nothing outstanding.
func (c *Client) Empty(ctx context.Context, what call.Count) (empty bool) {
	c.do(ctx, "count", what, func(ctx context.Context, node *grpc.ClientConn) (any, error) {
		n, err := count(ctx, apipb.NewAdminClient(node), what)
		empty = err == nil && n == 0
		return n, err
	})
	return empty
}

// whole fails a description that lacks a shard's part.
func whole[T interface{ GetFault() *apipb.Fault }](described T, err error) (T, error) {
	if missing := described.GetFault(); err == nil && missing != nil {
		err = errors.New(missing.Message)
	}
	return described, err
}

func count(ctx context.Context, admin apipb.AdminClient, what call.Count) (n int, _ error) {
	switch what.Of {
	case call.PendingTimers:
		topic, err := whole(admin.DescribeTopic(ctx, &apipb.Name{Name: what.Topic}))
		return int(topic.GetTimersPending()), err
	case call.OpenTransactions:
		for request := (&apipb.TransactionsRequest{Topic: what.Topic}); ; {
			page, err := admin.ListTransactions(ctx, request)
			for _, transaction := range page.GetTransactions() {
				if transaction.State == apipb.TransactionState_TRANSACTION_STATE_OPEN {
					n++
				}
			}
			if request.Page = page.GetNextPage(); request.Page == "" {
				return n, err
			}
		}
	default:
		group, err := whole(admin.DescribeGroup(ctx, &apipb.Name{Name: what.Group}))
		if err != nil {
			return 0, err
		}
		for _, progress := range group.Topics {
			if progress.Topic == what.Topic {
				return int(progress.Backlog), nil
			}
		}
		// A group lists only the topics that it has polled. Its backlog in any other is the whole topic.
		topic, err := whole(admin.DescribeTopic(ctx, &apipb.Name{Name: what.Topic}))
		if faultCode(err) == apipb.Code_TOPIC_NOT_FOUND && strings.HasPrefix(what.Topic, call.DeadLetters("")) {
			return 0, nil // The first dead letter creates the queue.
		}
		return int(topic.GetNextOffset() - topic.GetFirstOffset()), err
	}
}
