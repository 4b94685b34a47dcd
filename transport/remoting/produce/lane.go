package produce

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

const (
	// gatherBytes ends a proposal, unless its first send is larger by itself. It is the size of a log entry.
	gatherBytes = 1 << 20
	// messageOverhead keeps a proposal within limits.ClientBatch messages too.
	messageOverhead = gatherBytes/limits.ClientBatch + 1
	// longestQueueing is how long a send may wait for its turn. A client waits 3 s by default,
	// and its application may then send the message again, or another in its place.
	longestQueueing = 5 * time.Second
)

var (
	errWaitedTooLong = fault.New(apipb.Code_OVERLOADED,
		"the send waited over %s behind earlier ones, and was not stored; try again, with fewer sends at once", longestQueueing)
	errClientGone = fault.New(apipb.Code_UNAVAILABLE, "the connection closed before the send's turn")
	errAbandoned  = fault.New(apipb.Code_INTERNAL, "the call hit a bug in Ferry; the node's log has the details")
)

// store is the part of the broker that lanes use.
type store interface {
	SendClassic(context.Context, *apipb.SendRequest) (*apipb.SendResponse, error)
	Unanswered(topic string, messages []*apipb.Message)
}

// lanes has a connection's sends that wait, by topic. A topic is there while a goroutine serves it.
// The connection bounds how many sends are open.
type lanes struct {
	mu      sync.Mutex
	waiting map[string]*[]*send
}

func (l *lanes) add(to store, next *send) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if lane := l.waiting[next.topic]; lane != nil {
		*lane = append(*lane, next)
		return
	}
	if l.waiting == nil {
		l.waiting = make(map[string]*[]*send)
	}
	topic := strings.Clone(next.topic)
	l.waiting[topic] = &[]*send{next}
	go func() {
		for {
			runtime.Gosched() // Let the frames that have been read join this proposal.
			sends := l.take(topic)
			if sends == nil {
				return
			}
			proposeSafely(to, sends)
		}
	}()
}

// take removes the sends of one proposal, or else the lane.
func (l *lanes) take(topic string) []*send {
	l.mu.Lock()
	defer l.mu.Unlock()
	lane := l.waiting[topic]
	if len(*lane) == 0 {
		delete(l.waiting, topic)
		return nil
	}
	first, count, bytes := (*lane)[0], 0, 0
	for _, next := range *lane {
		if bytes += next.bytes; count > 0 && (bytes > gatherBytes || !first.goesWith(next)) {
			break
		}
		count++
	}
	taken := slices.Clone((*lane)[:count])
	*lane = slices.Delete(*lane, 0, count)
	return taken
}

// weigh returns what messages count towards gatherBytes.
func weigh(messages []*apipb.Message) (bytes int) {
	for _, message := range messages {
		bytes += message.SizeVT() + messageOverhead
	}
	return bytes
}

// goesWith keeps oneway sends apart, since they outlive their connection and wait longer for a leader.
func (s *send) goesWith(other *send) bool {
	return s.sender == other.sender && s.call.Request.IsOneway() == other.call.Request.IsOneway()
}

// proposeSafely answers every send even after a panic, so that the lane goes on.
func proposeSafely(to store, sends []*send) {
	defer func() {
		for _, s := range sends {
			s.call.Finish(nil, errAbandoned) // Only the first answer counts.
		}
	}()
	defer sends[0].call.Recover()
	propose(to, sends)
}

// propose stores sends of one topic, in order, and answers each.
func propose(to store, sends []*send) {
	// The oldest come first.
	for len(sends) > 0 && sends[0].refuseIfStale() {
		sends = sends[1:]
	}
	if len(sends) == 0 {
		return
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
	response, err := to.SendClassic(ctx, request)
	if code := serve.CodeOf(err); err != nil && len(sends) > 1 && code != remoting.Unavailable && code != remoting.TopicNotFound {
		// A refusal stores nothing, and may be the fault of one send.
		propose(to, sends[:len(sends)/2])
		propose(to, sends[len(sends)/2:])
		return
	}
	receipts := response.GetReceipts()
	for _, s := range sends {
		if err != nil {
			s.fail(to, err)
			continue
		}
		s.succeed(to, receipts[:len(s.messages)])
		receipts = receipts[len(s.messages):]
	}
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
