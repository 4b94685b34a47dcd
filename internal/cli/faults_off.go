//go:build !faults

package cli

import (
	"context"

	"github.com/ferrymq/ferry/internal/node"
)

// buildNote follows the version. The normal build has none.
const buildNote = ""

// hookFaults does nothing: the hooks are compiled only with the tag "faults".
func hookFaults(context.Context, *node.Config) error { return nil }
