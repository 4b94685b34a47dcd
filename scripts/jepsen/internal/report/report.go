// Package report writes a finished run's verdict.json, history.jsonl and report.html. The verdict and the page
// stay small however long the history is, and all client data in them is escaped. The package only reads a Run,
// so its functions are safe for concurrent use.
package report

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// The files that Write makes.
const (
	VerdictFile = "verdict.json"
	HistoryFile = "history.jsonl"
	PageFile    = "report.html"
)

// Run is all that is known of one run.
type Run struct {
	// Command repeats the run.
	Command string
	Seed    uint64
	Nodes   int
	// Healed is when the last fault was lifted and the drain began.
	Started, Healed, Ended time.Time
	Ops                    []history.Op
	Faults                 []history.Span
	Anomalies              []history.Anomaly
	Counters               map[string]float64
}

// Write puts the three files in a folder, which it makes if need be. If one cannot
// be written, the others still are.
func Write(dir string, run Run) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	verdict := newVerdict(run)
	return errors.Join(
		writeFile(filepath.Join(dir, VerdictFile), func(w io.Writer) error {
			encoder := json.NewEncoder(w)
			encoder.SetIndent("", "  ")
			return encoder.Encode(verdict)
		}),
		writeFile(filepath.Join(dir, HistoryFile), func(w io.Writer) error {
			encoder := json.NewEncoder(w)
			for i := range run.Ops {
				if err := encoder.Encode(&run.Ops[i]); err != nil {
					return fmt.Errorf("call %d: %w", run.Ops[i].ID, err)
				}
			}
			return nil
		}),
		writeFile(filepath.Join(dir, PageFile), func(w io.Writer) error { return writePage(w, run, verdict) }),
	)
}

func writeFile(path string, fill func(io.Writer) error) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	buffer := bufio.NewWriterSize(file, 1<<20)
	if err := errors.Join(fill(buffer), buffer.Flush(), file.Close()); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}
