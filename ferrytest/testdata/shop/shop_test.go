package shop

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/ferrytest"
)

func TestOnlyAnUnpaidOrderIsCancelled(t *testing.T) {
	broker := ferrytest.Start(t)
	c := broker.Client()
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	if err := errors.Join(Order(ctx, c, "order-41"), Order(ctx, c, "order-42"), Pay(ctx, c, "order-41")); err != nil {
		t.Fatal(err)
	}

	broker.Advance(30 * time.Minute)

	if err := Pay(ctx, c, "order-42"); !errors.Is(err, client.ErrNotPending) {
		t.Errorf("a late payment gave %v", err)
	}
	var cancelled []string
	err := CancelUnpaid(ctx, c, func(id string) {
		cancelled = append(cancelled, id)
		stop()
	})
	if err != nil || !slices.Equal(cancelled, []string{"order-42"}) {
		t.Errorf("cancelled %v: %v", cancelled, err)
	}
}
