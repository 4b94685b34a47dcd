package nodetest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A restarted node must find its ports still free, so they lie below the ephemeral range.
const firstPort, portCount = 10000, 20000

var (
	portBase  = rand.Int64N(portCount)
	portsUsed atomic.Int64
)

func freeAddress(t testing.TB) string {
	for range 1000 {
		address := fmt.Sprintf("127.0.0.1:%d", firstPort+(portBase+portsUsed.Add(1))%portCount)
		if listener, err := net.Listen("tcp", address); err == nil {
			_ = listener.Close() // It only showed that the port is free.
			return address
		}
	}
	t.Fatal("no free port on loopback")
	return ""
}

// network carries the connections between peers, so that it can cut them.
type network struct {
	mu    sync.Mutex
	cut   map[string]bool
	links []link
}

type link struct {
	from, to string
	conn     net.Conn
}

func (n *network) dialer(from string) func(context.Context, string) (net.Conn, error) {
	return func(ctx context.Context, to string) (net.Conn, error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.cut[from] || n.cut[to] {
			return nil, errors.New("the test has cut this link")
		}
		conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", to)
		if err == nil {
			n.links = append(n.links, link{from, to, conn})
		}
		return conn, err
	}
}

func (n *network) set(address string, isolated bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cut == nil {
		n.cut = make(map[string]bool)
	}
	n.cut[address] = isolated
	for _, l := range n.links {
		if isolated && (l.from == address || l.to == address) {
			_ = l.conn.Close() // It may be closed already.
		}
	}
}

func (n *network) isolated(address string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.cut[address]
}
