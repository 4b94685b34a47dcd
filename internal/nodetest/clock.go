package nodetest

import (
	"fmt"
	"time"
)

// Now is the wall clock of every node. It runs as the real one does.
func (c *Cluster) Now() time.Time { return time.Now().Add(time.Duration(c.ahead.Load())) }

// Advance moves every node's wall clock forward, and waits until each Raft group's leader, if any,
// uses the new time. Tests can then use delays and leases too long to expire by accident on a
// busy machine. Advance wakes no sleeper: a poll that is waiting for a lease to expire
// does not notice.
func (c *Cluster) Advance(by time.Duration) {
	c.t.Helper()
	c.ahead.Add(int64(by))
	target := c.Now().UnixMilli()
	c.Eventually(func() error {
		for _, n := range c.Reachable() {
			for _, replica := range n.Running.Replicas().List() {
				if node := replica.Node; node != nil && node.Leadership().Local && node.Now() < target {
					return fmt.Errorf("%s is %d ms behind the clock in group %d", n.Name, target-node.Now(), replica.Shard)
				}
			}
		}
		return nil
	})
}
