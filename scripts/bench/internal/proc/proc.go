// Package proc starts the benchmark's servers, waits for them, and reads their resource
// use from Linux's /proc. All of it is safe for concurrent use.
package proc

import (
	"context"
	"fmt"
	"os/exec"
	"time"

	"github.com/ferrymq/ferry/scripts/internal/launch"
)

// Start runs a program with this process's environment, and its output in the file log.
func Start(log, program string, args ...string) (*launch.Process, error) {
	process, err := launch.Start(exec.Command(program, args...), log)
	if err != nil {
		return nil, fmt.Errorf("%w; `make bench` builds the servers", err)
	}
	return process, nil
}

// Await retries try until it succeeds, for up to a minute. Each attempt has the timeout each.
func Await(ctx context.Context, what string, each time.Duration, try func(context.Context) error) error {
	const waitTimeout = time.Minute
	for started := time.Now(); ; {
		attempt, cancel := context.WithTimeout(ctx, each)
		err := try(attempt)
		cancel()
		if err == nil {
			return nil
		}
		if time.Since(started) > waitTimeout {
			return fmt.Errorf("waited %v for %s: %w", waitTimeout, what, err)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(50 * time.Millisecond):
		}
	}
}
