package broker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// retryHints says which shard may have an unanswered try of a classic message. A client retries
// through another node and on another queue, which may be another shard's. A hint only says whom to ask.
type retryHints struct {
	// newest spares sends the lock while there is no hint, as there nearly never is.
	newest atomic.Pointer[time.Time]

	mu    sync.Mutex
	hints *simplelru.LRU[uint64, retryHint]
}

type retryHint struct {
	shard uint32
	noted time.Time
}

func retryKey(topic, messageID string) uint64 { return xxhash.Sum64String(topic + "\x00" + messageID) }

// ExpectRetries takes another node's hints, or this one's.
func (h *retryHints) ExpectRetries(_ context.Context, expected *forwardpb.ExpectedRetries) (*apipb.Empty, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.hints == nil {
		h.hints, _ = simplelru.NewLRU[uint64, retryHint](leader.UnansweredSends, nil) // It refuses only a size below 1.
	}
	now := time.Now()
	for _, key := range expected.Keys {
		h.hints.Add(key, retryHint{expected.Shard, now})
	}
	h.newest.Store(&now)
	return &apipb.Empty{}, nil
}

// elsewhere returns a shard, other than the chosen one, that some of a send's messages have been tried on.
func (h *retryHints) elsewhere(request *apipb.SendRequest, chosen uint32) (shard uint32, found bool) {
	if newest := h.newest.Load(); newest == nil || time.Since(*newest) > leader.UnansweredTimeout {
		return 0, false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, message := range request.Messages {
		if hint, found := h.hints.Peek(retryKey(request.Topic, message.Id)); found && hint.shard != chosen && time.Since(hint.noted) <= leader.UnansweredTimeout {
			return hint.shard, true
		}
	}
	return 0, false
}

// warnPause gathers the hints of a connection that has closed with many sends open.
const warnPause = 5 * time.Millisecond

var expectRetriesStub = newStub(nodeMethods, forwardpb.NodeServer.ExpectRetries)

// retryWarner gives every node the hints for this one's unanswered sends. A hint that is lost or late costs a duplicate.
type retryWarner struct {
	router *router

	mu sync.Mutex
	// waiting has the keys for each shard. It is nil unless run is running.
	waiting map[uint32][]uint64
}

// warn does not wait.
func (w *retryWarner) warn(shard uint32, sends []*forwardpb.UnansweredSend) {
	keys := make([]uint64, len(sends))
	for i, send := range sends {
		keys[i] = retryKey(send.Topic, send.MessageId)
	}
	_, _ = w.router.nodes.local.ExpectRetries(w.router.ctx, &forwardpb.ExpectedRetries{Shard: shard, Keys: keys})
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting == nil {
		w.waiting = make(map[uint32][]uint64)
		go w.run()
	}
	w.waiting[shard] = append(w.waiting[shard], keys[:min(len(keys), leader.UnansweredSends-len(w.waiting[shard]))]...)
}

func (w *retryWarner) run() {
	r := w.router
	for waiting := w.take(); len(waiting) > 0; waiting = w.take() {
		for shard, keys := range waiting {
			for _, node := range r.catalog().Members() {
				if node.Id != r.nodes.selfID() { // A frozen node must delay no other.
					go callNode(r.ctx, r.nodes, expectRetriesStub, node, &forwardpb.ExpectedRetries{Shard: shard, Keys: keys})
				}
			}
		}
		time.Sleep(warnPause)
	}
}

func (w *retryWarner) take() map[uint32][]uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	taken := w.waiting
	if w.waiting = nil; len(taken) > 0 {
		w.waiting = make(map[uint32][]uint64)
	}
	return taken
}
