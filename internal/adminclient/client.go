// Package adminclient is an admin API client that fails over between nodes. Every call has a deadline.
// An idempotent call is retried on another node if its node dies, hangs or loses the leader.
// Errors are those of package fault. A Client is safe for concurrent use.
package adminclient

import (
	"context"
	"crypto/tls"
	"errors"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Config says where to connect.
type Config struct {
	// Servers are HOST:PORT, in order of preference.
	Servers []string
	// Timeout bounds each call with its retries, on top of a receive's own wait.
	Timeout time.Duration
	// TLS is nil for plaintext.
	TLS *tls.Config
	// AccessKey, if set, signs each call with Secret. It needs TLS.
	AccessKey, Secret string
	// Application is for a client that lives long. It learns of the other nodes, calls the leader, waits
	// out a time when no node answers, and names no flag in its errors.
	Application bool
	// UserAgent names the program and its version in lists of clients, as in ferry-cli/1.2.0.
	UserAgent string
}

// Client is the admin API of a cluster.
type Client struct {
	apipb.AdminClient
	conn *failoverConn
}

// New returns a Client, which connects on its first call.
func New(config Config) (*Client, error) {
	if len(config.Servers) == 0 {
		return nil, errors.New("no server was given")
	}
	conn := &failoverConn{config: config, searchLock: make(chan struct{}, 1)}
	for _, address := range config.Servers {
		s, err := newServer(address, config)
		if err != nil {
			conn.close()
			return nil, err
		}
		conn.seeds = append(conn.seeds, s)
	}
	return &Client{AdminClient: apipb.NewAdminClient(conn), conn: conn}, nil
}

// Connect finds a server now, and fails at once if none answers.
func (c *Client) Connect(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.conn.config.Timeout)
	defer cancel()
	s, err := c.conn.pick(ctx)
	if err == nil {
		c.conn.discovery.moveToLeader(ctx, c.conn, s)
	}
	return err
}

// Close drops the connections.
func (c *Client) Close() { c.conn.close() }

// Address returns the address of the current server, or "" if there is none.
func (c *Client) Address() string {
	if s := c.conn.current.Load(); s != nil {
		return s.address
	}
	return ""
}

// Retries returns how many calls have been retried.
func (c *Client) Retries() int64 { return c.conn.retries.Load() }
