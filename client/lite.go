package client

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// fullSyncPeriod is how soon subscriptions come back that the cluster has dropped, as after a long outage.
const fullSyncPeriod = 30 * time.Second

// LiteConsumer reads the lite topics that it subscribes to, and no other message of their parent topic.
// It is safe for concurrent use.
type LiteConsumer struct {
	client       *Client
	subscription Subscription
	clientID     string

	// syncing is held through each call, so that a full sync is never older than a change.
	syncing chan struct{}
	names   map[string]struct{}
	running sync.Mutex
}

// LiteConsumer returns a consumer with no lite topics. The Subscription's Topic is their parent.
func (c *Client) LiteConsumer(subscription Subscription) *LiteConsumer {
	return &LiteConsumer{client: c, subscription: subscription, clientID: newClientID(), syncing: make(chan struct{}, 1), names: make(map[string]struct{})}
}

// Subscribe starts each lite topic where the group stopped. In an exclusive group it takes the lite topic
// from its owner.
func (l *LiteConsumer) Subscribe(ctx context.Context, liteTopics ...string) error {
	return public(l.locked(ctx, func() error {
		err := l.sync(ctx, apipb.LiteAction_LITE_ACTION_ADD, liteTopics)
		if err == nil {
			for _, name := range liteTopics {
				l.names[name] = struct{}{}
			}
		}
		return err
	}))
}

// Unsubscribe gets no new message of these lite topics. Those already received are still handled.
func (l *LiteConsumer) Unsubscribe(ctx context.Context, liteTopics ...string) error {
	return public(l.locked(ctx, func() error {
		for _, name := range liteTopics {
			delete(l.names, name)
		}
		return l.sync(ctx, apipb.LiteAction_LITE_ACTION_REMOVE, liteTopics)
	}))
}

// Consume is as Client.Consume. Subscribe may be called before it or while it runs.
func (l *LiteConsumer) Consume(ctx context.Context, handle Handler) error {
	consumer, err := newConsumer(l.client, l.subscription, l.clientID, true, handle)
	if err != nil {
		return err
	} else if !l.running.TryLock() {
		return invalid("this LiteConsumer is consuming already; raise Concurrency for more handlers")
	}
	defer l.running.Unlock()
	return l.client.loop(ctx, func(ctx context.Context) error {
		if err := l.syncAll(ctx); err != nil {
			return err
		}
		ctx, stop := context.WithCancel(ctx)
		var resyncing sync.WaitGroup
		defer resyncing.Wait()
		defer stop()
		resyncing.Go(func() { l.resync(ctx) })
		return consumer.run(ctx)
	})
}

func (l *LiteConsumer) resync(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(fullSyncPeriod):
		}
		if err := l.syncAll(ctx); err != nil && ctx.Err() == nil {
			l.client.logger.Warn("ferry: cannot renew the lite subscriptions", "group", l.subscription.Group, "error", err)
		}
	}
}

func (l *LiteConsumer) syncAll(ctx context.Context) error {
	return l.client.persist(ctx, "subscribe to lite topics", func() error {
		return l.locked(ctx, func() error {
			return l.sync(ctx, apipb.LiteAction_LITE_ACTION_REPLACE, slices.Collect(maps.Keys(l.names)))
		})
	})
}

func (l *LiteConsumer) locked(ctx context.Context, call func() error) error {
	select {
	case l.syncing <- struct{}{}:
		defer func() { <-l.syncing }()
		return call()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *LiteConsumer) sync(ctx context.Context, action apipb.LiteAction, names []string) error {
	_, err := l.client.api.SyncLite(ctx, &apipb.SyncLiteRequest{
		Topic: l.subscription.Topic, Group: l.subscription.Group, ClientId: l.clientID, Action: action, LiteTopics: names,
	})
	return err
}
