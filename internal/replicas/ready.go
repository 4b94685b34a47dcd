package replicas

import (
	"slices"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// Ready returns nil, or why a node with this root should not be sent clients. Sends and polls go on while
// the catalog has no leader, so a node that has been ready stays so as long as it is in touch with a shard's majority.
func (s *Set) Ready(root *cluster.Node) error {
	err := root.Ready()
	if err == nil {
		return s.checkCaughtUp()
	}
	if s.caughtUp.Load() && root.ShardID() == shardid.Catalog && root.Leadership().LeaderID == "" && slices.ContainsFunc(s.List(), func(replica Replica) bool {
		return replica.Node != nil && len(replica.Dir.Peers()) > 0 && replica.Node.Ready() == nil
	}) {
		return nil
	}
	return err
}

// checkCaughtUp says which shard's voter has yet to catch up since the node started, so that a rolling restart
// does not stop the next node too soon. Once it has returned nil it always does: a shard's later
// trouble is no reason to send the node's clients away.
func (s *Set) checkCaughtUp() error {
	now := s.view.Load()
	if s.caughtUp.Load() {
		return nil
	}
	for _, replica := range now.all {
		if replica.Shard != now.root.Shard && replica.Node != nil && replica.Node.CatchingUp() {
			return fault.New(apipb.Code_UNAVAILABLE, "node %q is catching up with %s", replica.Dir.Name(), shardid.Name(replica.Shard))
		}
	}
	s.caughtUp.Store(true)
	return nil
}
