// Package client is an admin API client that fails over between nodes. Every call has a deadline.
// An idempotent call is retried on another node if its node dies, hangs or loses the leader.
// Errors are those of package fault. A Client is safe for concurrent use.
package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/fault"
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
}

// Client is the admin API of a cluster.
type Client struct {
	apipb.AdminClient

	timeout    time.Duration
	servers    []*server
	current    atomic.Pointer[server] // nil until a server answers, and after it fails
	searchLock chan struct{}          // a mutex whose wait can be cancelled
	failed     atomic.Pointer[server] // the last server to fail, which is probed last
	retries    atomic.Int64
}

// New returns a Client, which connects on its first call.
func New(config Config) (*Client, error) {
	if len(config.Servers) == 0 {
		return nil, errors.New("no server was given")
	}
	c := &Client{timeout: config.Timeout, searchLock: make(chan struct{}, 1)}
	c.AdminClient = apipb.NewAdminClient(router{c})
	for _, address := range config.Servers {
		s, err := newServer(address, config)
		if err != nil {
			c.Close()
			return nil, err
		}
		c.servers = append(c.servers, s)
	}
	return c, nil
}

// Close drops the connections.
func (c *Client) Close() {
	for _, s := range c.servers {
		_ = s.conn.Close()
	}
}

// Address returns the address of the current server, or "" if there is none.
func (c *Client) Address() string {
	if s := c.current.Load(); s != nil {
		return s.address
	}
	return ""
}

// Retries returns how many calls have been retried.
func (c *Client) Retries() int64 { return c.retries.Load() }

// idempotent lists the calls that do no harm if the first try took effect. A
// method that is not listed is never repeated on a guess.
var idempotent = map[string]bool{
	apipb.Admin_Identify_FullMethodName:        true,
	apipb.Admin_JoinCluster_FullMethodName:     true,
	apipb.Admin_ClusterStatus_FullMethodName:   true,
	apipb.Admin_VerifyCluster_FullMethodName:   true,
	apipb.Admin_GetSettings_FullMethodName:     true,
	apipb.Admin_SetSettings_FullMethodName:     true,
	apipb.Admin_UpdateTopic_FullMethodName:     true,
	apipb.Admin_DescribeTopic_FullMethodName:   true,
	apipb.Admin_ListTopics_FullMethodName:      true,
	apipb.Admin_UpdateGroup_FullMethodName:     true,
	apipb.Admin_DescribeGroup_FullMethodName:   true,
	apipb.Admin_ListGroups_FullMethodName:      true,
	apipb.Admin_ListDeadLetters_FullMethodName: true,
	apipb.Admin_Send_FullMethodName:            true, // the ids stay the same
	apipb.Admin_Receive_FullMethodName:         true, // what a lost reply leased comes back
	apipb.Admin_Ack_FullMethodName:             true,
	apipb.Admin_ChangeInvisible_FullMethodName: true,
	apipb.Admin_CancelTimers_FullMethodName:    true, // a repeat is remembered
	apipb.Admin_ListTimers_FullMethodName:      true,
	apipb.Admin_PauseTimers_FullMethodName:     true,

	apipb.Admin_RedriveDeadLetters_FullMethodName: true, // what was taken has left the queue
	apipb.Admin_PurgeDeadLetters_FullMethodName:   true,
	apipb.Admin_FindMessages_FullMethodName:       true,
	apipb.Admin_SkipMessage_FullMethodName:        true,
	apipb.Admin_LeaveGroup_FullMethodName:         true,
	apipb.Admin_SyncLite_FullMethodName:           true,
	apipb.Admin_ListLiteTopics_FullMethodName:     true,
	apipb.Admin_EndTransaction_FullMethodName:     true, // the first decision stands
	apipb.Admin_ListTransactions_FullMethodName:   true,
	apipb.Admin_ListUsers_FullMethodName:          true,
}

const (
	initialBackoff = 10 * time.Millisecond
	maxBackoff     = 500 * time.Millisecond
)

func (c *Client) call(ctx context.Context, method string, request, reply any) (err error) {
	timeout := c.timeout
	if receive, ok := request.(*apipb.ReceiveRequest); ok {
		timeout += time.Duration(receive.WaitMs) * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	deadline, _ := ctx.Deadline()

	var last error
	outcomeUnknown := false
	defer func() {
		if err != nil && outcomeUnknown {
			err = unknownOutcomeError{err}
		}
	}()
	for delay := initialBackoff; ; delay = min(2*delay, maxBackoff) {
		s, err := c.pick(ctx)
		if err != nil {
			if fault.Transient(last) && !errors.Is(err, context.Canceled) {
				return fmt.Errorf("%w; before that, %w", err, last)
			}
			return err
		}
		if idempotent[method] && len(c.servers) > 1 {
			last = s.invokeWatched(ctx, method, request, reply)
		} else {
			last = s.invoke(ctx, method, request, reply)
		}
		outcomeUnknown = outcomeUnknown || fault.CodeOf(last) == apipb.Code_OUTCOME_UNKNOWN
		if fault.Transient(last) && c.current.CompareAndSwap(s, nil) {
			c.failed.Store(s)
		}
		// An unjoined node would only refuse again. A retry too near the deadline would replace an
		// informative error with a timeout.
		if !mayRetry(method, last) || s.unjoined.Load() || time.Until(deadline) < delay+maxBackoff {
			return last
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(delay):
			c.retries.Add(1)
		}
	}
}

func mayRetry(method string, err error) bool {
	code := fault.CodeOf(err)
	notExecuted := code == apipb.Code_OVERLOADED || code == apipb.Code_NOT_LEADER
	return notExecuted || (idempotent[method] && fault.Transient(err))
}

// router lets the generated client make its calls through Client.call.
type router struct{ client *Client }

func (r router) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	err := r.client.call(ctx, method, request, reply)
	if !idempotent[method] && MayHaveHappened(err) {
		return fmt.Errorf("%w\nThe change may have been made all the same; look before you repeat it", err)
	}
	return err
}

func (router) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, errors.New("the admin API has no streams")
}
