package peer

import (
	"cmp"
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

const (
	// queuedReplies bounds the replies that wait for a stream. Beyond it a handler waits, with its
	// memory. A refused call has none, so its reply stops the reading instead.
	queuedReplies = 1024
	// idleWorkers is how many of a stream's goroutines keep their grown stacks for its next calls.
	idleWorkers = 256
)

// batchSession is the serving end of one ForwardBatches stream.
type batchSession struct {
	server     *server
	stream     peerpb.Peer_ForwardBatchesServer
	connection *memory.Connection

	workers sync.WaitGroup
	// next hands a call to one of the idle workers.
	next    chan *servedCall
	idle    atomic.Int32
	replies chan *servedCall

	mu      sync.Mutex
	cancels map[uint64]context.CancelFunc
}

type servedCall struct {
	request *peerpb.BatchedCall
	// memory is also the call's context.
	memory *memory.Call
	reply  peerpb.BatchedReply
}

func (s *server) ForwardBatches(stream peerpb.Peer_ForwardBatchesServer) error {
	connection, err := s.gate.ConnectionOf(stream.Context())
	if err != nil {
		return err
	}
	if err := stream.SendHeader(nil); err != nil {
		return err
	}
	b := &batchSession{
		server: s, stream: stream, connection: connection,
		next: make(chan *servedCall), replies: make(chan *servedCall, queuedReplies), cancels: make(map[uint64]context.CancelFunc),
	}
	var writing sync.WaitGroup
	writing.Go(b.write)
	err = b.read()
	close(b.next)
	b.workers.Wait()
	close(b.replies)
	writing.Wait()
	return err
}

// read starts calls until the stream ends, and then cancels those that still run.
func (b *batchSession) read() error {
	defer b.cancelAll()
	for {
		batch, err := b.stream.Recv()
		if err != nil {
			return err
		}
		for _, id := range batch.Cancelled {
			b.cancel(id)
		}
		if len(batch.Calls) == 0 {
			continue
		}
		_, refusal := b.server.admit(batch)
		for _, call := range batch.Calls {
			b.start(call, refusal)
		}
	}
}

func (b *batchSession) contextFor(call *peerpb.BatchedCall) (ctx context.Context) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if call.TimeoutUs > 0 {
		ctx, b.cancels[call.Id] = context.WithTimeout(context.Background(), time.Duration(call.TimeoutUs)*time.Microsecond)
	} else {
		ctx, b.cancels[call.Id] = context.WithCancel(context.Background())
	}
	return ctx
}

func (b *batchSession) cancel(id uint64) {
	b.mu.Lock()
	cancel := b.cancels[id]
	delete(b.cancels, id)
	b.mu.Unlock()
	if cancel != nil {
		cancel()
	}
}

func (b *batchSession) cancelAll() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, cancel := range b.cancels {
		cancel()
	}
}

// start enters a call in the memory budget, which never makes a small request wait.
func (b *batchSession) start(request *peerpb.BatchedCall, refusal error) {
	call := &servedCall{request: request, reply: peerpb.BatchedReply{Id: request.Id}}
	var err error
	if call.memory, err = b.server.gate.Budget.Begin(b.contextFor(request), b.connection, 0); err == nil {
		err = call.memory.Admit(len(request.Payload), streamWindow)
	}
	if err = cmp.Or(refusal, err); err != nil {
		b.finish(call, nil, err)
		return
	}
	select {
	case b.next <- call:
	default:
		b.workers.Go(func() { b.work(call) })
	}
}

func (b *batchSession) work(call *servedCall) {
	for call != nil {
		payload, err := b.server.serveForwarded(call.memory, call.request.Method, call.request.Payload)
		b.finish(call, payload, err)
		call = nil
		if b.idle.Add(1) <= idleWorkers {
			call = <-b.next
		}
		b.idle.Add(-1)
	}
}

func (b *batchSession) finish(call *servedCall, payload []byte, err error) {
	b.cancel(call.reply.Id)
	if call.request = nil; err != nil {
		call.reply.Fault = fault.Encode(err)
	} else {
		call.reply.Payload = payload
	}
	call.memory.Writing(len(call.reply.Payload))
	call.memory.End()
	b.replies <- call
}

// write sends the replies that are ready in one batch. It goes on after a failure, to free their memory.
func (b *batchSession) write() {
	var calls []*servedCall
	for first := range b.replies {
		runtime.Gosched() // One entry's commit answers many calls.
		calls = append(calls[:0], first)
		for bytes := first.replyBytes(); bytes < batchBytes && len(b.replies) > 0; {
			next := <-b.replies
			calls, bytes = append(calls, next), bytes+next.replyBytes()
		}
		batch := &peerpb.ReplyBatch{Replies: make([]*peerpb.BatchedReply, len(calls))}
		for i, call := range calls {
			batch.Replies[i] = &call.reply
		}
		_ = b.stream.Send(batch) // A failure ends the stream, so read returns it.
		for _, call := range calls {
			call.memory.Written()
		}
		clear(calls)
	}
}

func (c *servedCall) replyBytes() int { return len(c.reply.Payload) + batchOverhead }
