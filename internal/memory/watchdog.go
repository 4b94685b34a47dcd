package memory

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// While other calls wait for a call's memory, its connection must transfer slowestRate
	// bytes a second, and may fall at most maxLag behind. Other calls on the connection
	// could supply that rate, so the call must also finish within longestTransfer.
	slowestRate     = 128 << 10
	maxLag          = 2 * time.Second
	longestTransfer = 30 * time.Second

	// Time is counted in sweeps, so a pause of this process is not held against its clients.
	sweepPeriod = maxLag / 8
)

// demand remembers that a call recently found no memory, for long enough to detect slow clients.
type demand struct{ last atomic.Pointer[time.Time] }

func (d *demand) note() { d.last.Store(new(time.Now())) }

func (d *demand) recent() bool {
	last := d.last.Load()
	return last != nil && time.Since(*last) < 2*maxLag
}

// pace tracks a transfer's progress while other calls wait for its memory.
type pace struct{ lag, spent time.Duration }

func (p *pace) tooSlow(moved int64) bool {
	earned := time.Duration(min(moved, slowestRate*int64(maxLag/time.Second))) * time.Second / slowestRate
	p.lag, p.spent = max(0, p.lag+sweepPeriod-earned), p.spent+sweepPeriod
	return p.lag >= maxLag || p.spent >= longestTransfer
}

// The watchdog takes memory back from slow clients. It runs only while calls wait for memory.
type watchdog struct {
	pools *[lanes]pool
	calls *quota
	// connections is a set of *Connection.
	connections sync.Map
	awake       atomic.Bool
}

func (w *watchdog) wake() {
	if !w.awake.Load() && !w.awake.Swap(true) {
		time.AfterFunc(sweepPeriod, w.sweep)
	}
}

func (w *watchdog) sweep() {
	// Clear the flag before scanning, to avoid a lost wakeup.
	w.awake.Store(false)
	wanted := map[*pool]bool{}
	for lane := range lanes {
		if p := &w.pools[lane]; p.wanted() {
			wanted[p] = true
		}
	}
	callsFull := w.calls.recent()
	again := callsFull || len(wanted) > 0
	w.connections.Range(func(key, _ any) bool {
		connection := key.(*Connection)
		read, written := connection.read.Swap(0), connection.written.Swap(0)
		for _, call := range connection.calls() {
			if cut := call.reclaimIfSlow(wanted, callsFull, read, written); cut != nil {
				cut()
			}
		}
		again = again || connection.refusals.count.Load() > 0
		return true
	})
	if again {
		w.wake()
	}
}

// reclaimIfSlow returns a function that reclaims the call's memory, or nil if the call is
// not too slow.
func (c *Call) reclaimIfSlow(wanted map[*pool]bool, callsFull bool, read, written int64) (cut func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reply.pool == nil {
		// A small reply may be waiting for a window update that is behind the client's requests.
		written = max(written, read)
	}
	switch {
	case !callsFull && !c.refused && !wanted[c.request.pool] && !wanted[c.reply.pool]:
	case c.unwritten > 0 && c.writing.tooSlow(written):
		// gRPC cannot cancel a queued reply, so close the connection.
		return c.connection.cutOff
	case c.abandon != nil && c.reading.tooSlow(read):
		cut, c.abandon = c.abandon, nil
	}
	return cut
}

func errCutOff(client net.Addr) error {
	return fmt.Errorf("closed the connection of %s, which moved under %d KiB a second, or took %s over one call, while other calls waited for its memory",
		client, slowestRate>>10, longestTransfer)
}
