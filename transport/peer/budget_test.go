package peer

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/memory"
)

const mib = 1 << 20

func (p *pair) await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for ; !done(); time.Sleep(time.Millisecond) {
		if p.ctx.Err() != nil {
			t.Fatalf("never saw %s", what)
		}
	}
}

func TestALargeReplyStaysWithItsNodeUntilTheCallerHasRoom(t *testing.T) {
	p := newPair(t)
	p.handleForwarded(func(context.Context, string, []byte) ([]byte, error) { return make([]byte, 3*mib), nil })
	here, there := p.caller.gate.Budget, p.callee.gate.Budget
	hog, err := here.Begin(p.ctx, nil, 0)
	must(t, err)
	must(t, hog.Resize(p.ctx, 1<<30))
	call, err := here.Begin(p.ctx, nil, 0)
	must(t, err)
	call.ExpectBulk()
	before, replied := here.InFlight(), make(chan []byte, 1)
	go func() {
		reply, _ := p.forward(call, nil)
		replied <- reply
	}()
	p.await(t, "the caller hold a window", func() bool { return here.InFlight() == before+replyWindow })
	_, err = p.forward(p.ctx, nil)
	must(t, err)
	if len(replied) > 0 || there.InFlight() < 3*mib {
		t.Errorf("the reply came, or its node counts only %d bytes", there.InFlight())
	}
	hog.End()
	if reply := <-replied; len(reply) != 3*mib || here.InFlight() < 3*mib {
		t.Errorf("the reply has %d bytes, and the caller counts %d", len(reply), here.InFlight())
	}
	call.End()
	p.await(t, "all the room given back", func() bool { return here.InFlight() == 0 && there.InFlight() == 0 })
}

func TestLargeRequestsAreForwardedAFewAtATimeAndCountedThere(t *testing.T) {
	const requests, atOnce = 12, 4
	p := newPair(t)
	var (
		serving, most atomic.Int64
		callers       sync.WaitGroup
	)
	release := make(chan struct{})
	p.handleForwarded(func(ctx context.Context, _ string, request []byte) ([]byte, error) {
		if len(request) > 0 && memory.CallOf(ctx) != nil {
			defer serving.Add(-1)
			if now := serving.Add(1); now > atOnce {
				most.Store(now)
			}
			<-release
		}
		return nil, nil
	})
	for range requests {
		callers.Go(func() {
			if _, err := p.forward(p.ctx, make([]byte, 4*mib)); err != nil {
				t.Error(err)
			}
		})
	}
	p.await(t, "the first requests served", func() bool { return serving.Load() >= atOnce })
	if _, err := p.forward(p.ctx, nil); err != nil {
		t.Errorf("a small call gave %v", err)
	}
	if held := p.callee.gate.Budget.InFlight(); held < atOnce*4*mib {
		t.Errorf("only %d bytes are counted", held)
	}
	close(release)
	if callers.Wait(); most.Load() > 0 {
		t.Errorf("%d were served at once", most.Load())
	}
}
