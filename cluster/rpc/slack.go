package rpc

import (
	"context"
	"time"
)

// Slack lets a heartbeat wait for those of the node's other Raft groups, and share their message.
type Slack struct {
	// Until is when it must leave.
	Until time.Time
	// Restamp brings the request up to date as it leaves. It runs on any goroutine, and must not
	// block. It may still be running when a call that failed returns.
	Restamp func()
}

type slackKey struct{}

// MayWait returns a context for Peer.Heartbeat. Use it only for a follower that is known to be in
// the leader's term, since any other has to write before it answers.
func MayWait(ctx context.Context, slack Slack) context.Context {
	return context.WithValue(ctx, slackKey{}, slack)
}

// SlackOf is the transport's side of MayWait.
func SlackOf(ctx context.Context) (slack Slack, given bool) {
	slack, given = ctx.Value(slackKey{}).(Slack)
	return slack, given
}
