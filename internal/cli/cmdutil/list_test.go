package cmdutil

import (
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/cli/output"
)

// countingWriter counts what is written to it.
type countingWriter struct{ bytes int }

func (t *countingWriter) Write(data []byte) (int, error) {
	t.bytes += len(data)
	return len(data), nil
}

type bodyRow struct{ Body string }

func (r bodyRow) Cells() []any { return []any{r.Body} }

func TestLongLargeRowsAreNotAllHeldAtOnce(t *testing.T) {
	const rows, bodyBytes = 6, 3 << 20
	for _, asJSON := range []bool{false, true} {
		var written countingWriter
		env, built := &Env{Out: output.New(&written), JSON: asJSON}, 0
		err := env.PrintRows(env.Out.Table(), RowsOf(make([]int, rows), func(int) bodyRow {
			if built++; built*bodyBytes-written.bytes > 4*bodyBytes {
				t.Errorf("row %d was built with only %d bytes written", built, written.bytes)
			}
			return bodyRow{strings.Repeat("x", bodyBytes)}
		}))
		if err != nil || written.bytes < rows*bodyBytes {
			t.Errorf("wrote %d bytes, and gave %v", written.bytes, err)
		}
	}
}
