package remoting

import (
	"context"
	"time"
)

// leaveCheck is how often a leaving node looks whether it need wait longer.
const leaveCheck = 100 * time.Millisecond

// patience is how long to keep looking, since one look may miss a busy node's answer, or a client that is reconnecting.
const patience = 2 * time.Second

// MustLinger reports whether the node has classic clients that other nodes could take over.
func (s *Service) MustLinger(ctx context.Context) bool {
	// In a rolling restart, one look may miss the node that has just come back.
	for first := time.Now(); len(s.conns.All()) > 0; {
		if s.routes.HasAlternative(ctx) {
			return true
		}
		if !s.routes.CouldHaveAlternative(ctx) || time.Since(first) >= patience {
			break
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(leaveCheck):
		}
	}
	return false
}

// Linger keeps a node that has left the routes serving until ctx ends, or its clients have gone or have
// nowhere to go. Nothing tells a node that a client has a new route: it may ask any node, and stays connected.
func (s *Service) Linger(ctx context.Context) {
	checks := time.NewTicker(leaveCheck)
	defer checks.Stop()
	for needed := time.Now(); time.Since(needed) < patience; {
		select {
		case <-ctx.Done():
			return
		case <-checks.C:
		}
		if len(s.conns.All()) > 0 && s.routes.HasAlternative(ctx) {
			needed = time.Now()
		}
	}
}
