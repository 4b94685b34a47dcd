package workload

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
)

// outsiders returns, by role, a user with a wrong secret and one with no grant on the topic.
func outsiders(security *wire.Security) map[string]wire.User {
	return map[string]wire.User{"mistyped": {Key: security.App.Key, Secret: security.Unprivileged.Secret}, "stranger": security.Unprivileged}
}

// addUnauthorized returns a client for each of the outsiders.
func (b *base) addUnauthorized(security *wire.Security) (unauthorized []*wire.Client) {
	for role, user := range outsiders(security) {
		name := b.Workload + "-" + role
		b.Unauthorized, unauthorized = append(b.Unauthorized, name), append(unauthorized, b.pool.As(user).Client(name))
	}
	b.Coverage[checker.AccessDenials] = 2
	return unauthorized
}

// runUnauthorized has each unauthorized client send and poll. No node may serve them, whatever its state.
func (b *base) runUnauthorized(ctx context.Context, unauthorized []*wire.Client) {
	for i, client := range unauthorized {
		b.tasks.Go(func() {
			p := &producer{process: b.process("outsider", i)}
			p.pace(ctx, 400*time.Millisecond, func() {
				client.Send(ctx, b.Topic, p.newMessages(1, call.Message{}))
				client.Receive(ctx, b.work(p.process), 1)
			})
		})
	}
}
