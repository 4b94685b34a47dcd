package route

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// threeNodes is as node a sees a sound cluster that b leads.
func threeNodes(address, peerAddress string) *view {
	v := &view{peerIPs: []netip.Addr{netip.MustParseAddr("10.0.0.1")}}
	for _, name := range []string{"c", "b", "a"} {
		v.nodes = append(v.nodes, cluster.Presence{
			Member: &apipb.Member{Name: name, Address: strings.ReplaceAll(address, "*", name), PeerAddress: strings.ReplaceAll(peerAddress, "*", name)},
			Self:   name == "a", Leading: name == "b", Voter: true, Up: true, Led: true,
		})
	}
	return v
}

func TestAddressesFollowTheWayThatTheClientCame(t *testing.T) {
	for _, c := range []struct{ address, peerAddress, local, remote, want string }{
		{"*:1", "peer-*:2", "10.9.0.1:1", "10.9.0.9:5", "b:1 a:1 c:1"},
		{"0.0.0.0:1", "peer-*:2", "10.0.0.1:1", "10.0.0.9:5", "peer-b:1 10.0.0.1:1 peer-c:1"},
		{"[::]:1", "peer-*:2", "127.0.0.1:1", "127.0.0.1:5", "peer-b:1 127.0.0.1:1 peer-c:1"},
		// The client is not on the peers' network.
		{"0.0.0.0:1", "peer-*:2", "10.9.0.1:1", "10.9.0.9:5", "10.9.0.1:1"},
		{"0.0.0.0:1", "127.0.0.1:2", "10.0.0.1:1", "10.0.0.9:5", "10.0.0.1:1"},
	} {
		got := threeNodes(c.address, c.peerAddress).addresses(netip.MustParseAddrPort(c.local), netip.MustParseAddrPort(c.remote))
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestWhichNodesAreListed(t *testing.T) {
	down := func(node *cluster.Presence) { node.Up, node.Led, node.Leading = false, false, false }
	for name, c := range map[string]struct {
		change      func(a, b, c *cluster.Presence)
		want        string
		alternative bool
	}{
		"a follower is down":       {func(_, _, c *cluster.Presence) { down(c) }, "b a", false},
		"a follower has no leader": {func(_, _, c *cluster.Presence) { c.Led, c.Trouble = false, apipb.Trouble_TROUBLE_LAGGING }, "b a", true},
		"a node is catching up":    {func(_, _, c *cluster.Presence) { c.Trouble = apipb.Trouble_TROUBLE_LAGGING }, "b a", true},
		"a disk is full":           {func(_, _, c *cluster.Presence) { c.Trouble = apipb.Trouble_TROUBLE_DISK_FULL }, "b a c", true},
		"this node is stopping":    {func(a, _, _ *cluster.Presence) { a.Trouble = apipb.Trouble_TROUBLE_STOPPING }, "b c", true},
		"the leader is stopping":   {func(_, b, _ *cluster.Presence) { b.Trouble = apipb.Trouble_TROUBLE_STOPPING }, "a c", false},
		"an election":              {func(a, b, c *cluster.Presence) { down(b); a.Led, c.Led = false, false }, "a c", false},
		"the end of an election":   {func(a, b, c *cluster.Presence) { down(b); a.Led, c.Leading = false, true }, "c", false},
		"this node is cut off":     {func(_, b, c *cluster.Presence) { down(b); down(c) }, "b c a", false},
	} {
		v := threeNodes("*:1", "*:2")
		c.change(&v.nodes[2], &v.nodes[1], &v.nodes[0])
		got := strings.ReplaceAll(strings.Join(v.addresses(netip.AddrPort{}, netip.AddrPort{}), " "), ":1", "")
		if got != c.want || v.hasAlternative() != c.alternative {
			t.Errorf("%s: got %s, %v", name, got, v.hasAlternative())
		}
	}
}
