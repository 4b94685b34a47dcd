package leader

import (
	"testing"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/fsm/plan"
)

// woken takes a waiter's pending wakeup, if it has one.
func woken(w *waiter) bool {
	select {
	case <-w.wake:
		return true
	default:
		return false
	}
}

func TestAChangeWakesOneWaiterOfEachFilterAndLeavingWakesTheNext(t *testing.T) {
	queues, group := newWaitQueues(), fsm.Change{Topic: 1, Group: 2}
	var head, second, otherFilter, otherGroup waiter
	queues.enqueue(&head, queueKey{group, 0})
	queues.enqueue(&second, queueKey{group, 0})
	queues.enqueue(&otherFilter, queueKey{group, 1})
	queues.enqueue(&otherGroup, queueKey{fsm.Change{Topic: 1, Group: 3}, 0})

	queues.wake([]fsm.Change{group})
	if got := [...]bool{woken(&head), woken(&second), woken(&otherFilter), woken(&otherGroup)}; got != [...]bool{true, false, true, false} {
		t.Errorf("a change to the group woke %v", got)
	}
	if queues.leave(&head); !woken(&second) {
		t.Error("the head left, and did not wake the next waiter")
	}
	if queues.wake([]fsm.Change{{Topic: 1}}); !woken(&otherGroup) {
		t.Error("a change to the topic did not wake each group")
	}

	for _, w := range []*waiter{&second, &otherFilter, &otherGroup} {
		queues.leave(w)
	}
	if len(queues.byTopic) != 0 {
		t.Errorf("empty queues are kept: %v", queues.byTopic)
	}
}

func TestAPollProposesOnlyForMessagesThatAreNotReserved(t *testing.T) {
	queues, key := newWaitQueues(), queueKey{Change: fsm.Change{Topic: 1, Group: 2}}
	peek := plan.Peek{Where: key.Change, Ready: 1}
	release := queues.tryReserve(peek, key, 1, false)
	if release == nil {
		t.Fatal("the first poll may not propose")
	}
	if queues.tryReserve(peek, key, 1, false) != nil {
		t.Fatal("a second poll may propose for the same message")
	}
	releaseLast := queues.tryReserve(peek, key, 1, true)
	if releaseLast == nil {
		t.Fatal("a poll on its last try defers to another")
	}
	releaseLast()

	var next waiter
	queues.enqueue(&next, key)
	if release(); !woken(&next) {
		t.Error("a finished lease command did not wake the next waiter")
	}
}
