package client

import (
	"context"
	"sync/atomic"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// replaceGate holds back messages that replace until every node is known to be at feature level 3.
// An older node would store them, and cancel nothing. A cluster's level never falls.
type replaceGate struct{ open atomic.Bool }

func (g *replaceGate) pass(ctx context.Context, api *adminclient.Client) error {
	if g.open.Load() {
		return nil
	}
	identity, err := api.Identify(ctx, &apipb.Empty{})
	if err != nil {
		return err
	}
	level := identity.GetMember().GetFeatureLevel()
	for _, member := range identity.Members {
		level = min(level, member.FeatureLevel)
	}
	if level < 3 {
		return limits.NeedsLevel3("replacing a key's timers", level)
	}
	g.open.Store(true)
	return nil
}
