package proposal

import (
	"math/rand/v2"
	"slices"
	"sync"
)

// Table holds the batches in flight. Only the caller that takes a batch out of it may
// answer that batch, so each request is answered exactly once.
type Table struct {
	mu     sync.Mutex
	byID   map[uint64]*Batch
	lastID uint64
	closed error
}

// Batch is a proposed entry, from Pack until its requests are answered.
type Batch struct {
	table    *Table
	id       uint64
	data     []byte
	requests []*Request
	done     chan struct{}
}

// NewTable starts its ids at random, so that an entry of another node, or of this one
// before a restart, matches no batch here. The ids decide nothing in the state.
func NewTable() *Table {
	return &Table{byID: make(map[uint64]*Batch), lastID: rand.Uint64() >> 1}
}

// Pack makes one entry of some requests. Applying it on this node completes them,
// whether or not the node still leads by then.
func (t *Table) Pack(stampMillis int64, requests []*Request) *Batch {
	batch := &Batch{table: t, requests: slices.Clone(requests), done: make(chan struct{})}
	closed := t.add(batch)
	batch.data = encode(Header{stampMillis, batch.id}, requests)
	if closed != nil {
		batch.fail(outcomeUnknown(closed))
	}
	return batch
}

// Complete answers each request of an applied batch, if the batch was proposed here.
func (t *Table) Complete(id uint64, outcome func(position int) (result any, rejection error)) {
	if batch := t.take(id); batch != nil {
		for position, request := range batch.requests {
			request.finish(outcome(position))
		}
		close(batch.done)
	}
}

// Newest is the id of the last batch that was packed.
func (t *Table) Newest() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.lastID
}

// Release answers the batches up to an id with an unknown outcome, and counts their
// requests.
func (t *Table) Release(upTo uint64, cause error) (requests int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, batch := range t.byID {
		if id <= upTo {
			delete(t.byID, id)
			batch.fail(outcomeUnknown(cause))
			requests += len(batch.requests)
		}
	}
	return requests
}

// Close releases every batch, and each one that is packed later.
func (t *Table) Close(cause error) {
	t.mu.Lock()
	t.closed = cause
	t.mu.Unlock()
	t.Release(t.Newest(), cause)
}

func (t *Table) add(batch *Batch) (closed error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastID++
	if batch.id = t.lastID; t.closed == nil {
		t.byID[batch.id] = batch
	}
	return t.closed
}

func (t *Table) take(id uint64) *Batch {
	t.mu.Lock()
	defer t.mu.Unlock()
	batch := t.byID[id]
	delete(t.byID, id)
	return batch
}

// Data is the entry to propose.
func (b *Batch) Data() []byte { return b.data }

// Done is closed once the requests are answered.
func (b *Batch) Done() <-chan struct{} { return b.done }

// Fail answers the requests with an error, unless they are answered already.
func (b *Batch) Fail(err error) {
	if b.table.take(b.id) != nil {
		b.fail(err)
	}
}

func (b *Batch) fail(err error) {
	for _, request := range b.requests {
		request.finish(nil, err)
	}
	close(b.done)
}
