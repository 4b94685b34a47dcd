package server

import (
	"context"
	"sync"
	"time"

	"github.com/ferrymq/ferry/cluster"
)

// DefaultClassicLinger outlasts the 30 s between a classic client's route queries.
const DefaultClassicLinger = 35 * time.Second

// handOverTime bounds the early transfer of leadership. The stop tries again.
const handOverTime = 5 * time.Second

// LeaveRoutes is called before a planned stop. If the node has classic clients, it leaves their routes,
// and keeps serving until they have asked for new ones, for Config.ClassicLinger at most or until ctx ends.
func (n *Node) LeaveRoutes(ctx context.Context) {
	current := n.current.Load()
	if current == nil || n.config.ClassicLinger <= 0 || !current.classic.MustLinger(ctx) {
		return
	}
	n.logger.Info("serving on until classic clients have moved to other nodes; signal again to stop now", "at_most", n.config.ClassicLinger.String())
	ctx, cancel := context.WithTimeout(ctx, n.config.ClassicLinger)
	defer cancel()
	// New routes then point at the next leader, and a supervisor that loses patience kills only a follower.
	var handing sync.WaitGroup
	for _, replica := range n.replicas.List() {
		if replica.Node != nil {
			replica.Node.AnnounceStop()
			handing.Go(func() { n.handOver(ctx, replica.Node) })
		}
	}
	handing.Wait()
	current.classic.Linger(ctx)
}

func (n *Node) handOver(ctx context.Context, replica *cluster.Node) {
	if !replica.Leadership().Local {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, handOverTime)
	defer cancel()
	if _, err := replica.Transfer(ctx, ""); err != nil {
		n.logger.Warn("could not hand leadership on before the stop", "error", err)
	}
}
