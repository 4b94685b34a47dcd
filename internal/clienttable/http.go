package clienttable

import "context"

// HTTPCaller is who made an HTTP request. The admin calls that serve it have no connection of their own.
type HTTPCaller struct{ Address, UserAgent string }

type httpKey struct{}

// WithHTTPCaller marks the calls made for an HTTP request.
func WithHTTPCaller(ctx context.Context, from HTTPCaller) context.Context {
	return context.WithValue(ctx, httpKey{}, from)
}

// HTTPCallerOf returns what WithHTTPCaller was given, if it was called.
func HTTPCallerOf(ctx context.Context) (HTTPCaller, bool) {
	from, found := ctx.Value(httpKey{}).(HTTPCaller)
	return from, found
}
