package server

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

var (
	heldOverdue = gauge("ferry_retention_held_messages", "Messages past a topic's retention that its furthest-behind group has not finished.", "topic", "group")
	dedupWindow = gauge("ferry_dedup_window_seconds", "The setting dedup-window.")
	dedupHeld   = gauge("ferry_dedup_held_seconds", "For how long a send is really remembered.")
)

// retention exports the topics with the most messages held past their retention.
func (out scrape) retention(replica *cluster.Node) {
	holders, _ := replica.FSM().Query().Holders(replica.Now())
	holders = slices.DeleteFunc(holders, func(holder *apipb.Holder) bool { return holder.Overdue == 0 })
	slices.SortStableFunc(holders, func(a, b *apipb.Holder) int { return cmp.Compare(b.Bytes, a.Bytes) })
	for _, holder := range holders[:min(len(holders), worstGroups)] {
		out.emit(heldOverdue, float64(holder.Overdue), holder.Topic, holder.Group)
	}
}

func (out scrape) dedup(replica *cluster.Node) {
	if dedup, err := replica.FSM().Plan().DedupWindow(replica.Now()); err == nil {
		out.emit(dedupWindow, seconds(dedup.WindowMillis))
		out.emit(dedupHeld, seconds(dedup.HeldMillis))
	}
}
