package admin

import (
	"cmp"
	"context"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	chunkBytes = 256 << 10
	// alivePeriod is the interval of the empty keepalive chunks sent while a backup is prepared.
	alivePeriod  = 200 * time.Millisecond
	defaultStall = 2 * time.Minute
)

// BackupConfig is what RegisterBackups needs.
type BackupConfig struct {
	// Open returns an archive. Its Close must be idempotent, and safe to call during a Read.
	Open func(context.Context, *apipb.BackupRequest) (io.ReadCloser, error)
	// Stall is how long a client may read nothing before its archive is closed. Zero means 2 minutes.
	Stall time.Duration
}

// RegisterBackups adds the Backups service to server. It admits every caller, so a
// secured server must guard it with an interceptor.
func RegisterBackups(server grpc.ServiceRegistrar, config BackupConfig) {
	config.Stall = cmp.Or(config.Stall, defaultStall)
	apipb.RegisterBackupsServer(server, backups(config))
}

type backups BackupConfig

func (b backups) Take(request *apipb.BackupRequest, stream apipb.Backups_TakeServer) error {
	archive, err := b.prepare(request, stream)
	if err == nil {
		defer func() { _ = archive.Close() }() // It was only read.
		err = b.send(archive, stream)
	}
	if err != nil {
		return grpcx.Status(err).Err()
	}
	return nil
}

func (b backups) prepare(request *apipb.BackupRequest, stream apipb.Backups_TakeServer) (io.ReadCloser, error) {
	prepared := make(chan struct{})
	var ticking sync.WaitGroup
	defer ticking.Wait()
	defer close(prepared)
	ticking.Go(func() {
		for {
			select {
			case <-prepared:
				return
			case <-time.After(alivePeriod):
				_ = stream.Send(&apipb.BackupChunk{}) // If it fails, the context has ended.
			}
		}
	})
	return b.Open(stream.Context(), request)
}

func (b backups) send(archive io.ReadCloser, stream apipb.Backups_TakeServer) error {
	// Send has encoded a chunk by the time it returns, so one buffer serves all.
	buffer := make([]byte, chunkBytes)
	for {
		count, err := io.ReadFull(archive, buffer)
		last := err == io.EOF || err == io.ErrUnexpectedEOF //nolint:errorlint // a wrapped one is a failure
		if err != nil && !last {
			return err
		}
		// A blocked Send cannot be interrupted, but closing the archive releases its resources.
		stalled := time.AfterFunc(b.Stall, func() { _ = archive.Close() })
		err = stream.Send(&apipb.BackupChunk{Data: buffer[:count]})
		if !stalled.Stop() && !last {
			return fault.New(apipb.Code_FAILED_PRECONDITION, "the backup was not read for %s, so the node gave it up; write it somewhere faster", b.Stall)
		}
		if err != nil || last {
			return err
		}
	}
}
