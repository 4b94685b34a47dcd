package workload

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/oracle"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
)

// addOutsiders returns a client with a wrong secret, and one with no grant on the topic.
func (b *base) addOutsiders(security *wire.Security) (outsiders []*wire.Client) {
	for role, user := range map[string]wire.User{"mistyped": {Key: security.App.Key, Secret: security.Stranger.Secret}, "stranger": security.Stranger} {
		name := b.Workload + "-" + role
		b.Outsiders, outsiders = append(b.Outsiders, name), append(outsiders, b.pool.As(user).Client(name))
	}
	b.Needs[oracle.Rebuffs] = 2
	return outsiders
}

// rebuff has each outsider send and poll. No node may serve it, in whatever state.
func (b *base) rebuff(ctx context.Context, outsiders []*wire.Client) {
	for i, client := range outsiders {
		b.tasks.Go(func() {
			p := &producer{actor: b.actor("outsider", i)}
			p.pace(ctx, 400*time.Millisecond, func() {
				client.Send(ctx, b.Topic, p.fresh(1, call.Message{}))
				client.Receive(ctx, b.work(p.actor), 1)
			})
		})
	}
}
