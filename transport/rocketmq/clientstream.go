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
	// stuckAfter is how long a write may block on a client that does not read before
	// notices skip the stream.
	stuckAfter = time.Second
	// noticeTimeout bounds the wait for one stream, whatever the caller's deadline.
	noticeTimeout = 5 * time.Second
)

// clientStream lets other goroutines write to one Telemetry stream. There is no queue, so
// a stuck stream retains only the notice being written.
type clientStream struct {
	sender
	// guard is nil on a node that is not secured.
	guard *access.Guard
	// may checks the current grants of the credential that opened the stream.
	may func(access.Need) bool
	// tooLarge reports a notice that the client cannot receive. It is nil if the client has no limit.
	tooLarge    func(error)
	notices     chan pendingNotice
	closed      chan struct{}
	standbyOnce sync.Once
	// synced is cancelled once the client's first SyncLiteSubscription has been answered.
	synced     context.Context
	noteSynced context.CancelFunc
	// writingSince is nil between writes.
	writingSince atomic.Pointer[time.Time]
	// pollSettings is nil until a consumer's Settings have come.
	pollSettings atomic.Pointer[pollSettings]
	// transacts is true once the client has made a transactional call, and so can answer a
	// transaction check.
	transacts atomic.Bool

	// Streams.mu guards the remaining fields.
	listed bool
	role   role
	// declared is true if the role came from the stream's Settings and was not inferred.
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

// write must be called only from the stream's handler goroutine.
func (o *clientStream) write(stream telemetryStream, command *rmqpb.TelemetryCommand) error {
	o.writingSince.Store(new(time.Now()))
	defer o.writingSince.Store(nil)
	return stream.Send(command)
}

func (o *clientStream) stuck() bool {
	since := o.writingSince.Load()
	return since != nil && time.Since(*since) >= stuckAfter
}

// offer hands a command to the stream's goroutine. If pending is true, the write is still
// in progress, and the command must not be offered to another stream.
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
