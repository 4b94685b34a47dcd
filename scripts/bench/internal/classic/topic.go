// Package classic drives any server of RocketMQ's remoting protocol as the Java client does, so that Ferry and
// RocketMQ get the same bytes from the same code. It follows the server's routes, and writes JSON headers, which
// are that client's default. A Topic is safe for concurrent use.
package classic

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/scripts/bench/internal/proc"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// Queues is how many each system's topic has. It is Ferry's default.
const Queues = 16

// Config says where a topic is.
type Config struct {
	NameServer string
	Options    remoting.Options
	// Name is the topic, which must exist.
	Name        string
	CreateGroup func(ctx context.Context, name string) error
}

// Topic is one client, with a connection to each address in its routes.
type Topic struct {
	config Config
	route  *remoting.Route

	mu    sync.Mutex
	conns map[string]*remoting.Conn
}

// Open asks for the topic's route.
func Open(ctx context.Context, config Config) (_ system.Topic, err error) {
	t := &Topic{config: config, conns: map[string]*remoting.Conn{}}
	if t.route, err = t.awaitRoute(ctx, config.Name); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (t *Topic) awaitRoute(ctx context.Context, topic string) (route *remoting.Route, _ error) {
	err := proc.Await(ctx, "the route of "+topic, 5*time.Second, func(ctx context.Context) error {
		nameServer, err := t.connect(ctx, t.config.NameServer)
		if err != nil {
			return err
		}
		if route, err = nameServer.Route(ctx, topic); err == nil && (len(route.Readable(topic)) == 0 || len(route.Writable(topic)) == 0) {
			return errors.New("it has no queue to read, or none to write")
		}
		return err
	})
	return route, err
}

func (t *Topic) connect(ctx context.Context, address string) (*remoting.Conn, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.conns[address] == nil {
		conn, err := remoting.Dial(ctx, address, t.config.Options)
		if err != nil {
			return nil, fmt.Errorf("connect to %q: %w", address, err)
		}
		t.conns[address] = conn
	}
	return t.conns[address], nil
}

// queue is a queue, and the connection to its broker.
type queue struct {
	remoting.Queue
	*remoting.Conn
}

func (t *Topic) connectAll(ctx context.Context, route *remoting.Route, listed []remoting.Queue) (queues []queue, _ error) {
	for _, q := range listed {
		conn, err := t.connect(ctx, route.Master(q.Broker))
		if err != nil {
			return nil, err
		}
		queues = append(queues, queue{q, conn})
	}
	return queues, nil
}

// Close closes the connections, which fails every call in flight.
func (t *Topic) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, conn := range t.conns {
		_ = conn.Close()
	}
}

func newFrame(code int, body []byte, pairs ...string) *remoting.Frame {
	frame := remoting.NewFrame(code, body, pairs...)
	frame.Language = "JAVA"
	return frame
}
