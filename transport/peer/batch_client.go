package peer

import (
	"container/list"
	"context"
	"errors"
	"runtime"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

const (
	// batchBytes ends a batch of calls or of replies.
	batchBytes = 64 << 10
	// batchOverhead is roughly what a call or reply takes beside its payload.
	batchOverhead = 128
	// askAgainAfter is how long a peer that lacks ForwardBatches is taken not to have been upgraded.
	askAgainAfter = 10 * time.Second
)

// errNoBatches says that the call was not sent, and needs a unary Forward.
var errNoBatches = errors.New("the peer takes no batches")

// batchStream is the calling end of one ForwardBatches stream. It has no timer: a batch holds
// what queued while the last was sent. The callers' memory budget bounds the queue.
type batchStream struct {
	address string
	wake    chan struct{}

	mu     sync.Mutex
	lastID uint64
	// queue has each *batchedCall that is yet to be sent, and sent each that awaits its reply.
	queue     list.List
	sent      map[uint64]*batchedCall
	cancelled []uint64
	// refusal is set once the stream has ended. It is the error of a call that was not sent.
	refusal error
	ended   time.Time
}

type batchedCall struct {
	to       client
	wire     peerpb.BatchedCall
	deadline time.Time
	queued   *list.Element
	// done is closed once reply and err are set.
	done  chan struct{}
	reply []byte
	err   error
}

func (c *batchedCall) finish(reply []byte, err error) {
	c.reply, c.err = reply, err
	close(c.done)
}

func (c client) forwardInBatch(ctx context.Context, method string, request []byte) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, fromStatus(err, c.address, false)
	}
	conn, err := c.connect(ctx, forwardLane)
	if err != nil {
		return nil, err
	}
	defer c.transport.pool.release(conn)
	call := &batchedCall{to: c, wire: peerpb.BatchedCall{Method: method, Payload: request}, done: make(chan struct{})}
	call.deadline, _ = ctx.Deadline()
	stream := conn.batchStream(c.address)
	if err := stream.enqueue(call); err != nil {
		return nil, err
	}
	select {
	case <-call.done:
	case <-ctx.Done():
		stream.abandon(call, ctx.Err())
	}
	return call.reply, call.err
}

// batchStream returns the connection's stream, and replaces one that has ended.
func (c *connection) batchStream(address string) *batchStream {
	for {
		current := c.batches.Load()
		if current != nil && !current.needsReplacing() {
			return current
		}
		fresh := &batchStream{address: address, wake: make(chan struct{}, 1), sent: make(map[uint64]*batchedCall)}
		if c.batches.CompareAndSwap(current, fresh) {
			go func() { fresh.end(fresh.run(peerpb.NewPeerClient(c))) }()
			return fresh
		}
	}
}

func (s *batchStream) needsReplacing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refusal != nil && (!errors.Is(s.refusal, errNoBatches) || time.Since(s.ended) > askAgainAfter)
}

func (s *batchStream) enqueue(call *batchedCall) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refusal != nil {
		return s.refusal
	}
	s.lastID++
	call.wire.Id, call.queued = s.lastID, s.queue.PushBack(call)
	s.wakeSender()
	return nil
}

// abandon finishes a call, unless that has just happened.
func (s *batchStream) abandon(call *batchedCall, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch id := call.wire.Id; {
	case call.queued != nil:
		s.dequeue(call.queued).finish(nil, fromStatus(cause, s.address, false))
	case s.sent[id] != nil:
		delete(s.sent, id)
		s.cancelled = append(s.cancelled, id)
		s.wakeSender()
		call.finish(nil, fromStatus(cause, s.address, true))
	}
}

// dequeue needs the lock.
func (s *batchStream) dequeue(queued *list.Element) *batchedCall {
	call := s.queue.Remove(queued).(*batchedCall)
	call.queued = nil
	return call
}

func (s *batchStream) wakeSender() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// run opens the stream, and returns why it ended. Keepalive ends the stream of a frozen peer.
func (s *batchStream) run(peer peerpb.PeerClient) error {
	var sending sync.WaitGroup
	defer sending.Wait()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stream, err := peer.ForwardBatches(ctx)
	if err != nil {
		return err
	}
	// With no header, Recv says why the peer did not take the stream.
	if header, _ := stream.Header(); header != nil {
		sending.Go(func() { s.send(ctx, stream) })
	}
	for {
		batch, err := stream.Recv()
		if err != nil {
			return err
		}
		s.deliver(batch.Replies)
	}
}

func (s *batchStream) send(ctx context.Context, stream peerpb.Peer_ForwardBatchesClient) {
	for {
		select {
		case <-s.wake:
		case <-ctx.Done():
			return
		}
		runtime.Gosched() // Let the callers that are ready to run join this batch.
		if batch := s.take(); batch != nil && stream.Send(batch) != nil {
			return // Recv fails too, and says why.
		}
	}
}

// take returns the next batch, or nil. Its calls count as sent from now on.
func (s *batchStream) take() *peerpb.CallBatch {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queue.Len() == 0 && len(s.cancelled) == 0 {
		return nil
	}
	batch := &peerpb.CallBatch{Calls: make([]*peerpb.BatchedCall, 0, min(s.queue.Len(), batchBytes/batchOverhead)), Cancelled: s.cancelled}
	s.cancelled = nil
	now := time.Now()
	for bytes := 0; s.queue.Len() > 0 && bytes < batchBytes; {
		call := s.queue.Front().Value.(*batchedCall)
		if batch.Route == nil {
			batch.Route = call.to.route()
		} else if call.to.id != batch.Route.NodeId { // Another node has taken over the address.
			break
		}
		if s.dequeue(call.queued); !call.deadline.IsZero() {
			call.wire.TimeoutUs = max(1, call.deadline.Sub(now).Microseconds())
		}
		s.sent[call.wire.Id] = call
		batch.Calls = append(batch.Calls, &call.wire)
		bytes += len(call.wire.Payload) + batchOverhead
	}
	if s.queue.Len() > 0 {
		s.wakeSender()
	}
	return batch
}

func (s *batchStream) deliver(replies []*peerpb.BatchedReply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, reply := range replies {
		if call := s.sent[reply.Id]; call != nil {
			delete(s.sent, reply.Id)
			call.finish(reply.Payload, fault.Decode(reply.Fault))
		}
	}
}

// end fails every call, each with an error that says whether it may have been served.
func (s *batchStream) end(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusal, s.ended = fromStatus(cause, s.address, false), time.Now()
	if status.Code(cause) == codes.Unimplemented {
		s.refusal = errNoBatches
	}
	for s.queue.Len() > 0 {
		s.dequeue(s.queue.Front()).finish(nil, s.refusal)
	}
	for _, call := range s.sent {
		call.finish(nil, fromStatus(cause, s.address, true))
	}
	s.sent, s.cancelled = nil, nil
}
