package cli

import (
	"io"
	"os"
	"strconv"

	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/cli/units"
)

// progress shows long work on stderr. With --json it does so only on a terminal. The
// caller closes it before printing anything else.
func (a *app) progress(label string, amount func(int64) string) *output.Progress {
	if a.json && output.Columns(os.Stderr) == 0 {
		return output.NewProgress(io.Discard, label, amount)
	}
	return output.NewProgress(os.Stderr, label, amount)
}

// inBytes and inItems are the amounts in which progress is shown.
func inBytes(count int64) string { return units.FormatSize(uint64(count)) }
func inItems(count int64) string { return strconv.FormatInt(count, 10) }
