package clients

import (
	"net/netip"
	"strings"
)

// AccessPoint is the address to configure one language's client with.
type AccessPoint struct {
	Language Language
	Address  string
	// OutlivesANode is false for a client that accepts only one address. To fail over,
	// such a client needs a DNS name for all nodes or a load balancer, and the cluster
	// knows of neither.
	OutlivesANode bool
}

// AccessPoints returns an access point for the newest release of each library, given the
// addresses of all nodes and of one that is up.
func AccessPoints(nodes []string, up string, tls bool) (points []AccessPoint) {
	ipv4, ipv6 := 0, 0
	for _, node := range nodes {
		if address, err := netip.ParseAddrPort(node); err == nil && address.Addr().Is4() {
			ipv4++
		} else if err == nil {
			ipv6++
		}
	}
	takes := map[AccessList]bool{AnyHosts: true, IPsOnly: ipv4+ipv6 == len(nodes), PlaintextIPv4Only: ipv4 == len(nodes) && !tls}
	for _, language := range []Language{Java, Go, Python, Node, Rust, Other} {
		point := AccessPoint{Language: language, Address: up}
		if releases := table[language]; len(releases) > 0 && takes[releases[len(releases)-1].traits.AccessList] && len(nodes) > 1 {
			point.Address, point.OutlivesANode = strings.Join(nodes, ";"), true
		}
		points = append(points, point)
	}
	return points
}
