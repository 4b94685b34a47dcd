// Package classic acts out RocketMQ's Java client for the remoting protocol, and records each call in the
// history. It makes the same calls in the same order, and reacts to each reply as that client does. Only its
// periods and pauses are shorter. A Client is safe for concurrent use.
package classic

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
)

// The Java client's timeouts.
const (
	callTimeout = 3 * time.Second
	longTimeout = 5 * time.Second
	lockTimeout = time.Second
)

var (
	errNotSent = errors.New("the request was not sent")
	errCutOff  = errors.New("the client is cut off")
	errEnded   = errors.New("the client has ended")
)

// runningInfo gives every process the same start time. So one that takes over a crashed one's id has its locks
// at once, and its queues do not stand still under frequent faults.
var runningInfo = []byte(`{"properties":{"PROP_CONSUMER_START_TIMESTAMP":"1"}}`)

// Client is one process: a client id, its connections and its routes. It lives until Close.
type Client struct {
	config wire.Config
	id     string
	alive  context.Context
	kill   context.CancelFunc
	// tasks holds every goroutine of the process.
	tasks     sync.WaitGroup
	onRequest func(address string, request *remoting.Frame)

	mu     sync.Mutex
	random *rand.Rand
	conns  map[string]*remoting.Conn
	// cutOff is until when no connection can be made.
	cutOff     time.Time
	nameServer string
	routes     map[string]*remoting.Route
	// brokers has each broker name's addresses by id, from the latest route of any topic. The master's is 0.
	brokers map[string]map[int64]string
	// suggested has the id of the broker that each queue's last pull named for the next.
	suggested map[remoting.Queue]int64
	// turn picks the queue of the next send.
	turn int
}

// NewClient starts a process that is in no group. It signs as config's App.
func NewClient(config wire.Config, id string) *Client {
	return newClient(config, id, func(string, *remoting.Frame) {})
}

func newClient(config wire.Config, id string, onRequest func(address string, request *remoting.Frame)) *Client {
	c := &Client{
		config: config, id: id, onRequest: onRequest, random: wire.Random(config.Seed, "classic "+id),
		conns: map[string]*remoting.Conn{}, routes: map[string]*remoting.Route{},
		brokers: map[string]map[int64]string{}, suggested: map[remoting.Queue]int64{},
	}
	c.alive, c.kill = context.WithCancel(context.Background())
	c.every(RoutePeriod, c.refreshRoutes)
	return c
}

// Close drops the connections without a word, as a crash does.
func (c *Client) Close() {
	c.kill()
	c.CutOff(0)
	c.tasks.Wait()
}

// CutOff closes the connections, and allows no new one for a while. The process works on with what it has.
func (c *Client) CutOff(duration time.Duration) {
	c.mu.Lock()
	conns := c.conns
	c.conns, c.cutOff = map[string]*remoting.Conn{}, time.Now().Add(duration)
	c.mu.Unlock()
	for _, conn := range conns {
		_ = conn.Close()
	}
}

// sleep reports whether the process is still alive afterwards.
func (c *Client) sleep(duration time.Duration) bool {
	select {
	case <-c.alive.Done():
	case <-time.After(duration):
	}
	return c.alive.Err() == nil
}

func (c *Client) every(period time.Duration, step func()) {
	c.tasks.Go(func() {
		for c.sleep(period) {
			step()
		}
	})
}

func (c *Client) intN(n int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.random.IntN(n)
}

