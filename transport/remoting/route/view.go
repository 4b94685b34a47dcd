package route

import (
	"cmp"
	"net"
	"net/netip"
	"slices"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// view is what this node last saw of the members. It is immutable.
type view struct {
	nodes []cluster.Presence
	// peerIPs are those of this node's own peer address.
	peerIPs []netip.Addr
	// split says that shards may serve on nodes that are no majority of the cluster.
	split bool
}

// addresses lists the nodes that a client should call, the best first. There is at least one.
// local and remote are the ends of the client's connection.
func (v *view) addresses(local, remote netip.AddrPort) (addresses []string) {
	for _, node := range v.usable() {
		if address := v.addressFor(node, local, remote); address != "" && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	if len(addresses) > 0 {
		return addresses
	}
	if i := slices.IndexFunc(v.nodes, func(node cluster.Presence) bool { return node.Self }); i >= 0 {
		return []string{v.addressFor(v.nodes[i], local, remote)}
	}
	return []string{local.String()}
}

// slaves has the address of each node that a client should call, by its SlaveID.
func (v *view) slaves(local, remote netip.AddrPort) map[int64]string {
	slaves := make(map[int64]string)
	for _, node := range v.usable() {
		if address := v.addressFor(node, local, remote); address != "" {
			slaves[SlaveID(node.Member.PeerAddress)] = address
		}
	}
	return slaves
}

// usable has the leader first, and the rest by name, so that every node gives the same route.
func (v *view) usable() []cluster.Presence {
	// A node that is catching up may lack the feature level or the users, and would refuse every call.
	usable := v.where(func(node cluster.Presence) bool {
		return serves(node) && node.Led && node.Trouble != apipb.Trouble_TROUBLE_LAGGING
	})
	connected := v.majority(func(node cluster.Presence) bool { return node.Up }) ||
		v.split && len(v.where(func(node cluster.Presence) bool { return node.Up && !node.Self })) > 0
	if len(usable) == 0 && connected {
		usable = v.where(serves) // An election is under way.
	}
	if len(usable) == 0 || !connected && !slices.ContainsFunc(usable, func(node cluster.Presence) bool { return !node.Self }) {
		// This node may be the one that is cut off, and its clients may reach the others.
		usable = slices.Clone(v.nodes)
	}
	rank := func(node cluster.Presence) int {
		switch {
		case node.Self && (!connected || !serves(node)):
			return 3
		case node.Leading:
			return 0
		case node.Voter:
			return 1
		}
		return 2
	}
	slices.SortFunc(usable, func(a, b cluster.Presence) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Member.Name, b.Member.Name))
	})
	return usable
}

// serves reports whether a node can pass calls to a leader. One that lags, or is short of disk, can.
func serves(node cluster.Presence) bool {
	return node.Up && (node.Trouble == apipb.Trouble_TROUBLE_NONE || node.Trouble == apipb.Trouble_TROUBLE_LAGGING || node.Trouble == apipb.Trouble_TROUBLE_DISK_FULL)
}

func (v *view) where(pick func(cluster.Presence) bool) []cluster.Presence {
	return slices.DeleteFunc(slices.Clone(v.nodes), func(node cluster.Presence) bool { return !pick(node) })
}

func (v *view) majority(pick func(cluster.Presence) bool) bool {
	voters := v.where(func(node cluster.Presence) bool { return node.Voter })
	return len(v.where(func(node cluster.Presence) bool { return node.Voter && pick(node) })) > len(voters)/2
}

func (v *view) hasAlternative() bool {
	return v.majority(func(node cluster.Presence) bool { return !node.Self && serves(node) })
}

// addressFor returns where a client reaches a node, or "" if it probably cannot. A route request names
// no access point, so a node that listens on every interface is placed by the way that the client came.
func (v *view) addressFor(node cluster.Presence, local, remote netip.AddrPort) string {
	address := node.Member.Address
	host, port, err := net.SplitHostPort(address)
	unplaced := err != nil || isWildcard(host)
	switch {
	case node.Self && unplaced:
		return local.String()
	case err != nil:
		return ""
	case unplaced:
		// A client on this machine, or on the network of the peers, reaches the others as the peers do.
		if host, _, err = net.SplitHostPort(node.Member.PeerAddress); err != nil || isWildcard(host) ||
			!isNear(local, remote) && !slices.Contains(v.peerIPs, local.Addr()) {
			return ""
		}
		if isLoopback(host) && !isNear(local, remote) {
			return ""
		}
		return net.JoinHostPort(host, port)
	}
	return address // Even loopback is the operator's word: it may be mapped to a container.
}

// isNear reports whether a client is on this machine.
func isNear(local, remote netip.AddrPort) bool {
	return remote.Addr().IsLoopback() || remote.Addr() == local.Addr()
}

func isWildcard(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "" || err == nil && ip.IsUnspecified()
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.Unmap().IsLoopback()
}

// addressOf drops an IPv6 zone, which names an interface of this machine.
func addressOf(end net.Addr) netip.AddrPort {
	address, _ := netip.ParseAddrPort(end.String())
	return netip.AddrPortFrom(address.Addr().Unmap().WithZone(""), address.Port())
}
