package state

import (
	"cmp"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// RunLength is the most messages of one key that a poll may take. It is 0 for a consumer that knows
// nothing of runs.
func (v *View) RunLength(cursor *queue.Cursor, poll *statepb.Lease) int {
	group := v.GroupOf(cursor.Group)
	length := poll.RunLength
	if limit := group.Config.GetOrderBatch(); limit > 0 {
		length = min(cmp.Or(length, limit), limit)
	} else if poll.FifoPush && (!group.AlwaysFifo || cursor.Lite()) {
		// The consumer may have started before the group was FIFO. And a lite one goes on with the
		// run if its handler fails a message and then suspends it.
		return 0
	}
	if v.Root.FeatureLevel < 3 || poll.FifoPush && !group.Config.GetFifo() && !cursor.Lite() {
		return 0
	}
	return int(min(length, poll.MaxMessages))
}
