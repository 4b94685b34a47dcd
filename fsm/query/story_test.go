package query

import (
	"strings"
	"testing"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestTheHistoriesOfAFullBroadcastGroupFitAReply(t *testing.T) {
	const events = queue.FirstEvents + queue.LastEvents
	history := &apipb.History{}
	for i := range uint32(events) {
		history.Events = append(history.Events, &apipb.Event{Attempt: i + 1, AtMs: 1 << 41, Consumer: strings.Repeat("c", 80)})
	}
	for clients, wantKept := range map[int]int{10: events, 5000: queue.FirstEvents + 1} {
		original := Hit{Found: &apipb.Found{}}
		copies := []Hit{original}
		for range clients {
			original.Fates = append(original.Fates, &apipb.Fate{History: history})
			copies = append(copies, Hit{Found: &apipb.Found{OriginFate: &apipb.Fate{History: history}}})
		}
		fitHistories(copies)
		size := 0
		for _, hit := range copies {
			size += hit.SizeVT()
		}
		got := original.Fates[0].History
		if size > 2*limits.ReplyBytes || len(got.Events) != wantKept || got.Omitted != uint64(events-wantKept) || got.Events[wantKept-1].Attempt != events {
			t.Errorf("%d clients take %d bytes, and one has the history %v", clients, size, got)
		}
	}
}
