package produce

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// longestQueueing is how long a send may wait for its turn. A client waits 3 s by default,
// and its application may then send the message again, or another in its place.
const longestQueueing = 5 * time.Second

var (
	errWaitedTooLong = fault.New(apipb.Code_OVERLOADED,
		"the send waited over %s behind earlier ones, and was not stored; try again, with fewer sends at once", longestQueueing)
	errClientGone = fault.New(apipb.Code_UNAVAILABLE, "the connection closed before the send's turn")
	errAbandoned  = fault.New(apipb.Code_INTERNAL, "the call hit a bug in Ferry; the node's log has the details")
)

// store is the part of the broker that lanes use.
type store interface {
	SendClassic(_ context.Context, _ *apipb.SendRequest, gathered bool) (_ *apipb.SendResponse, tried uint32, _ error)
	PlaceOfClassic(topic string, messages []*apipb.Message) (place int, spread bool)
	Unanswered(shard uint32, topic string, messages []*apipb.Message)
	Divert(topic string, messages []*apipb.Message) bool
	Split() bool
}

// proposeSafely is propose, and answers the sends even after a panic, so that the lane goes on.
func proposeSafely(to store, sends []*send) (stalled []*send, cause error) {
	defer func() {
		for _, s := range sends[:len(sends)-len(stalled)] {
			s.call.Finish(nil, errAbandoned) // Only the first answer counts.
		}
	}()
	defer sends[0].call.Recover()
	return propose(to, sends)
}

// propose stores sends of one topic, in order, and answers each. If a shard cannot take oneway sends
// for now, it returns them and all that follow them, unanswered.
func propose(to store, sends []*send) (stalled []*send, cause error) {
	// The oldest come first.
	for len(sends) > 0 && sends[0].refuseIfStale() {
		sends = sends[1:]
	}
	if len(sends) == 0 {
		return nil, nil
	}
	request := &apipb.SendRequest{Topic: sends[0].topic, ClientId: sends[0].sender, Messages: make([]*apipb.Message, 0, len(sends))}
	for _, s := range sends {
		request.Messages = append(request.Messages, s.messages...)
	}
	// A client that waits is answered in time, and a oneway send gets all the time that it has.
	ctx := sends[0].call
	if ctx.Request.IsOneway() {
		ctx = sends[len(sends)-1].call
	}
	response, tried, err := to.SendClassic(ctx, request, len(sends) > 1)
	if code := serve.CodeOf(err); err != nil && len(sends) > 1 && code != remoting.Unavailable && code != remoting.TopicNotFound {
		// A refusal stores nothing, and may be the fault of one send.
		half := len(sends) / 2
		if stalled, cause = propose(to, sends[:half]); cause != nil {
			return sends[half-len(stalled):], cause
		}
		return propose(to, sends[half:])
	} else if code == remoting.Unavailable && ctx.Request.IsOneway() && to.Split() {
		return sends, err
	}
	receipts := response.GetReceipts()
	for _, s := range sends {
		if s.tried = tried; err != nil {
			s.fail(to, err)
			continue
		}
		s.succeed(to, receipts[:len(s.messages)])
		receipts = receipts[len(s.messages):]
	}
	return nil, nil
}

func (s *send) refuseIfStale() bool {
	if s.call.Request.IsOneway() {
		return false
	}
	gone := s.call.Conn.Done()
	if s.call.MayBeOneway() {
		gone = nil
	}
	select {
	case <-gone:
		s.call.Finish(nil, errClientGone)
	default:
		if time.Since(s.call.Arrived()) < longestQueueing {
			return false
		}
		s.call.Finish(nil, errWaitedTooLong)
	}
	return true
}
