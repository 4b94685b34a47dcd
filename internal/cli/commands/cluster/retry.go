package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
)

// retryUntilReady repeats, for up to wait, an attempt that failed for want of a node
// or a leader.
func retryUntilReady(ctx context.Context, wait time.Duration, attempt func() error) error {
	for deadline := time.Now().Add(wait); ; {
		err := attempt()
		_, down := errors.AsType[joinerDownError](err)
		starting := down || fault.Transient(err) || errors.Is(err, errNoCluster)
		if !starting || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
}
