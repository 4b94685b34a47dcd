package clients

import (
	"net/netip"
	"strings"
)

// AccessPoint is the address to configure one language's client with.
type AccessPoint struct {
	Language Language
	Address  string
	// OutlivesANode is false for a client that takes one address. That needs a name for
	// all the nodes, or a load balancer, and a cluster knows of neither.
	OutlivesANode bool
}

// AccessPoints takes the addresses of all the nodes, and the address of a node that is up. It
// answers for the newest release of each library.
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
