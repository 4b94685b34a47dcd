package grpcx

import (
	"context"

	"google.golang.org/grpc/metadata"
)

// Header returns the first value of one of a call's headers, or "".
func Header(ctx context.Context, name string) string {
	if values := metadata.ValueFromIncomingContext(ctx, name); len(values) > 0 {
		return values[0]
	}
	return ""
}
