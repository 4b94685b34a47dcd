package adminclient

import "context"

type contextKey struct{}

// NewContext has client.Connect use c in place of a connection of its own. It is for the CLI, whose
// connection keeps to the given servers, fails at once, and takes any timeout.
func NewContext(ctx context.Context, c *Client) context.Context {
	return context.WithValue(ctx, contextKey{}, c)
}

// FromContext returns the Client of NewContext, or nil.
func FromContext(ctx context.Context) *Client {
	c, _ := ctx.Value(contextKey{}).(*Client)
	return c
}
