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

// AccessPoints takes the addresses of all the nodes, and that of one which is up.
func AccessPoints(nodes []string, up string, tls bool) (points []AccessPoint) {
	ipv4, ipv6 := 0, 0
	for _, node := range nodes {
		if address, err := netip.ParseAddrPort(node); err == nil && address.Addr().Is4() {
			ipv4++
		} else if err == nil {
			ipv6++
		}
	}
	takesList := map[Language]bool{
		// Java takes a list that begins with a name for one of IPv6 addresses, and still looks the names up.
		Java:   true,
		Go:     ipv4+ipv6 == len(nodes),
		Python: ipv4 == len(nodes) && !tls,
	}
	for _, language := range []Language{Java, Go, Python, Node, Rust, Other} {
		point := AccessPoint{Language: language, Address: up}
		if takesList[language] && len(nodes) > 1 {
			point.Address, point.OutlivesANode = strings.Join(nodes, ";"), true
		}
		points = append(points, point)
	}
	return points
}
