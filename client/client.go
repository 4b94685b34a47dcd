// Package client is Ferry's Go client. It sends, schedules and consumes messages, and administers
// topics and groups.
//
// Each call takes one message, and the client batches and pipelines the calls by itself. It learns the
// cluster's nodes from any one of them, talks to the leader, and retries through a failover. A message whose
// send succeeds is stored once, and after those that the same Client was given earlier for its topic. On a
// topic of several shards, that order holds within each.
//
// A Client is safe for concurrent use, and one is enough for a process. docs/go-client.md is the manual.
package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/adminclient"
)

const (
	defaultTimeout = 30 * time.Second
	// longestTimeout keeps a send's retries within the default dedup window.
	longestTimeout = 90 * time.Second
)

// Config says how to reach a cluster.
type Config struct {
	// Servers are the client addresses of some nodes, as HOST:PORT.
	Servers []string
	// TLS is nil for plaintext.
	TLS *tls.Config
	// AccessKey is a user's name on a secured cluster. It needs Secret and TLS.
	AccessKey, Secret string
	// Timeout bounds a call with its retries. It is 30 s by default, and at most 90 s.
	Timeout time.Duration
	// Logger gets the failures that no call returns, such as a handler's. It is slog.Default if nil.
	Logger *slog.Logger
}

// Client is a connection to a cluster.
type Client struct {
	api      *adminclient.Client
	timeout  time.Duration
	logger   *slog.Logger
	producer *producer
	// closing ends when Close is called.
	closing    context.Context
	beginClose context.CancelFunc
	loops      loops
}

// Connect returns a Client once a node has answered.
func Connect(ctx context.Context, config Config) (*Client, error) {
	timeout := cmp.Or(config.Timeout, defaultTimeout)
	switch {
	case adminclient.FromContext(ctx) != nil:
		return newClient(adminclient.FromContext(ctx), timeout, config.Logger), nil
	case len(config.Servers) == 0:
		return nil, invalid("Config.Servers is empty; give a node's client address, such as 127.0.0.1:8081")
	case timeout < 0 || timeout > longestTimeout:
		return nil, invalid("Config.Timeout is %s; give at most %s, so that a retried send is still deduplicated", timeout, longestTimeout)
	case config.AccessKey != "" && config.TLS == nil:
		return nil, invalid("Config.AccessKey needs Config.TLS, since anyone who saw a signature could use it")
	}
	api, err := adminclient.New(adminclient.Config{
		Servers: config.Servers, Timeout: timeout, TLS: config.TLS, AccessKey: config.AccessKey, Secret: config.Secret, Application: true,
		UserAgent: "ferry-go/" + moduleVersion(),
	})
	if err != nil {
		return nil, invalid("%v", err)
	}
	if err := api.Connect(ctx); err != nil {
		api.Close()
		return nil, public(err)
	}
	return newClient(api, timeout, config.Logger), nil
}

func newClient(api *adminclient.Client, timeout time.Duration, logger *slog.Logger) *Client {
	c := &Client{api: api, timeout: timeout, logger: cmp.Or(logger, slog.Default()), producer: newProducer(api, timeout)}
	c.closing, c.beginClose = context.WithCancel(context.Background())
	return c
}

// Close stops the consumers and waits for their handlers, waits for the sends that are under way, and
// disconnects. Its error is that of Flush. A handler must not call it.
func (c *Client) Close() error {
	c.beginClose()
	c.loops.closeAndWait()
	c.producer.close()
	defer c.api.Close()
	return c.Flush(context.Background())
}

// newClientID is unique, and says where the client runs.
func newClientID() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%s@%d@%s", host, os.Getpid(), rand.Text()[:8])
}

// moduleVersion is this package's version in the application's go.mod, or "" if it has none.
func moduleVersion() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == "github.com/ferrymq/ferry" {
				return strings.TrimPrefix(module.Version, "v")
			}
		}
	}
	return ""
}
