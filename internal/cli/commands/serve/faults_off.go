//go:build !faults

package serve

import (
	"context"

	"github.com/ferrymq/ferry/internal/server"
)

// BuildNote is a suffix of the version. The normal build has none.
const BuildNote = ""

// hookFaults does nothing: the hooks are compiled only with the tag "faults".
func hookFaults(context.Context, *server.Config) error { return nil }
