// Package sourcetest is a stand-in for a RocketMQ cluster, for tests of the import. It stores
// timers, retries and POP's checkpoints as RocketMQ 5.5 does, and answers the requests that read
// them. Any other request fails the test. Nothing happens in it unless the test says so.
package sourcetest

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
)

// Options are a cluster's.
type Options struct {
	// Now is the brokers' clock, or nil for the real one.
	Now func() time.Time
	// Credentials, if set, must sign each request to a broker.
	Credentials remoting.Credentials
	TLS         *tls.Config
}

// Cluster is a name server and its brokers. Its methods, and theirs, are safe for concurrent use.
type Cluster struct {
	// Address is the name server's.
	Address string

	t       testing.TB
	options Options

	mu      sync.Mutex
	brokers []*Broker
	// before is called, outside the lock, ahead of each request to a broker.
	before func(request *remoting.Frame) (hangUp bool)
}

// Start returns a cluster with no broker, which stops when the test ends.
func Start(t testing.TB, options Options) *Cluster {
	if options.Now == nil {
		options.Now = time.Now
	}
	c := &Cluster{t: t, options: options}
	c.Address = c.serve(c.answerAsNameServer)
	return c
}

// Before sets a function that runs ahead of each request to a broker. It may change the cluster,
// or have the connection closed.
func (c *Cluster) Before(hook func(request *remoting.Frame) (hangUp bool)) {
	defer c.lock()()
	c.before = hook
}

func (c *Cluster) lock() (unlock func()) {
	c.mu.Lock()
	return c.mu.Unlock
}

func (c *Cluster) answerAsNameServer(request *remoting.Frame) *remoting.Frame {
	defer c.lock()()
	if request.Code != remoting.GetClusterInfo {
		return c.forbid("request %d to the name server", request.Code)
	}
	var listed []string
	for _, b := range c.brokers {
		if !b.down {
			listed = append(listed, fmt.Sprintf(`%q:{"brokerAddrs":{0:%q},"brokerName":%[1]q,"cluster":%[3]q}`, b.name, b.address, clusterName))
		}
	}
	return success(`{"brokerAddrTable":{%s}}`, strings.Join(listed, ","))
}

func (c *Cluster) forbid(format string, args ...any) *remoting.Frame {
	c.t.Errorf("the import may have changed the source, with "+format, args...)
	return remoting.NewFrame(remoting.Unsupported, nil)
}

func success(format string, args ...any) *remoting.Frame {
	return remoting.NewFrame(remoting.Success, fmt.Appendf(nil, format, args...))
}

// serve closes a connection if answer returns nil.
func (c *Cluster) serve(answer func(*remoting.Frame) *remoting.Frame) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		c.t.Fatal(err)
	}
	if c.options.TLS != nil {
		listener = tls.NewListener(listener, c.options.TLS)
	}
	var running sync.WaitGroup
	c.t.Cleanup(func() {
		_ = listener.Close() // That only ends Accept.
		running.Wait()
	})
	running.Go(func() {
		var conns []net.Conn
		for {
			conn, err := listener.Accept()
			if err != nil {
				for _, conn := range conns {
					_ = conn.Close() // It may be closed already.
				}
				return
			}
			conns = append(conns, conn)
			running.Go(func() { converse(conn, answer) })
		}
	})
	return listener.Addr().String()
}

func converse(conn net.Conn, answer func(*remoting.Frame) *remoting.Frame) {
	defer func() { _ = conn.Close() }()
	for from := bufio.NewReader(conn); ; {
		request, err := remoting.ReadFrame(from, remoting.FrameBytes)
		if err != nil {
			return
		}
		reply := answer(request)
		if reply == nil {
			return
		}
		reply.Opaque, reply.Flag = request.Opaque, remoting.FlagReply
		if _, err := conn.Write(reply.Append(nil)); err != nil {
			return
		}
	}
}