// connect returns the connection to an address, and dials if there is none.
func (c *Client) connect(ctx context.Context, address string) (*remoting.Conn, error) {
	c.mu.Lock()
	known, cutOff := c.conns[address], time.Now().Before(c.cutOff)
	c.mu.Unlock()
	if cutOff {
		return nil, errCutOff
	}
	if known != nil && known.Err() == nil {
		return known, nil
	}
	options := remoting.Options{OnRequest: func(request *remoting.Frame) *remoting.Frame {
		if request.Code == remoting.GetRunningInfo {
			return remoting.NewFrame(remoting.Success, runningInfo)
		}
		c.onRequest(address, request)
		return nil
	}}
	if security := c.config.Security; security != nil {
		options.TLS, options.Credentials = security.TLS, remoting.Credentials{AccessKey: security.App.Key, Secret: security.App.Secret}
	}
	dialed, err := remoting.Dial(ctx, address, options)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	if c.conns[address] == known && c.alive.Err() == nil {
		c.conns[address] = dialed
	}
	kept := c.conns[address]
	c.mu.Unlock()
	if kept != dialed {
		_ = dialed.Close()
	}
	if kept == nil {
		return nil, errCutOff
	}
	return kept, nil
}

// exchange is one request, and how to record it.
type exchange struct {
	name    string
	request any
	address string
	frame   *remoting.Frame
	// timeout is callTimeout if it is 0.
	timeout time.Duration
	oneway  bool
	// parse returns the reply to record. If it is nil, only Success is taken, and nothing recorded.
	parse func(*remoting.Frame) (any, error)
}

// do makes a call and records it. A oneway call's outcome stays unknown.
func (c *Client) do(e exchange) error {
	c.config.Gate.RLock()
	defer c.config.Gate.RUnlock()
	if c.alive.Err() != nil {
		return errEnded
	}
	op := c.config.Recorder.Invoke(c.config.Workload, c.id, e.name, e.request)
	reply, err := c.invoke(e)
	outcome := history.Unknown
	switch code := remoting.CodeOf(err); {
	case code == remoting.NoPermission:
		outcome, reply = history.Failed, call.Forbidden
	case errors.Is(err, errNotSent), code == remoting.MessageIllegal, code == remoting.TopicNotFound:
		outcome, reply = history.Failed, nil
	case err != nil:
		reply = nil
	case !e.oneway:
		outcome = history.OK
	}
	c.config.Recorder.Complete(op, outcome, reply, err)
	return err
}

func (c *Client) invoke(e exchange) (any, error) {
	if e.address == "" {
		return nil, fmt.Errorf("%w: there is no route", errNotSent)
	}
	if e.timeout == 0 {
		e.timeout = callTimeout
	}
	ctx, cancel := context.WithTimeout(c.alive, e.timeout)
	defer cancel()
	conn, err := c.connect(ctx, e.address)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNotSent, err)
	}
	if e.frame.Language = "JAVA"; e.oneway {
		return nil, conn.Oneway(ctx, e.frame)
	}
	reply, err := conn.Call(ctx, e.frame)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		// The Java client closes a connection on which a call has timed out.
		return nil, errors.Join(fmt.Errorf("%s: %w", e.address, err), conn.Close())
	case err != nil:
		return nil, fmt.Errorf("%s: %w", e.address, err)
	case e.parse != nil:
		return e.parse(reply)
	}
	return nil, refusal(reply, e.frame.Code)
}

// refusal returns nil for a reply of Success.
func refusal(reply *remoting.Frame, request int) error {
	if reply.Code == remoting.Success {
		return nil
	}
	return &remoting.ReplyError{Request: request, Code: reply.Code, Remark: reply.Remark}
}

// note records an event that is not a call.
func (c *Client) note(name string, event any) {
	c.config.Recorder.Complete(c.config.Recorder.Invoke(c.config.Workload, c.id, name, event), history.OK, nil, nil)
}

// newFrame takes its fields as name, value, name, value, and prints each value.
func newFrame(code int, body []byte, pairs ...any) *remoting.Frame {
	texts := make([]string, len(pairs))
	for i, pair := range pairs {
		texts[i] = fmt.Sprint(pair)
	}
	return remoting.NewFrame(code, body, texts...)
}

// object is a JSON object in a request's body.
type object = map[string]any

func marshal(body object) []byte {
	encoded, _ := remoting.Marshal(body) // It holds only text, numbers and lists.
	return encoded
}
