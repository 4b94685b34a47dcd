package client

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

// hedgeDelay is how long a server has to answer before the next is asked too.
const hedgeDelay = 300 * time.Millisecond

// pick returns the server in use, or looks for one.
func (c *Client) pick(ctx context.Context) (*server, error) {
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

// search returns the first member of a cluster to answer. Failing that it takes
// a node that waits to become one, which will explain itself.
func (c *Client) search(ctx context.Context) (*server, error) {
	probing, cancel := context.WithCancel(ctx)
	defer cancel()
	first := slices.Index(c.servers, c.failed.Load()) + 1
	unasked := slices.Concat(c.servers[first:], c.servers[:first])
	answers := make(chan probeResult, len(unasked))

	var unjoined *server
	var reasons []string
	var refusal error
	for outstanding := 0; len(unasked) > 0 || outstanding > 0; {
		var timeout <-chan time.Time
		if len(unasked) > 0 {
			go func(s *server) { answers <- probeResult{s, s.identify(probing)} }(unasked[0])
			unasked, outstanding = unasked[1:], outstanding+1
			timeout = time.After(hedgeDelay)
		} else if unjoined != nil {
			timeout = time.After(probeTimeout)
		}
		select {
		case got := <-answers:
			outstanding--
			switch {
			case got.err != nil:
				refusal = cmp.Or(refusal, asAuthError(got.server.address, got.err))
				reasons = append(reasons, got.server.address+" ("+reason(got.err)+")")
			case !got.server.unjoined.Load():
				return got.server, nil
			case unjoined == nil:
				unjoined = got.server
			}
		case <-timeout:
			if len(unasked) == 0 && unjoined != nil {
				return unjoined, nil
			}
		}
	}
	if unjoined != nil {
		return unjoined, nil
	}
	if refusal != nil {
		return nil, refusal
	}
	return nil, c.unreachable(ctx, reasons)
}

// ErrUnreachable is in the error of a call for which no server answered.
var ErrUnreachable = fault.New(apipb.Code_UNAVAILABLE, "no Ferry node answers")

func (c *Client) unreachable(ctx context.Context, reasons []string) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	if reasons == nil {
		for _, s := range c.servers {
			reasons = append(reasons, s.address)
		}
	}
	slices.Sort(reasons)
	return fmt.Errorf("%w at %s", ErrUnreachable, strings.Join(reasons, ", "))
}
