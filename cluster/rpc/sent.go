package rpc

import "context"

type sentKey struct{}

// OnSent returns a context for Peer.Append. The transport calls sent once no later append to that
// peer can overtake this one, so the caller may make the next without waiting for the answer. An
// append that fails may return without that call.
func OnSent(ctx context.Context, sent func()) context.Context {
	return context.WithValue(ctx, sentKey{}, sent)
}

// NoteSent is the transport's side of OnSent.
func NoteSent(ctx context.Context) {
	if sent, wanted := ctx.Value(sentKey{}).(func()); wanted {
		sent()
	}
}
