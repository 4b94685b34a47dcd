package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func TestEveryFaultReadsAsAFailure(t *testing.T) {
	for number, name := range apipb.Code_name {
		code := apipb.Code(number)
		if code == apipb.Code_CODE_UNSPECIFIED {
			continue
		}
		switch status := statusCodes[code]; status {
		case rmqpb.Code_CODE_UNSPECIFIED:
			t.Errorf("fault %s has no status", name)
		case rmqpb.Code_OK, rmqpb.Code_MULTIPLE_RESULTS, rmqpb.Code_MESSAGE_NOT_FOUND:
			t.Errorf("fault %s becomes %s, which a client takes for success", name, status)
		case rmqpb.Code_TOO_MANY_REQUESTS:
			if code != apipb.Code_OVERLOADED {
				t.Errorf("fault %s does not pass by itself, yet tells clients to retry", name)
			}
		}
	}
}

func TestStatusOfAnError(t *testing.T) {
	h := newHandler(t.Context(), Config{})
	for _, c := range []struct {
		err  error
		want rmqpb.Code
	}{
		{nil, rmqpb.Code_OK},
		{fmt.Errorf("wrapped: %w", fault.New(apipb.Code_ILLEGAL_GROUP, "no")), rmqpb.Code_ILLEGAL_CONSUMER_GROUP},
		{fmt.Errorf("wrapped: %w", refuse(rmqpb.Code_CLIENT_ID_REQUIRED, "no")), rmqpb.Code_CLIENT_ID_REQUIRED},
		{fault.New(apipb.Code(999), "from a newer leader"), rmqpb.Code_INTERNAL_SERVER_ERROR},
		{context.DeadlineExceeded, rmqpb.Code_PROXY_TIMEOUT},
		{errors.New("a surprise"), rmqpb.Code_INTERNAL_SERVER_ERROR},
	} {
		expectCode(t, h.status(c.err), c.want)
	}
	if got := h.status(errors.New("a\xffb")).Message; got != "a\uFFFDb" {
		t.Errorf("a message that is not UTF-8 went out as %q", got)
	}
}

func TestUnimplementedCallsAnswerInBand(t *testing.T) {
	client, ctx := serve(t, &fakeBroker{}), callContext(t)
	expect := func(response interface{ GetStatus() *rmqpb.Status }, err error) {
		t.Helper()
		check(t, err)
		expectCode(t, response.GetStatus(), rmqpb.Code_NOT_IMPLEMENTED)
	}
	expect(client.UpdateOffset(ctx, &rmqpb.UpdateOffsetRequest{}))
	expect(client.GetOffset(ctx, &rmqpb.GetOffsetRequest{}))
	expect(client.QueryOffset(ctx, &rmqpb.QueryOffsetRequest{}))
	stream, err := client.PullMessage(ctx, &rmqpb.PullMessageRequest{})
	check(t, err)
	expect(stream.Recv())
}

func TestAFailureThatEveryCallMeetsIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		broker := &fakeBroker{}
		h := newHandler(t.Context(), Config{Streams: NewStreams(), Broker: broker, Logger: hclog.New(&hclog.LoggerOptions{Output: &log, Level: hclog.Debug})})
		for range 100 {
			broker.err = errors.New("a surprise")
			h.status(broker.err)
			h.report(t.Context(), &apipb.Presence{ClientId: "me"})
			broker.err = fault.New(apipb.Code_INVALID_HANDLE, "stale")
			_, err := h.ForwardMessageToDeadLetterQueue(t.Context(), &rmqpb.ForwardMessageToDeadLetterQueueRequest{})
			check(t, err)
		}
		if lines := strings.Count(log.String(), "\n"); lines != 3 {
			t.Errorf("three kinds of failure took %d lines", lines)
		}
	})
}
