package server_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestLongUsersKeepTheirRightsThroughTheSplit(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 3)
	secret := c.AddUser("shop", grant(apipb.Right_RIGHT_SEND, "orders", ""))
	c.Verify()
	ctx, stop := context.WithCancel(t.Context())
	var senders sync.WaitGroup
	defer senders.Wait()
	defer stop()
	var sent atomic.Int64
	for _, n := range c.Nodes {
		shop := signed(connect(t, n.Address, c.TLS()), "shop", secret)
		senders.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				for topic, want := range map[string]codes.Code{"orders": codes.OK, "payroll": codes.PermissionDenied} {
					if _, err := shop.send(t.Context(), topic, &apipb.Message{Id: fmt.Sprint(n.Name, "-", i)}); status.Code(err) != want {
						t.Errorf("a send to %s through %s gave %v", topic, n.Name, err)
					}
				}
				sent.Add(1)
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	awaitMore(c, &sent)
	c.AddShard()
	awaitMore(c, &sent)
	stop()
	senders.Wait()
	if stored := c.Leader().Topic("orders").NextOffset; int64(stored) != sent.Load() {
		t.Fatalf("%d messages were acknowledged, and %d are stored", sent.Load(), stored)
	}
}
