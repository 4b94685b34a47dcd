package rocketmq

import (
	"testing"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func TestEndTransaction(t *testing.T) {
	const commit, rollback = rmqpb.TransactionResolution_COMMIT, rmqpb.TransactionResolution_ROLLBACK
	for name, c := range map[string]struct {
		id         string
		resolution rmqpb.TransactionResolution
		err        error
		want       rmqpb.Code
		decides    bool
	}{
		"commit":             {id: "x", resolution: commit, want: rmqpb.Code_OK, decides: true},
		"rollback":           {id: "x", resolution: rollback, want: rmqpb.Code_OK, decides: true},
		"still unknown":      {id: "x", want: rmqpb.Code_OK},
		"unknown resolution": {id: "x", resolution: 9, want: rmqpb.Code_OK},
		"blank id":           {id: " ", resolution: commit, want: rmqpb.Code_INVALID_TRANSACTION_ID},
		"forged id":          {id: "x", resolution: commit, err: fault.New(apipb.Code_INVALID_TRANSACTION, "no"), want: rmqpb.Code_INVALID_TRANSACTION_ID, decides: true},
	} {
		t.Run(name, func(t *testing.T) {
			broker := &fakeBroker{err: c.err}
			response, err := serve(t, broker).EndTransaction(callContext(t),
				&rmqpb.EndTransactionRequest{Topic: resource("orders"), MessageId: "m", TransactionId: c.id, Resolution: c.resolution})
			check(t, err)
			expectCode(t, response.Status, c.want)
			if c.decides {
				broker.expect(t, &apipb.EndTransactionRequest{Topic: "orders", TransactionId: c.id, Commit: c.resolution == commit})
			} else {
				broker.expect(t)
			}
		})
	}
}
