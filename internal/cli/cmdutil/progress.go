package cmdutil

import (
	"io"
	"os"

	"github.com/ferrymq/ferry/internal/cli/output"
)

// Progress starts a progress display on stderr. With --json it is shown only on a terminal. Close
// it before printing anything else.
func (env *Env) Progress(label string, amount func(int64) string) *output.Progress {
	if env.JSON && output.Columns(os.Stderr) == 0 {
		return output.NewProgress(io.Discard, label, amount)
	}
	return output.NewProgress(os.Stderr, label, amount)
}
