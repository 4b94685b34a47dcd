package cmdutil

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
)

// ParseProperties reads the values of --property.
func ParseProperties(pairs []string) (map[string]string, error) {
	properties := map[string]string{}
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		if !found || key == "" {
			return nil, Usagef("--property: %s is not K=V, as in region=eu", fault.Quote(pair))
		}
		if _, twice := properties[key]; twice {
			return nil, Usagef("--property: %s is there twice; keep one", fault.Quote(key))
		}
		properties[key] = value
	}
	return properties, nil
}

// ReadBody reads the file of --body-file, and refuses one of over limit bytes.
func ReadBody(ctx context.Context, env *Env, path string, limit int) ([]byte, error) {
	return ReadInput(ctx, env, path, func(file io.Reader) ([]byte, error) {
		body, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
		if len(body) > limit {
			return nil, fmt.Errorf("it is over the limit of %d bytes for a body; send less, or send a reference to it", limit)
		}
		return body, err
	})
}
