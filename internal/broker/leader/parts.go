package leader

import (
	"context"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var errNoParts = fault.New(apipb.Code_UNSUPPORTED, "this node cannot read across shards")

// PlanSweep refuses.
func (o overviewer) PlanSweep(context.Context, *apipb.DeadLetterSweep) (*forwardpb.SweepPlan, error) {
	return nil, errNoParts
}

// ListRedriven refuses.
func (o overviewer) ListRedriven(context.Context, *apipb.DeadLetterSelection) (*forwardpb.Names, error) {
	return nil, errNoParts
}

// ReadFigures refuses.
func (o overviewer) ReadFigures(context.Context, *forwardpb.FiguresRequest) (*forwardpb.Figures, error) {
	return nil, errNoParts
}

// CountHolders refuses.
func (o overviewer) CountHolders(context.Context, *forwardpb.Holders) (*forwardpb.Holders, error) {
	return nil, errNoParts
}

// ReadRows refuses.
func (o overviewer) ReadRows(context.Context, *forwardpb.RowsRequest) (*forwardpb.Rows, error) {
	return nil, errNoParts
}
