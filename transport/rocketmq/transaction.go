package rocketmq

import (
	"context"
	"errors"
	"strings"

	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// EndTransaction ignores the request's source, which the Go client leaves unset. A
// producer's own decision and its answer to a check are treated alike.
func (h *handler) EndTransaction(ctx context.Context, request *rmqpb.EndTransactionRequest) (*rmqpb.EndTransactionResponse, error) {
	return &rmqpb.EndTransactionResponse{Status: h.status(h.endTransaction(ctx, request))}, nil
}

func (h *handler) endTransaction(ctx context.Context, request *rmqpb.EndTransactionRequest) error {
	to, err := h.auth.toSend(ctx, request, request.Topic)
	if err != nil {
		return err
	}
	h.noteTransacting(ctx)
	if strings.TrimSpace(request.TransactionId) == "" {
		return refuse(rmqpb.Code_INVALID_TRANSACTION_ID, "transaction_id is blank; pass the one that the send returned")
	}
	if request.Resolution != rmqpb.TransactionResolution_COMMIT && request.Resolution != rmqpb.TransactionResolution_ROLLBACK {
		return nil // The producer has not decided yet, and will be checked again.
	}
	_, err = h.broker.EndTransaction(ctx, &apipb.EndTransactionRequest{
		TransactionId: request.TransactionId,
		Topic:         to.topic,
		Commit:        request.Resolution == rmqpb.TransactionResolution_COMMIT,
	})
	return err
}

// noteTransacting marks the caller's streams as able to answer a transaction check. Call
// it only for an authorized call that begins or ends a transaction.
func (h *handler) noteTransacting(ctx context.Context) {
	from, library := h.auth.senderOf(ctx), libraryOf(ctx)
	streams := h.streams.openedBy(from)
	for _, stream := range streams {
		if first := !stream.transacts.Swap(true); first && library.AnswersAtEachAddress && h.streams.hasDeclared(stream) {
			h.standbys.start(stream)
		}
	}
	if library.Reopens == clients.Never && len(streams) == 0 {
		h.problems.report(ctx, problemNoStream, errors.New(
			"its Telemetry stream has ended and it opens no other, so it cannot be asked about undecided transactions; have it make a new producer"))
	}
}
