package broker

import (
	"context"
	"crypto/rand"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// settleMethod returns once whatever the leader had proposed before has taken effect.
var settleMethod = defineRead("settle", func(*tenure, *apipb.Empty) (*apipb.Empty, error) { return &apipb.Empty{}, nil })

// EndPolls ends the long polls of this node's clients, which would otherwise hold up its
// stop. From now on a receive that finds nothing at once fails. It does not wait.
func (b *Broker) EndPolls() { b.endPolls() }

// pollUntilStop has the leader serve a poll, and cuts that short at EndPolls. It may have
// leased messages by then, which would stay hidden and have spent an attempt. So it
// looks once more, as the same attempt, which gets those.
func (b *Broker) pollUntilStop(ctx context.Context, request *apipb.ReceiveRequest, adjust func(*route)) (*apipb.ReceiveResponse, error) {
	if b.polling.Err() == nil {
		if request.AttemptId == "" {
			request.AttemptId = rand.Text()
		}
		wait, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(b.polling, cancel)()
		response, err := receiveMethod.callAdjusting(wait, b, request, adjust)
		if len(response.GetDeliveries()) > 0 || b.polling.Err() == nil {
			return response, err
		}
		// A lease may be on its way with a send. An older leader does not know this call.
		_, _ = settleMethod.call(ctx, b, &apipb.Empty{})
	}
	request.WaitMs = 0
	response, err := receiveMethod.call(ctx, b, request)
	if err == nil && len(response.Deliveries) == 0 {
		return nil, errStopping
	}
	return response, err
}
