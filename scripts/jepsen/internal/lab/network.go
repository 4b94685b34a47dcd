//go:build linux

package lab

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
)

// The hub is a Linux bridge at 10.77.0.1, where the clients run. Node N takes its address from 10.77.N.0/24, so
// a firewall rule for the subnet still applies after the node moves.
const (
	clientPort = 8081
	peerPort   = 8082
	httpPort   = 8083

	hubHost = "10.77.0.1"
	// hostsPerNode is small, since every certificate names every address.
	hostsPerNode = 8
)

func makeHub() error {
	_, err := runTool("link set lo up\nlink add hub type bridge\nlink set hub address 02:00:0a:4d:00:01\naddr add "+hubHost+"/16 dev hub\nlink set hub up\n", "ip", "-batch", "-")
	return err
}

func (n *Node) subnet() string { return fmt.Sprintf("10.77.%d.0/24", n.index) }

func host(index, moves int) string { return fmt.Sprintf("10.77.%d.%d", index, 1+moves%hostsPerNode) }

func (n *Node) host() string { return host(n.index, int(n.moves.Load())) }

func (n *Node) port(port int) string { return fmt.Sprintf("%s:%d", n.host(), port) }

// Address is the node's current client address.
func (n *Node) Address() string { return n.port(clientPort) }

// PeerAddress is the node's current peer address.
func (n *Node) PeerAddress() string { return n.port(peerPort) }

// link names the bridge's end of the node's veth pair.
func (n *Node) link() string { return "to-" + n.Name }

func (n *Node) inNamespace(command ...string) []string {
	return append([]string{"nsenter", "--net=" + scratch + "/netns/" + n.Name}, command...)
}

func (n *Node) attachNetwork() error {
	script := fmt.Sprintf("netns add %[1]s\nlink add %[2]s type veth peer name eth0 netns %[1]s\nlink set %[2]s master hub up\n", n.Name, n.link())
	if _, err := runTool(script, "ip", "-batch", "-"); err != nil {
		return err
	}
	_, err := runTool("link set lo up\nlink set eth0 up\naddr add "+n.host()+"/16 dev eth0\n", n.inNamespace("ip", "-batch", "-")...)
	return err
}

// Move gives a stopped node another IP address. Nothing answers at the old one.
func (n *Node) Move() error {
	old := n.host()
	n.moves.Add(1)
	_, err := runTool(fmt.Sprintf("addr del %s/16 dev eth0\naddr add %s/16 dev eth0\n", old, n.host()), n.inNamespace("ip", "-batch", "-")...)
	return err
}

// Drop says which packets from one node never reach another.
type Drop struct {
	From, To *Node
	// CallsOnly drops only the connections that From opens. Dropping every packet in one direction would stall
	// TCP in both.
	CallsOnly bool
	// Percent drops that share at random. Zero means all.
	Percent int
}

// Between returns the drops that partition two groups of nodes.
func Between(some, others []*Node) []Drop {
	var drops []Drop
	for _, a := range some {
		for _, b := range others {
			drops = append(drops, Drop{From: a, To: b}, Drop{From: b, To: a})
		}
	}
	return drops
}

func (d Drop) rule() string {
	rule := "ip saddr " + d.From.subnet()
	if d.CallsOnly {
		rule += fmt.Sprintf(" tcp dport %d", peerPort)
	}
	if d.Percent > 0 {
		rule += fmt.Sprintf(" numgen random mod 100 < %d", d.Percent)
	}
	return rule + " counter drop\n"
}

// NetFault is a set of active firewall rules. Each has its own nftables table, so faults can overlap.
type NetFault struct {
	table string
	nodes []*Node
}

var (
	netFaults    atomic.Int64
	packetsField = regexp.MustCompile(`counter packets (\d+)`)
)

// DropPackets starts dropping packets.
func DropPackets(drops []Drop) (*NetFault, error) {
	rules := map[*Node]string{}
	for _, drop := range drops {
		rules[drop.To] += drop.rule()
	}
	return newNetFault(func(node *Node) string { return chain("input", rules[node]) }, slices.Collect(maps.Keys(rules)))
}

// ResetClients answers about one in oneIn of the clients' requests and replies with a TCP reset. It affects
// only packets long enough to hold a message.
func ResetClients(nodes []*Node, oneIn int) (*NetFault, error) {
	resetRule := fmt.Sprintf(" meta length > %d numgen random mod %d == 0 counter reject with tcp reset\n", shortestDelivery, oneIn)
	chains := chain("output", fmt.Sprintf("ip daddr %s tcp sport %d", hubHost, clientPort)+resetRule) +
		chain("input", fmt.Sprintf("ip saddr %s tcp dport %d", hubHost, clientPort)+resetRule)
	return newNetFault(func(*Node) string { return chains }, nodes)
}

// shortestDelivery is a lower bound on the size of a packet that holds a message.
const shortestDelivery = 300

func chain(hook, rules string) string {
	return fmt.Sprintf("chain %[1]s {\ntype filter hook %[1]s priority 0\n%[2]s}\n", hook, rules)
}

func newNetFault(chains func(*Node) string, nodes []*Node) (*NetFault, error) {
	cut := &NetFault{table: fmt.Sprintf("cut%d", netFaults.Add(1))}
	for _, node := range nodes {
		script := fmt.Sprintf("table ip %s {\n%s}\n", cut.table, chains(node))
		if _, err := runTool(script, node.inNamespace("nft", "-f", "-")...); err != nil {
			_, undone := cut.Heal()
			return nil, errors.Join(err, undone)
		}
		cut.nodes = append(cut.nodes, node)
	}
	return cut, nil
}

// Heal removes the rules, and returns how many packets they dropped. It is idempotent.
func (c *NetFault) Heal() (dropped int, err error) {
	for _, node := range c.nodes {
		listing, listed := runTool("", node.inNamespace("nft", "list", "table", "ip", c.table)...)
		_, deleted := runTool("", node.inNamespace("nft", "delete", "table", "ip", c.table)...)
		err = errors.Join(err, listed, deleted)
		for _, match := range packetsField.FindAllStringSubmatch(listing, -1) {
			packets, _ := strconv.Atoi(match[1])
			dropped += packets
		}
	}
	c.nodes = nil
	return dropped, err
}

// Throttle limits the node's inbound bandwidth, until the returned function is called.
func (n *Node) Throttle(bytesPerSecond int) (lift func() error, err error) {
	_, err = runTool("", "tc", "qdisc", "add", "dev", n.link(), "root", "tbf", "rate", fmt.Sprintf("%dbit", 8*bytesPerSecond), "burst", "128kb", "latency", "50ms")
	return func() error {
		_, err := runTool("", "tc", "qdisc", "del", "dev", n.link(), "root")
		return err
	}, err
}

// Received counts the bytes that the network has carried to the node.
func (n *Node) Received() (int64, error) {
	table, err := os.ReadFile("/proc/self/net/dev")
	if err != nil {
		return 0, err
	}
	const sentColumn = 8
	for line := range strings.Lines(string(table)) {
		name, figures, _ := strings.Cut(line, ":")
		if fields := strings.Fields(figures); strings.TrimSpace(name) == n.link() && len(fields) > sentColumn {
			return strconv.ParseInt(fields[sentColumn], 10, 64)
		}
	}
	return 0, fmt.Errorf("/proc/self/net/dev does not list %s", n.link())
}
