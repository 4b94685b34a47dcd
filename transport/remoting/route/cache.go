package route

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/ferrymq/ferry/transport/remoting/serve"
)

const (
	// A view is used as it is for freshFor. Until staleAfter, a caller waits only briefly for the next.
	// Clients ask for their topics one by one, so a frozen node must not cost each the whole probeTimeout.
	freshFor     = 250 * time.Millisecond
	staleAfter   = 3 * time.Second
	briefWait    = 50 * time.Millisecond
	probeTimeout = time.Second
)

// nodeCache probes the members when a route is asked for, so a cluster with no classic client pays nothing.
type nodeCache struct {
	env       serve.Env
	refreshes singleflight.Group
	latest    atomic.Pointer[datedView]
}

type datedView struct {
	view
	taken time.Time
}

func newNodeCache(env serve.Env) *nodeCache { return &nodeCache{env: env} }

func (c *nodeCache) get(ctx context.Context) *view {
	latest := c.latest.Load()
	var patience <-chan time.Time
	switch {
	case latest == nil:
		latest = &datedView{}
	case time.Since(latest.taken) < freshFor:
		return &latest.view
	case time.Since(latest.taken) < staleAfter:
		patience = time.After(briefWait)
	}
	select {
	case refreshed := <-c.refreshes.DoChan("", c.refresh):
		return refreshed.Val.(*view)
	case <-patience:
	case <-ctx.Done():
	}
	return &latest.view
}

func (c *nodeCache) refresh() (any, error) {
	ctx, cancel := context.WithTimeout(c.env.Context, probeTimeout)
	defer cancel()
	next := &datedView{view: view{split: c.env.Broker != nil && c.env.Broker.Split()}}
	var resolving sync.WaitGroup
	self := c.env.Host.Identity().Member
	if host, _, _ := net.SplitHostPort(self.Address); isWildcard(host) {
		resolving.Go(func() {
			host, _, _ := net.SplitHostPort(self.PeerAddress)
			ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
			if latest := c.latest.Load(); err != nil && latest != nil {
				ips = latest.peerIPs
			}
			for _, ip := range ips {
				next.peerIPs = append(next.peerIPs, ip.Unmap())
			}
		})
	}
	next.nodes = c.env.Host.Presences(ctx)
	resolving.Wait()
	next.taken = time.Now()
	c.latest.Store(next)
	return &next.view, nil
}
