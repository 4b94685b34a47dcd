package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/credentials"
)

// loggingCredentials logs failed handshakes, at most once a minute. gRPC does not, so a peer
// with the wrong certificate would seem to be down.
type loggingCredentials struct {
	credentials.TransportCredentials
	logger     hclog.Logger
	failureLog *rate.Sometimes
}

func newLoggingCredentials(config *tls.Config, logger hclog.Logger) loggingCredentials {
	return loggingCredentials{credentials.NewTLS(config), logger, &rate.Sometimes{Interval: time.Minute}}
}

func (c loggingCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ServerHandshake(raw)
	c.logFailure(raw, err)
	return conn, info, err
}

func (c loggingCredentials) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ClientHandshake(ctx, authority, raw)
	if ctx.Err() == nil {
		c.logFailure(raw, err)
	}
	return conn, info, err
}

func (c loggingCredentials) Clone() credentials.TransportCredentials {
	c.TransportCredentials = c.TransportCredentials.Clone()
	return c
}

func (c loggingCredentials) logFailure(raw net.Conn, err error) {
	if err == nil || errors.Is(err, io.EOF) { // A port check connects and leaves.
		return
	}
	c.failureLog.Do(func() {
		c.logger.Warn("a TLS handshake with a peer failed; every node needs --peer-ca, and a certificate that it signed",
			"peer", raw.RemoteAddr().String(), "error", hclog.Quote(err.Error()))
	})
}
