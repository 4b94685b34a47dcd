package broker

import (
	"context"
	"io"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// appliedMethod gives an index at or after that of all that was acknowledged before it.
var appliedMethod = defineRead("applied", func(t *tenure, _ *apipb.Empty) (*statepb.Result, error) {
	return &statepb.Result{Index: t.fsm.Applied()}, nil
})

// Backup returns an archive of this node that holds all that the cluster acknowledged
// before the call. See cluster.Node.Backup.
func (b *Broker) Backup(ctx context.Context, request *apipb.BackupRequest) (io.ReadCloser, error) {
	patience := defaultPatience
	if request.PatienceMs > 0 {
		patience = time.Duration(min(request.PatienceMs, time.Hour.Milliseconds())) * time.Millisecond
	}
	return b.cluster.Backup(ctx, patience, func(ctx context.Context) (uint64, error) {
		applied, err := appliedMethod.call(ctx, b, &apipb.Empty{})
		return applied.GetIndex(), err
	})
}
