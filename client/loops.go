package client

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"
)

const (
	// pollWait is the length of a long poll.
	pollWait = 10 * time.Second
	// retryPause follows a call whose own retries have failed.
	retryPause = 500 * time.Millisecond
)

// loops counts the calls that run until they are stopped.
type loops struct {
	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

func (l *loops) add() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.running.Add(1)
	}
	return !l.closed
}

func (l *loops) closeAndWait() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.running.Wait()
}

// loop runs a consumer or a checker under a context that Close ends too. Being stopped is no error.
func (c *Client) loop(ctx context.Context, run func(context.Context) error) error {
	if !c.loops.add() {
		return ErrClosed
	}
	defer c.loops.running.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.closing, cancel)()
	if err := run(ctx); ctx.Err() == nil {
		return public(err)
	}
	return nil
}

// persist repeats an idempotent call until it succeeds, is refused for good, or ctx ends.
func (c *Client) persist(ctx context.Context, what string, call func() error) error {
	for logged := false; ; logged = true {
		err := call()
		if err == nil || ctx.Err() != nil || !errors.Is(public(err), ErrUnavailable) {
			return err
		}
		if !logged {
			c.logger.Warn("ferry: cannot "+what+", and will keep trying", "error", err)
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(retryPause):
		}
	}
}

// recovering turns a panic in the application's code into an error.
func recovering(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return call()
}
