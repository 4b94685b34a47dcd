package leader

import (
	"container/list"
	"sync"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/fsm/plan"
)

// waitQueues holds the waiting polls, by topic and group, or in a lite group by client.
// Polls that can take the same messages share a queue.
//
// A change wakes only the head of each queue, and a poll that leaves wakes the next. So
// some poll peeks after every change, and one message causes no thundering herd.
type waitQueues struct {
	mu       sync.Mutex
	byTopic  map[uint64]map[uint64]queueSet
	byClient map[fsm.Change]queueSet
	promises promises
}

// queueSet is the queues that one change wakes, by filter.
type queueSet map[uint64]*waitQueue

type queueKey struct {
	fsm.Change
	filter uint64
}

type waitQueue struct {
	key     queueKey
	waiters list.List
	// reserved is how many messages the lease commands in flight may take.
	reserved uint64
}

// waiter is one poll's position in a queue. Its zero value is in no queue.
type waiter struct {
	queue   *waitQueue
	element *list.Element
	wake    chan struct{}
}

func newWaitQueues() *waitQueues {
	return &waitQueues{byTopic: make(map[uint64]map[uint64]queueSet), byClient: make(map[fsm.Change]queueSet)}
}

// tryReserve decides whether a poll should propose, and returns nil if not. On its last try a
// poll ignores others' reservations, since they may take less than they reserved.
func (w *waitQueues) tryReserve(peek plan.Peek, key queueKey, messages uint64, lastTry bool) (release func()) {
	if peek.Where == (fsm.Change{}) || peek.Needed {
		return func() {}
	}
	if peek.Ready == 0 || peek.Busy {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	queue := w.getOrCreate(key)
	if peek.Ready <= queue.reserved && !lastTry {
		return nil
	}
	return w.reserveLocked(queue, messages)
}

// reserve is for a lease command that is in flight already.
func (w *waitQueues) reserve(key queueKey, messages uint64) (release func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.reserveLocked(w.getOrCreate(key), messages)
}

func (w *waitQueues) reserveLocked(queue *waitQueue, messages uint64) (release func()) {
	queue.reserved += messages
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		queue.reserved -= messages
		w.wakeHead(queue)
	}
}

// enqueue puts a poll in a queue, unless it is there already.
func (w *waitQueues) enqueue(poll *waiter, key queueKey) (added, first bool) {
	if poll.queue != nil && poll.queue.key != key {
		w.leave(poll)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if added = poll.queue == nil; added {
		poll.queue, poll.wake = w.getOrCreate(key), make(chan struct{}, 1)
		poll.element = poll.queue.waiters.PushBack(poll.wake)
	}
	return added, poll.queue.waiters.Front() == poll.element
}

func (w *waitQueues) leave(poll *waiter) {
	if poll.queue == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	poll.queue.waiters.Remove(poll.element)
	w.wakeHead(poll.queue)
	*poll = waiter{}
}

func (w *waitQueues) wake(changes []fsm.Change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, change := range changes {
		switch {
		case change.Topic == 0:
			for _, set := range w.byClient {
				w.wakeSet(set)
			}
			for _, groups := range w.byTopic {
				w.wakeGroups(groups)
			}
		case change.Group == 0:
			w.wakeGroups(w.byTopic[change.Topic])
		default:
			w.wakeSet(w.setOf(change))
		}
	}
}

func (w *waitQueues) wakeGroups(groups map[uint64]queueSet) {
	for _, set := range groups {
		w.wakeSet(set)
	}
}

func (w *waitQueues) wakeSet(set queueSet) {
	for _, queue := range set {
		w.wakeHead(queue)
	}
}

// wakeHead wakes a queue's first poll, or removes the queue if it is unused.
func (w *waitQueues) wakeHead(queue *waitQueue) {
	if head := queue.waiters.Front(); head != nil {
		select {
		case head.Value.(chan struct{}) <- struct{}{}:
		default:
		}
	} else if queue.reserved == 0 {
		w.remove(queue.key)
	}
}

func (w *waitQueues) setOf(change fsm.Change) queueSet {
	if change.Client != "" {
		return w.byClient[change]
	}
	return w.byTopic[change.Topic][change.Group]
}

func (w *waitQueues) getOrCreate(key queueKey) *waitQueue {
	set := w.setOf(key.Change)
	if set == nil {
		set = make(queueSet)
		if key.Client != "" {
			w.byClient[key.Change] = set
		} else if groups := w.byTopic[key.Topic]; groups != nil {
			groups[key.Group] = set
		} else {
			w.byTopic[key.Topic] = map[uint64]queueSet{key.Group: set}
		}
	}
	if set[key.filter] == nil {
		set[key.filter] = &waitQueue{key: key}
	}
	return set[key.filter]
}

func (w *waitQueues) remove(key queueKey) {
	set := w.setOf(key.Change)
	switch delete(set, key.filter); {
	case len(set) > 0:
	case key.Client != "":
		delete(w.byClient, key.Change)
	default:
		if delete(w.byTopic[key.Topic], key.Group); len(w.byTopic[key.Topic]) == 0 {
			delete(w.byTopic, key.Topic)
		}
	}
}
