package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc/credentials"
)

// loudCredentials logs a failed handshake now and then. gRPC does not, and a peer
// with the wrong certificate would look like one that is down.
type loudCredentials struct {
	credentials.TransportCredentials
	logger   hclog.Logger
	loggedAt *atomic.Pointer[time.Time]
}

func newLoudCredentials(config *tls.Config, logger hclog.Logger) loudCredentials {
	return loudCredentials{credentials.NewTLS(config), logger, new(atomic.Pointer[time.Time])}
}

func (c loudCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ServerHandshake(raw)
	c.note(raw, err)
	return conn, info, err
}

func (c loudCredentials) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ClientHandshake(ctx, authority, raw)
	if ctx.Err() == nil {
		c.note(raw, err)
	}
	return conn, info, err
}

func (c loudCredentials) Clone() credentials.TransportCredentials {
	c.TransportCredentials = c.TransportCredentials.Clone()
	return c
}

func (c loudCredentials) note(raw net.Conn, err error) {
	if err == nil || errors.Is(err, io.EOF) { // A port check connects and leaves.
		return
	}
	if last := c.loggedAt.Load(); last == nil || time.Since(*last) > time.Minute {
		c.loggedAt.Store(new(time.Now()))
		c.logger.Warn("a TLS handshake with a peer failed; every node needs --peer-ca, and a certificate that it signed",
			"peer", raw.RemoteAddr().String(), "error", hclog.Quote(err.Error()))
	}
}
