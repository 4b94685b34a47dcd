package replicas

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// CaughtUp says which shard's voter has yet to catch up since the node started, so that a rolling restart
// does not stop the next node too soon. Once it has returned nil it always does: a shard's later
// trouble is no reason to send the node's clients away.
func (s *Set) CaughtUp() error {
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
