package members_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/server"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

func TestTheLeaderFreesLocksThatAreNotRenewed(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	var ahead, reads atomic.Int64
	n, started := c.Nodes[0], time.Now()
	n.Configure = func(config *server.Config) {
		config.LockClock = func() time.Time {
			defer reads.Add(1)
			return started.Add(time.Duration(ahead.Load()))
		}
	}
	n.Stop()
	n.Start()
	c.Leader()
	// The loop reads the clock once a round. The first round to be counted may have begun already.
	awaitRounds := func(rounds int64) {
		t.Helper()
		until := reads.Load() + rounds
		c.Eventually(func() error {
			if reads.Load() < until {
				return errors.New("the leader has not looked at its locks")
			}
			return nil
		})
	}
	awaitLocks := func(at time.Duration, count float64) {
		t.Helper()
		ahead.Store(int64(at))
		c.Eventually(func() error { return wantZero(n.Metric("ferry_queue_locks") - count) })
	}

	join := func(id string) *process { return start(t, c.Nodes, id, pushing("g", "t")) }
	killed, stuck, renewing, waiting := join("killed"), join("stuck").conns[0], join("renewing").conns[0], join("waiting").conns[0]
	want(t, "the first lock", lock(t, c, killed.conns[0], locking("killed", "g", "t", 0)), "[0]")
	want(t, "the second lock", lock(t, c, stuck, locking("stuck", "g", "t", 1)), "[1]")
	want(t, "the third lock", lock(t, c, renewing, locking("renewing", "g", "t", 2)), "[2]")
	take := func() []int32 { return lock(t, c, waiting, locking("waiting", "g", "t", 0, 1, 2)) }
	killed.kill()
	awaitPeers(t, waiting, "g", "renewing stuck waiting")
	want(t, "the lock of a new process with the killed one's id", lock(t, c, join("killed").conns[0], locking("killed", "g", "t", 0)), "[]")
	awaitRounds(2)

	ahead.Store(int64(31 * time.Second))
	awaitRounds(3)
	want(t, "the locks that are free while the killed consumer could trust its own", take(), "[]")
	awaitLocks(32*time.Second, 2)
	want(t, "the locks that are free after 32 s", take(), "[0]")
	want(t, "the renewal", lock(t, c, renewing, locking("renewing", "g", "t", 2)), "[2]")
	awaitLocks(time.Minute, 2)
	want(t, "the locks that are free after 60 s", take(), "[0 1]")
}

func TestProcessesWithOneIDShareNoLockThroughDifferentNodes(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	first, second := start(t, c.Nodes[:1], "twin", pushing("g", "t")), start(t, c.Nodes[1:2], "twin", pushing("g", "t"))
	take := func(conn *remotingtest.Client, queues ...int32) []int32 {
		return lock(t, c, conn, locking("twin", "g", "t", queues...))
	}
	want(t, "the first's lock", take(first.conns[0], 0), "[0]")
	want(t, "the second's locks", take(second.conns[0], 0, 1), "[1]")
	second.conns[0].Must(remoting.UnlockQueues, locking("twin", "g", "t", 0))
	want(t, "the second's lock after its unlock", take(second.conns[0], 0), "[]")

	// Each moves to the other's node, and locks before its next heartbeat.
	want(t, "the second's renewal", take(second.dial(t, c.Nodes[0]), 0, 1), "[1]")
	want(t, "the first's renewal", take(first.dial(t, c.Nodes[1]), 0, 1), "[0]")
	first.dial(t, c.Nodes[1]).Must(remoting.UnlockQueues, locking("twin", "g", "t", 0))
	want(t, "the second's locks once the first has unlocked", take(second.conns[0], 0, 1), "[0 1]")

	silent, another := remotingtest.Dial(t, c.Nodes[0]), remotingtest.Dial(t, c.Nodes[2])
	for range 2 {
		want(t, "the lock of a client that does not say when it started", take(silent, 2), "[2]")
		want(t, "the lock of another such client", take(another, 2), "[]")
	}
}

// Go's orderly consumers, and older Java ones, read no queue without its lock even when they broadcast.
func TestEveryBroadcasterGetsEveryLockAndHoldsNone(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	for _, id := range []string{"a", "b", "b"} {
		conn := start(t, c.Nodes, id, broadcasting("g", "t")).conns[0]
		want(t, "the locks of "+id, lock(t, c, conn, locking(id, "g", "t", 0, 1)), "[0 1]")
	}
	sharing := start(t, c.Nodes, "c", pushing("g", "t")).conns[0]
	want(t, "the locks of a clustering consumer", lock(t, c, sharing, locking("c", "g", "t", 0, 1)), "[0 1]")
}
