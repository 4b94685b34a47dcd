package rows

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/ledger"
)

// fsync measures the disk's sync latency, which every durable send pays at least once.
func fsync(ctx context.Context, t *Trial) error {
	file, err := os.Create(filepath.Join(t.Dir, "probe"))
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	var latencies latencyRecorder
	bodies := ledger.New()
	for number, began := 0, time.Now(); time.Since(began) < t.Duration/3 && ctx.Err() == nil; number++ {
		start := time.Now()
		if _, err := file.Write(bodies.Body(number)); err != nil {
			return err
		}
		if err := syscall.Fdatasync(int(file.Fd())); err != nil {
			return err
		}
		latencies.since(start)
	}
	return t.setLatencies(latencies.read())
}
