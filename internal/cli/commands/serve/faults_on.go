//go:build faults

package serve

import (
	"context"
	"os"

	"github.com/ferrymq/ferry/internal/cli/faulthook"
	"github.com/ferrymq/ferry/internal/server"
)

// BuildNote is a suffix of the version, so that nobody mistakes this build for a release.
const BuildNote = "+faults (test build)"

// hookFaults injects the faults in the file that FERRY_FAULTS names into a node's clock, commit
// log and KV store.
func hookFaults(ctx context.Context, settings *server.Config) error {
	path := os.Getenv("FERRY_FAULTS")
	if path == "" {
		return nil
	}
	hooks, err := faulthook.Watch(ctx, path, settings.Logger.Named("faults"))
	if err != nil {
		return err
	}
	settings.Tuning.Clock, settings.Tuning.Disk, settings.Tuning.BeforeKVWrite = hooks.Now, hooks, hooks.KeyedWrite
	return nil
}
