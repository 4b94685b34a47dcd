package adminclient

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// refreshPeriod is how often a client that makes calls asks who leads.
	refreshPeriod = time.Second
	// unreachablePeriod replaces it while the leader cannot be reached from here, as behind a port mapping.
	unreachablePeriod = 15 * time.Second
)

// discovery learns the cluster's members from the current server, and moves the calls to the
// leader. Any node serves any call, so a failure here only costs a hop.
type discovery struct {
	mu      sync.Mutex
	servers []*server
	next    time.Time
	closed  bool
}

func (d *discovery) members() []*server {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.servers
}

func (d *discovery) close() []*server {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	return d.servers
}

func (d *discovery) isClosed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.closed
}

// refresh looks for the leader in the background, if it is time to.
func (d *discovery) refresh(c *failoverConn, current *server) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if now := time.Now(); now.After(d.next) {
		d.next = now.Add(unreachablePeriod)
		go d.moveToLeader(context.Background(), c, current)
	}
}

func (d *discovery) moveToLeader(ctx context.Context, c *failoverConn, current *server) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	period := refreshPeriod
	if identity, err := current.identity(ctx); err == nil {
		d.learn(identity.Members, c.config)
		if id := identity.LeaderId; id != "" && id != identity.Member.GetId() {
			if leader := findMember(ctx, c.servers(), id); leader != nil {
				c.current.CompareAndSwap(current, leader)
			} else {
				period = unreachablePeriod
			}
		}
		if !c.leaders.learn(ctx, c, identity.ShardLeaders) {
			period = unreachablePeriod
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.next = time.Now().Add(period)
}

// findMember returns the first server to answer as a member, or nil.
func findMember(ctx context.Context, servers []*server, id string) *server {
	servers = slices.DeleteFunc(servers, func(s *server) bool { return s.memberID != "" && s.memberID != id })
	answers := make(chan *server, len(servers))
	for _, s := range servers {
		go func() {
			if identity, _ := s.identity(ctx); identity.GetMember().GetId() != id {
				s = nil
			}
			answers <- s
		}()
	}
	for range servers {
		if s := <-answers; s != nil {
			return s
		}
	}
	return nil
}

// learn replaces the discovered servers. None connects until it is needed.
func (d *discovery) learn(members []*apipb.Member, config Config) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed || len(members) == 0 {
		return
	}
	var servers []*server
	for _, member := range members {
		address := AddressOf(member)
		if at := slices.IndexFunc(d.servers, func(s *server) bool { return s.memberID == member.Id && s.address == address }); at >= 0 {
			servers = append(servers, d.servers[at])
		} else if s, err := newServer(address, config); err == nil {
			s.memberID, servers = member.Id, append(servers, s)
		}
	}
	for _, s := range d.servers {
		if !slices.Contains(servers, s) {
			_ = s.conn.Close() // Its calls are retried elsewhere.
		}
	}
	d.servers = servers
}

// AddressOf is where clients reach a member. One that advertises no host is tried at its peer address's.
func AddressOf(member *apipb.Member) string {
	host, port, _ := net.SplitHostPort(member.GetAddress())
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host, _, _ = net.SplitHostPort(member.GetPeerAddress())
	}
	return net.JoinHostPort(host, port)
}
