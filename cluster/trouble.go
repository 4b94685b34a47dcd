package cluster

import (
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// trouble says what keeps the node from doing its part in a majority. A cause
// comes before the lag that it leads to. It waits for nothing.
func (n *Node) trouble() apipb.Trouble {
	disk := n.disk.report()
	watermark := (disk.Used + disk.Available) / 100 * int64(n.fsm.Settings().GetDiskWatermarkPercent())
	switch {
	case n.leaving.Load():
		return apipb.Trouble_TROUBLE_STOPPING
	case n.disputes.unsettled() || n.witness.wentBack():
		return apipb.Trouble_TROUBLE_DIVERGED
	case n.damaged.Load():
		return apipb.Trouble_TROUBLE_DAMAGED
	case disk.Pressure != peerpb.Pressure_PRESSURE_UNSPECIFIED || disk.Used+disk.Owed >= watermark:
		return apipb.Trouble_TROUBLE_DISK_FULL
	case n.stalled.Load():
		return apipb.Trouble_TROUBLE_DISK_HUNG
	case n.Ready() != nil:
		return apipb.Trouble_TROUBLE_LAGGING
	}
	return apipb.Trouble_TROUBLE_NONE
}
