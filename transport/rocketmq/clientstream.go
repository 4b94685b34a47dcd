package rocketmq

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/security/access"
)

const (
	// stuckAfter is how long a write may wait for a client that does not read,
	// before its stream is passed over.
	stuckAfter = time.Second
	// noticeTimeout bounds the wait for one stream, whatever the caller's deadline.
	noticeTimeout = 5 * time.Second
)

// clientStream lets other goroutines write to one Telemetry stream. It has no
// queue, so a stuck stream holds only the notice that it is writing.
type clientStream struct {
	sender
	// guard is nil on a node that is not secured.
	guard *access.Guard
	// may says what the credential that opened the stream can do now.
	may func(access.Need) bool
	// tooLarge reports a notice that the client cannot receive. It is nil if the client has no limit.
	tooLarge func(error)
	notices  chan pendingNotice
	closed   chan struct{}
	spared   sync.Once
	// synced ends once a lite sync of its client has been answered.
	synced     context.Context
	noteSynced context.CancelFunc
	// writingSince is nil between writes.
	writingSince atomic.Pointer[time.Time]
	// pollSettings is nil until a consumer's Settings have come.
	pollSettings atomic.Pointer[pollSettings]
	// transacts says that its client has made a transactional call, and so can answer a check.
	transacts atomic.Bool

	// The lock of Streams guards the rest.
	listed bool
	role   role
	// declared says that the role is from the stream's own Settings.
	declared bool
	topics   []string
}

// pendingNotice is a notice on its way to the goroutine that writes a stream.
type pendingNotice struct {
	command *rmqpb.TelemetryCommand
	written chan bool
}

func newClientStream(from sender) *clientStream {
	o := &clientStream{sender: from, notices: make(chan pendingNotice), closed: make(chan struct{})}
	o.synced, o.noteSynced = context.WithCancel(context.Background())
	return o
}

// write is for the stream's own goroutine.
func (o *clientStream) write(stream telemetryStream, command *rmqpb.TelemetryCommand) error {
	o.writingSince.Store(new(time.Now()))
	defer o.writingSince.Store(nil)
	return stream.Send(command)
}

func (o *clientStream) stuck() bool {
	since := o.writingSince.Load()
	return since != nil && time.Since(*since) >= stuckAfter
}

// offer has the stream write a command. A pending command was taken and may still be
// written, so it must not be offered to another stream.
func (o *clientStream) offer(ctx context.Context, command *rmqpb.TelemetryCommand) (written, pending bool) {
	if ctx.Err() != nil || o.stuck() {
		return false, false
	}
	ctx, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	notice := pendingNotice{command, make(chan bool, 1)}
	select {
	case o.notices <- notice:
	case <-o.closed:
		return false, false
	case <-ctx.Done():
		return false, false
	}
	select {
	case written = <-notice.written:
		return written, false
	case <-ctx.Done():
		return false, true
	}
}
