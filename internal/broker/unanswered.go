package broker

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/fsm/dedup"
	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// unansweredBatch keeps a report small enough never to wait for memory.
const unansweredBatch = 512

var noteUnansweredCall = onLeader(forwardpb.LeaderServer.NoteUnanswered)

// Unanswered says that a classic client is known to have got no OK for messages that may have
// been stored, so that its retry is not stored as well. Say so once at most, and only after
// SendClassic has returned, with its shard: each report may drop one later send. It does not wait.
func (b *Broker) Unanswered(shard uint32, topic string, messages []*apipb.Message) {
	sends := unansweredOf(topic, messages)
	b.router.shard(shard).unanswered.add(sends, b.router)
	if _, spread := b.PlaceOfClassic(topic, messages); spread {
		b.retries.warn(shard, sends)
	}
}

func unansweredOf(topic string, messages []*apipb.Message) (sends []*forwardpb.UnansweredSend) {
	for _, message := range messages {
		// A check may roll the first half message back before the retry's transaction has run.
		if !message.Transactional {
			sends = append(sends, &forwardpb.UnansweredSend{
				Topic: strings.Clone(topic), MessageId: strings.Clone(message.Id), Content: dedup.ContentOf(message), SendId: message.SendId,
			})
		}
	}
	return sends
}

// unansweredReporter tells a shard's leader of unanswered sends, each at most once.
type unansweredReporter struct {
	shard *dispatcher
	// pending counts the sends that wait or are being reported.
	pending atomic.Int64
	// reporting makes a send wait for the report that another goroutine has begun.
	reporting sync.Mutex

	mu sync.Mutex
	// added is made, and run is started, for the first report.
	added   chan struct{}
	waiting []*forwardpb.UnansweredSend
	newest  time.Time
}

func (r *unansweredReporter) add(sends []*forwardpb.UnansweredSend, loops *router) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.added == nil {
		r.added = make(chan struct{}, 1)
		loops.mu.Lock()
		loops.start(r.run)
		loops.mu.Unlock()
	}
	sends = sends[:min(len(sends), leader.UnansweredSends-int(r.pending.Load()))]
	r.waiting, r.newest = append(r.waiting, sends...), time.Now()
	r.pending.Add(int64(len(sends)))
	select {
	case r.added <- struct{}{}:
	default:
	}
}

// run returns when the broker is closed.
func (r *unansweredReporter) run() {
	for {
		route := r.shard.route.Load()
		r.report(route)
		var again <-chan time.Time
		if r.pending.Load() > 0 {
			again = time.After(overloadPause)
		}
		select {
		case <-r.added:
		case <-again:
		case <-route.changed:
		case <-r.shard.ctx.Done():
			return
		}
	}
}

// report hands over all that waits. It keeps a report only if the leader surely did not get it.
func (r *unansweredReporter) report(to *route) {
	if r.pending.Load() == 0 || !to.known {
		return
	}
	ctx, end := r.shard.ctx, time.Now().Add(shortTimeout)
	r.reporting.Lock()
	defer r.reporting.Unlock()
	for ctx.Err() == nil && time.Now().Before(end) {
		request := &forwardpb.UnansweredSends{Sends: r.take()}
		if len(request.Sends) == 0 {
			return
		}
		_, err := noteUnansweredCall.try(ctx, end, r.shard, to, leader.RequestID{}, request)
		if code := fault.CodeOf(err); code == apipb.Code_NOT_LEADER || code == apipb.Code_UNAVAILABLE || code == apipb.Code_STALE_ROUTE {
			r.mu.Lock()
			r.waiting = slices.Concat(request.Sends, r.waiting)
			r.mu.Unlock()
			return
		}
		r.pending.Add(-int64(len(request.Sends)))
	}
}

func (r *unansweredReporter) take() []*forwardpb.UnansweredSend {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.newest) > leader.UnansweredTimeout {
		r.pending.Add(-int64(len(r.waiting)))
		r.waiting = nil
	}
	count := min(len(r.waiting), unansweredBatch)
	taken := slices.Clone(r.waiting[:count])
	r.waiting = slices.Delete(r.waiting, 0, count)
	return taken
}
