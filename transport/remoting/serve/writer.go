package serve

import (
	"context"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
)

const (
	// writeBytes is the most in one write, so that the memory budget sees a large reply move.
	writeBytes = 128 << 10
	// copiedBytes is the largest body that is copied to share a write.
	copiedBytes = 32 << 10
	// mostUnwritten is how many frames may wait before the connection is no longer read.
	mostUnwritten = 1024
	// mostAfterRefusal replaces it after a refused call, which may have no reservation, or be a stranger's.
	mostAfterRefusal = 4
)

var writeBuffers = sync.Pool{New: func() any { return new(make([]byte, 0, writeBytes)) }}

// outgoing is a reply to call, or else a request.
type outgoing struct {
	frame remoting.Frame
	call  *Call
	// written is for a request. It is as in Call.OnWritten.
	written func(maybe bool)
}

func (o *outgoing) done(maybe bool) {
	if o.call == nil {
		o.written(maybe)
		return
	}
	o.call.written(maybe)
	o.call.memory.End() // Until now the call has kept its request in memory.
	o.call.memory.Written()
}

// writer has the frames that wait to be written to a connection.
type writer struct {
	wake, room chan struct{}
	// unwritten also counts the frames that are being written.
	unwritten atomic.Int32
	// writingSince is when the write in progress began, or nil.
	writingSince atomic.Pointer[time.Time]

	mu     sync.Mutex
	queue  []outgoing
	closed bool
}

func signal(to chan struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

func (w *writer) add(next outgoing) {
	w.mu.Lock()
	if w.closed {
		w.mu.Unlock()
		next.done(false)
		return
	}
	w.unwritten.Add(1)
	w.queue = append(w.queue, next)
	w.mu.Unlock()
	signal(w.wake)
}

// awaitRoom is for the reader alone. It also returns when the writer ends, which drops every frame.
func (w *writer) awaitRoom(most int32) {
	for w.unwritten.Load() >= most {
		<-w.room
	}
}

// run writes until a write fails or ctx ends. Later frames are dropped.
func (w *writer) run(ctx context.Context, to io.Writer) (err error) {
	var batch []outgoing
	for closed := false; !closed; {
		if err == nil {
			select {
			case <-w.wake:
			case <-ctx.Done():
			}
		}
		if err == nil {
			err = ctx.Err()
		}
		closed = err != nil
		w.mu.Lock()
		batch, w.queue, w.closed = w.queue, batch[:0], closed
		w.mu.Unlock()
		rest := batch
		for err == nil && len(rest) > 0 {
			rest, err = w.writeSome(to, rest)
		}
		for i := range rest {
			rest[i].done(false)
		}
		w.unwritten.Add(-int32(len(batch)))
		signal(w.room)
		if clear(batch); cap(batch) > mostUnwritten/4 && len(batch) < cap(batch)/16 {
			batch = nil // A burst has passed.
		}
	}
	return err
}

// writeSome writes the first frames, and returns the rest.
func (w *writer) writeSome(to io.Writer, frames []outgoing) (rest []outgoing, err error) {
	pooled := writeBuffers.Get().(*[]byte)
	defer writeBuffers.Put(pooled)
	buffer, count := *pooled, 0
	var large []byte
	for ; count < len(frames) && large == nil && len(buffer) < writeBytes-2*copiedBytes; count++ {
		if frame := &frames[count].frame; len(frame.Body) > copiedBytes {
			buffer, large = frame.AppendHeader(buffer), frame.Body
		} else {
			buffer = frame.Append(buffer)
		}
	}
	err = w.write(to, buffer)
	for part := range slices.Chunk(large, writeBytes) {
		if err == nil {
			err = w.write(to, part)
		}
	}
	for i := range count {
		frames[i].done(true)
		frames[i].frame.Body = nil
	}
	return frames[count:], err
}

func (w *writer) write(to io.Writer, data []byte) error {
	w.writingSince.Store(new(time.Now()))
	defer w.writingSince.Store(nil)
	_, err := to.Write(data)
	return err
}
