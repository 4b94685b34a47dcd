package classic

import (
	"context"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/scripts/bench/internal/ledger"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// Send sends asynchronously, to the route's queues in turn.
func (t *Topic) Send(ctx context.Context, sending system.SendConfig, feed system.Feed) error {
	if sending.Due != nil {
		return system.Unsupported("the remoting generator sends no timers")
	}
	queues, err := t.connectAll(ctx, t.route, t.route.Writable(t.config.Name))
	if err != nil {
		return err
	}
	// A call has no deadline of its own, so a server that stops answering loses its connections.
	stalled := time.AfterFunc(system.SendTimeout, t.Close)
	defer stalled.Stop()
	inFlight := make(chan struct{}, sending.InFlight)
	for turn := 0; ; turn++ {
		inFlight <- struct{}{}
		if turn%sending.InFlight == 0 {
			stalled.Reset(system.SendTimeout)
		}
		request, more := feed.Next()
		if !more {
			break
		}
		q := queues[turn%len(queues)]
		frame := sendFrame(q.Queue, sending, request)
		done := func(reply *remoting.Frame, err error) {
			if err == nil && reply.Code != remoting.Success {
				err = &remoting.ReplyError{Request: frame.Code, Code: reply.Code, Remark: reply.Remark}
			}
			feed.Done(request, err)
			<-inFlight
		}
		if err := q.Start(ctx, frame, done); err != nil {
			done(nil, err)
		}
	}
	for range sending.InFlight - 1 {
		inFlight <- struct{}{}
	}
	return context.Cause(ctx)
}

// properties has WAIT, without which RocketMQ answers before it has flushed or replicated.
func properties(messages *ledger.Ledger, number int) remoting.Properties {
	return remoting.NewProperties(remoting.PropertyID, messages.ID(number), remoting.PropertyWait, "true")
}

func sendFrame(to remoting.Queue, sending system.SendConfig, request system.Request) *remoting.Frame {
	code, body := remoting.SendMessageV2, sending.Ledger.Body(request.First)
	if sending.Batch > 1 {
		code, body = remoting.SendBatch, nil
		for number := request.First; number < request.First+sending.Batch; number++ {
			body = remoting.BatchItem{Body: sending.Ledger.Body(number), Properties: properties(sending.Ledger, number)}.Append(body)
		}
	}
	return newFrame(code, body, "a", "bench", "b", to.Topic, "c", remoting.DefaultTopic, "d", "4", "e", strconv.Itoa(int(to.ID)), "f", "0",
		"g", strconv.FormatInt(request.Start.UnixMilli(), 10), "h", "0", "i", string(properties(sending.Ledger, request.First)),
		"j", "0", "k", "false", "m", strconv.FormatBool(sending.Batch > 1), "n", to.Broker)
}
