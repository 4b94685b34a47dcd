package replica

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestSmallSendsPassLargeOnesButNotTheirOwnProducers(t *testing.T) {
	r := newLoneRig(t, 1, options{})
	a := r.nodes[0]
	release := a.hangLog()
	var outcomes []<-chan error
	for _, send := range []struct {
		id           string
		bytes        int
		token, after uint64
	}{{"large", entryBytes, 0, 0}, {"delayed", 0, 0, 0}, {"held", entryBytes, 1, 0}, {"successor", 0, 2, 1}, {"its successor", 0, 3, 2}, {"passing", 0, 5, 4}} {
		queued := make(chan struct{})
		outcomes = append(outcomes, background(func() error {
			_, err := propose(r.ctx, a.Replica, Proposal{
				Command: toyCommand(send.id, send.bytes), Class: Send, Token: send.token, After: send.after, OnQueued: func() { close(queued) },
			})
			return err
		}))
		receive(r, queued)
	}
	release()
	for _, outcome := range outcomes {
		must(t, receive(r, outcome))
	}
	for want, id := range []string{"large", "delayed", "passing", "held", "successor", "its successor"} {
		if got := r.propose(id).offset; got != want {
			t.Errorf("%s has offset %d, want %d", id, got, want)
		}
	}
}

func TestALargeSendPausesOnlyAfterOneThatDelayedASmallSend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const took = 30 * time.Millisecond
		var lane largeSends
		for _, c := range []struct {
			beside Class
			pause  time.Duration
		}{{Ordinary, 0}, {Send, 4 * took}, {Ordinary, 0}} {
			lane.hold(queuedRequest{class: Send, bytes: 2 * entryBytes})
			if _, released, wait := lane.release(); !released {
				t.Fatalf("a large send must wait %v more", wait)
			}
			lane.hold(queuedRequest{class: c.beside, bytes: 10})
			lane.finish(took)
			if pause := max(time.Until(lane.resumeAt), 0); pause != c.pause {
				t.Fatalf("beside class %d the pause is %v, want %v", c.beside, pause, c.pause)
			}
			time.Sleep(c.pause)
		}
	})
}
