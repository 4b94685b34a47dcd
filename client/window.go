package client

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// A consumer holds a message for each handler, and as many more as it has handled in about
	// prefetchPeriod. So a fast one never waits for a poll, and a slow one keeps no work from the others.
	prefetchPeriod = 100 * time.Millisecond
	mostPrefetched = 4096
	// heldBytes stops the polls. Those under way may each add a reply.
	heldBytes = 16 << 20
	// A message that no handler has begun by staleAfter from the start of its poll goes back to the group.
	// So none starts on a lease that may have ended, even if the reply came late or only on a retry, and
	// another consumer gets what this one is too slow for.
	staleAfter = pollWait + 10*time.Second
)

// held is a message from its receipt until the cluster has its answer.
type held struct {
	wire *apipb.Delivery
	// polled is when its poll began.
	polled time.Time
	// lost says that the cluster has taken the message's run back.
	lost atomic.Bool
	// These belong to the window.
	bytes, slot int
	renewed     bool
}

func (h *held) stale(now time.Time) bool { return h.lost.Load() || now.Sub(h.polled) > staleAfter }

// key is empty for a message that has no order.
func (h *held) key() string {
	return cmp.Or(h.wire.Message.GetMessageGroup(), h.wire.Message.GetLiteTopic())
}

func handlesOf(messages []*held) []string {
	handles := make([]string, len(messages))
	for i, message := range messages {
		handles[i] = message.wire.Handle
	}
	return handles
}

// window is the messages that a consumer holds. Those that wait for a handler are in runs: the
// messages of one ordering key in one reply, or a single message.
type window struct {
	workers int

	mu             sync.Mutex
	room, nonEmpty sync.Cond
	all            []*held
	waiting        [][]*held
	// reserved is what the polls under way have asked for.
	reserved, bytes int
	// recent and earlier count what was handled in the period from periodStart, and in the one before.
	recent, earlier int
	periodStart     time.Time
	closed          bool
	// aside has a shard once for each answer to it that is stuck.
	aside []uint32
}

func newWindow(workers int) *window {
	w := &window{workers: workers, periodStart: time.Now()}
	w.room.L, w.nonEmpty.L = &w.mu, &w.mu
	return w
}

// prefetch needs the lock.
func (w *window) prefetch() int {
	if elapsed := time.Since(w.periodStart); elapsed >= prefetchPeriod {
		w.earlier, w.recent = int(time.Duration(w.recent)*prefetchPeriod/elapsed), 0
		w.periodStart = w.periodStart.Add(elapsed)
	}
	return min(max(w.recent, w.earlier), mostPrefetched)
}

// counted is how many of the messages take room. It needs the lock.
func (w *window) counted() (count int) {
	if len(w.aside) == 0 {
		return len(w.all)
	}
	for _, message := range w.all {
		if !slices.Contains(w.aside, message.wire.Shard) {
			count++
		}
	}
	return count
}

// setAside has a shard's messages take no room until a channel is closed, and returns then.
func (w *window) setAside(shard uint32, until <-chan struct{}) {
	w.mu.Lock()
	w.aside = append(w.aside, shard)
	w.room.Broadcast()
	w.mu.Unlock()
	<-until
	w.mu.Lock()
	defer w.mu.Unlock()
	at := slices.Index(w.aside, shard)
	w.aside = slices.Delete(w.aside, at, at+1)
}

// reserve waits for room, and returns how many messages a poll may take, in all and of one key.
// It returns 0 once the window is closed.
func (w *window) reserve() (count, runLength int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ; !w.closed; w.room.Wait() {
		prefetch := w.prefetch()
		if free := w.workers + prefetch - w.counted() - w.reserved; free > prefetch/8 && w.bytes < heldBytes {
			count = min(free, w.workers+prefetch/pollers, limits.Batch)
			w.reserved += count
			return count, min(1+prefetch, count)
		}
	}
	return 0, 0
}

// fill ends a poll for which reserve gave a count.
func (w *window) fill(reserved int, deliveries []*apipb.Delivery, polled time.Time) {
	messages, runs := make([]held, len(deliveries)), make([][]*held, 0, len(deliveries))
	pointers, runOf := make([]*held, len(deliveries)), map[string]int{}
	for i, delivery := range deliveries {
		message := &messages[i]
		message.wire, message.polled, message.bytes, pointers[i] = delivery, polled, delivery.SizeVT(), message
		key := message.key()
		if at, begun := runOf[key]; begun {
			runs[at] = append(runs[at], pointers[i])
			continue
		} else if key != "" {
			runOf[key] = len(runs)
		}
		runs = append(runs, pointers[i:i+1:i+1])
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(runOf) > 0 { // A key comes again only once its last run is over.
		for _, older := range w.all {
			if _, again := runOf[older.key()]; again {
				older.lost.Store(true)
			}
		}
	}
	for _, message := range pointers {
		message.slot, w.all, w.bytes = len(w.all), append(w.all, message), w.bytes+message.bytes
	}
	w.waiting, w.reserved = append(w.waiting, runs...), w.reserved-reserved
	for range min(len(runs), w.workers) {
		w.nonEmpty.Signal()
	}
	w.room.Broadcast()
}

// lose ends the runs of messages whose leases are known to have ended.
func (w *window) lose(ended []*held) {
	type run struct {
		key    string
		polled time.Time
	}
	runs := make(map[run]bool)
	for _, message := range ended {
		runs[run{message.key(), message.polled}] = message.key() != ""
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, message := range w.all {
		if runs[run{message.key(), message.polled}] {
			message.lost.Store(true)
		}
	}
}

// next waits for a run, and returns nil once the window is closed.
func (w *window) next() []*held {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ; !w.closed; w.nonEmpty.Wait() {
		if len(w.waiting) > 0 {
			run := w.waiting[0]
			w.waiting[0], w.waiting = nil, w.waiting[1:]
			return run
		}
	}
	return nil
}

func (w *window) handled() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.recent++
}

// takeWaiting removes the runs whose poll began by a time, and that no worker has begun.
func (w *window) takeWaiting(polledBy time.Time) (runs [][]*held) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting = slices.DeleteFunc(w.waiting, func(run []*held) bool {
		if run[0].polled.After(polledBy) {
			return false
		}
		runs = append(runs, run)
		return true
	})
	return runs
}

// remove takes out messages that have been answered.
func (w *window) remove(messages []*held) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, message := range messages {
		last := len(w.all) - 1
		w.all[message.slot], w.all[last].slot = w.all[last], message.slot
		w.all[last], w.all, w.bytes = nil, w.all[:last], w.bytes-message.bytes
	}
	w.room.Broadcast()
}

func (w *window) unrenewed() (messages []*held) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, message := range w.all {
		if !message.renewed {
			messages = append(messages, message)
		}
	}
	return messages
}

func (w *window) renewed(messages []*held) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, message := range messages {
		message.renewed = true
	}
}

// close ends the waits of the pollers and the workers.
func (w *window) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.room.Broadcast()
	w.nonEmpty.Broadcast()
}

// awaitEmpty returns once every message has been answered, or ctx ends.
func (w *window) awaitEmpty(ctx context.Context) {
	defer context.AfterFunc(ctx, w.close)()
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.all) > 0 && ctx.Err() == nil {
		w.room.Wait()
	}
}
