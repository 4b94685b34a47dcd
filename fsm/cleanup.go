package fsm

import (
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/lite"
)

// cleanupRows bounds each kind of thing that one cleanup drops. Replicas must agree on it.
const cleanupRows = 4096

// cleanup goes by the entry's time, so every replica drops the same things at
// the same index.
func (f *FSM) cleanup(command *statepb.Cleanup, result *statepb.Result) {
	if len(f.root.HandleKey) == 0 {
		f.root.HandleKey = command.HandleKey
		f.publishCluster()
	}
	for _, lapsed := range command.Lapsed {
		if f.lites.Lapse(lite.Client{Group: lapsed.GroupId, ID: lapsed.ClientId}, lapsed.Changed, f.root.Clock) {
			result.Count++
		}
	}
	for _, id := range command.SilentClients {
		if client := f.audience.byID[id]; client != nil {
			f.dropClient(client, leftBySilence)
			result.Count++
		}
	}
	result.Count += uint32(f.lites.Expire(f.liteExpiredBy(f.root.Clock), cleanupRows))
	f.timers.Forget(f.cancelMemory(f.root.Clock))
	f.recent.Forget(f.recentExpiredBy(f.root.Clock), cleanupRows)
	f.expireMemos()
	f.metrics.Cleanups.Inc()
}

// liteExpiredBy is the latest time that is a full lite timeout before clock.
func (f *FSM) liteExpiredBy(clock int64) int64 {
	return clock - f.root.Settings.GetLiteSubscriptionTimeoutMs()
}

// recentExpiredBy is the latest time that is a full cancel-memory before clock.
func (f *FSM) recentExpiredBy(clock int64) int64 {
	return clock - f.root.Settings.GetCancelMemoryMs() - 1
}
