package nodetest

import (
	"fmt"
	"os"
	"testing"

	"github.com/ferrymq/ferry/internal/security/certs"
)

// Unformed makes nodes that list each other in --join, and starts none. Zero files leave them unsecured.
func Unformed(t testing.TB, size int, files certs.Files) *Cluster {
	t.Helper()
	c := &Cluster{t: t, Certs: files}
	c.closeAtEnd()
	var list []string
	for range size {
		list = append(list, c.stoppedNode("").Address)
	}
	for _, n := range c.Nodes {
		n.JoinList = list
	}
	return c
}

// Newcomer makes one more node, with a join list, and does not start it.
func (c *Cluster) Newcomer(list ...string) *Node {
	n := c.stoppedNode("")
	n.JoinList = list
	return n
}

// Wipe kills a node, and deletes its folder.
func (n *Node) Wipe() {
	n.cluster.t.Helper()
	if n.Running != nil {
		n.Crash()
	}
	n.must("wipe", os.RemoveAll(n.Dir))
}

// AwaitVoters waits until some nodes are ready, and each lists just them as the voters of one
// cluster. It returns that cluster's id.
func (c *Cluster) AwaitVoters(nodes ...*Node) (clusterID string) {
	c.t.Helper()
	c.Eventually(func() error {
		clusterID = nodes[0].Running.Cluster().Identity().ClusterId
		for _, n := range nodes {
			if err := n.Running.Ready(); err != nil {
				return err
			}
			status, voters := n.Running.Cluster().Status(c.Context()), map[string]bool{}
			for _, listed := range status.Nodes {
				voters[listed.Member.Id] = listed.Voter
			}
			for _, other := range nodes {
				if status.ClusterId != clusterID || len(voters) != len(nodes) || !voters[other.Running.Cluster().Identity().Member.Id] {
					return fmt.Errorf("%s sees %v", n.Name, status)
				}
			}
		}
		return nil
	})
	return clusterID
}
