package leader

import (
	"context"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

var errNoCatalog = fault.New(apipb.Code_UNSUPPORTED, "this cluster has no catalog")

// Follow refuses.
func (l *Leader) Follow(context.Context, *apipb.Empty) (*forwardpb.Followed, error) {
	return nil, errNoCatalog
}

// ListOrphans refuses.
func (l *Leader) ListOrphans(context.Context, *apipb.Empty) (*statepb.Adopt, error) {
	return nil, errNoCatalog
}

// FindClaim refuses.
func (l *Leader) FindClaim(context.Context, *apipb.Name) (*statepb.ScheduleClaim, error) {
	return nil, errNoCatalog
}

// CreateClaimedSchedule refuses.
func (l *Leader) CreateClaimedSchedule(context.Context, *forwardpb.ClaimedSchedule) (*apipb.Schedule, error) {
	return nil, errNoCatalog
}
