package ferry

import (
	"context"
	"io"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

const (
	// A direction of a connection holds up to heldChunks reads of up to chunkBytes.
	heldChunks = 1024
	chunkBytes = 64 << 10
)

// DelayPeers implements system.PeerDelayer. Each node advertises a proxy as its peer address.
func (c *Cluster) DelayPeers(ctx context.Context, oneWay time.Duration) error {
	c.Kill()
	c.dir, c.config.peerDelay = filepath.Join(c.dir, "wan"), oneWay
	return c.start(ctx)
}

// startProxy passes connections on to a target until the listener is closed, and delays both directions.
func startProxy(target string, oneWay time.Duration) (net.Listener, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			go proxy(caller, target, oneWay)
		}
	}()
	return listener, nil
}

func proxy(caller net.Conn, target string, oneWay time.Duration) {
	defer func() { _ = caller.Close() }()
	callee, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	var directions sync.WaitGroup
	directions.Go(func() { copyLate(callee, caller, oneWay) })
	copyLate(caller, callee, oneWay)
	directions.Wait()
}

// copyLate writes each chunk a delay after it was read, and closes to when from ends.
func copyLate(to io.WriteCloser, from io.Reader, delay time.Duration) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	held := make(chan chunk, heldChunks)
	go func() {
		defer close(held)
		for buffer := make([]byte, chunkBytes); ; {
			size, err := from.Read(buffer)
			if err != nil {
				return
			}
			held <- chunk{slices.Clone(buffer[:size]), time.Now().Add(delay)}
		}
	}()
	for next := range held {
		time.Sleep(time.Until(next.due))
		_, _ = to.Write(next.data) // The other direction's read fails too, which ends both.
	}
	_ = to.Close()
}
