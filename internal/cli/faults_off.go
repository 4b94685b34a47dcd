//go:build !faults

package cli

import (
	"context"

	"github.com/ferrymq/ferry/internal/server"
)

// buildNote follows the version. The normal build has none.
const buildNote = ""

// hookFaults does nothing: the hooks are compiled only with the tag "faults".
func hookFaults(context.Context, *server.Config) error { return nil }
