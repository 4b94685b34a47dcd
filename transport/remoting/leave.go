package remoting

import (
	"context"
	"time"
)

// leaveCheck is how often a leaving node looks whether it need wait longer.
const leaveCheck = 100 * time.Millisecond

// MustLinger reports whether the node has classic clients that other nodes could take over.
func (s *Service) MustLinger(ctx context.Context) bool {
	return len(s.conns.All()) > 0 && s.routes.HasAlternative(ctx)
}

// Linger keeps a node that has left the routes serving until ctx ends, or its clients have gone or have
// nowhere to go. Nothing tells a node that a client has a new route: it may ask any node, and stays connected.
func (s *Service) Linger(ctx context.Context) {
	checks := time.NewTicker(leaveCheck)
	defer checks.Stop()
	// One look may miss a busy node's answer, or a client that is reconnecting.
	const patience = 2 * time.Second
	for needed := time.Now(); time.Since(needed) < patience; {
		select {
		case <-ctx.Done():
			return
		case <-checks.C:
		}
		if s.MustLinger(ctx) {
			needed = time.Now()
		}
	}
}
