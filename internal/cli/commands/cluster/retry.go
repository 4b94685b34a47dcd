package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
)

// retryUntilReady retries attempt, for up to wait, while it fails because a node or the leader is
// unavailable.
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
