package members_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/server"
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
