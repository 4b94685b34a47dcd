package adminclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// hedgeDelay is how long a probe may take before the next server is probed as well.
const hedgeDelay = 300 * time.Millisecond

// pick returns the current server, and searches for one if there is none.
func (c *failoverConn) pick(ctx context.Context) (*server, error) {
	if s := c.current.Load(); s != nil {
		return s, nil
	}
	select {
	case c.searchLock <- struct{}{}:
		defer func() { <-c.searchLock }()
	case <-ctx.Done():
		return nil, c.unreachable(ctx, nil)
	}
	if s := c.current.Load(); s != nil {
		return s, nil
	}
	s, err := c.search(ctx)
	c.current.Store(s)
	return s, err
}

type probeResult struct {
	server *server
	err    error
}

// search probes the servers, and returns the first cluster member to answer. It falls back to an
// unjoined node, whose errors tell the user to run init or join.
func (c *failoverConn) search(ctx context.Context) (*server, error) {
	probing, cancel := context.WithCancel(ctx)
	defer cancel()
	servers := c.servers()
	first := slices.Index(servers, c.failed.Load()) + 1
	unprobed := slices.Concat(servers[first:], servers[:first])
	answers := make(chan probeResult, len(unprobed))

	var unjoined *server
	var reasons []string
	var authErr error
	for outstanding := 0; len(unprobed) > 0 || outstanding > 0; {
		var timeout <-chan time.Time
		if len(unprobed) > 0 {
			go func(s *server) { answers <- probeResult{s, s.identify(probing)} }(unprobed[0])
			unprobed, outstanding = unprobed[1:], outstanding+1
			timeout = time.After(hedgeDelay)
		} else if unjoined != nil {
			timeout = time.After(probeTimeout)
		}
		select {
		case got := <-answers:
			outstanding--
			switch {
			case got.err != nil:
				if got.server.memberID == "" { // A discovered address may lead elsewhere from here.
					authErr = cmp.Or(authErr, asAuthError(got.server.address, got.err, c.config.Application))
				}
				reasons = append(reasons, got.server.address+" ("+reason(got.err)+")")
			case !got.server.unjoined.Load():
				return got.server, nil
			case unjoined == nil:
				unjoined = got.server
			}
		case <-timeout:
			if len(unprobed) == 0 && unjoined != nil {
				return unjoined, nil
			}
		}
	}
	if unjoined != nil {
		return unjoined, nil
	}
	if authErr != nil {
		return nil, authErr
	}
	return nil, c.unreachable(ctx, reasons)
}

// ErrUnreachable is wrapped by the error of a call for which no server answered.
var ErrUnreachable = fault.New(apipb.Code_UNAVAILABLE, "no Ferry node answers")

func (c *failoverConn) unreachable(ctx context.Context, reasons []string) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	if reasons == nil {
		for _, s := range c.seeds {
			reasons = append(reasons, s.address)
		}
	}
	slices.Sort(reasons)
	return fmt.Errorf("%w at %s", ErrUnreachable, strings.Join(reasons, ", "))
}
