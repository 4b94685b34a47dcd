package broker

import (
	"crypto/rand"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// chorePeriod is how often the leader looks for last attempts and tombstones
	// that have run out. Looking proposes nothing.
	chorePeriod = 50 * time.Millisecond
	// Lite and broadcast clients are many, so they are checked less often.
	livenessPeriod  = time.Second
	retentionPeriod = 250 * time.Millisecond
)

func (t *tenure) driveTimers() {
	for t.active.Err() == nil {
		now := t.cluster.Now()
		fire, settle, again, err := t.fsm.DueTimers(now)
		switch {
		case err != nil:
			return // Storage failed, and the process is ending.
		case fire == nil:
			t.pause(time.Duration(again-now)*time.Millisecond, t.fsm.TimersWake())
		default:
			t.decide(&statepb.Command{Kind: &statepb.Command_Fire{Fire: fire}})
			settle()
		}
	}
}

func (t *tenure) enforceRetention() {
	for full := false; t.active.Err() == nil && (full || t.pause(retentionPeriod, nil)); {
		full = false
		if expire, _ := t.fsm.DueExpiry(t.cluster.Now()); expire != nil {
			// Going again at once for a few messages would be a write for each send.
			result := t.decide(&statepb.Command{Kind: &statepb.Command_Expire{Expire: expire}})
			full = result.GetCount() >= limits.Batch || result.GetUnfinished() || len(expire.TopicIds) > 100
		}
	}
}

func (t *tenure) doChores() {
	if !t.openingCleanup() {
		return
	}
	checkedAt := time.Now()
	for busy := false; t.active.Err() == nil && (busy || t.pause(chorePeriod, nil)); {
		var (
			silent func(group, clientID string) bool
			gone   []uint64
		)
		if time.Since(checkedAt) >= livenessPeriod {
			checkedAt = time.Now()
			timeout := time.Duration(t.fsm.Settings().GetLiteSubscriptionTimeoutMs()) * time.Millisecond
			broadcastTimeouts, _ := t.fsm.BroadcastTimeouts()
			t.clients.discountStall(livenessPeriod)
			t.clients.forgetSilent(timeout, broadcastTimeouts)
			silent = t.clients.silentFor(timeout)
			gone, _ = t.fsm.SilentClients(t.cluster.Now(), t.clients.losesPlace)
		}
		// An error means that storage failed, and then there is no command.
		deadLetter, _ := t.fsm.DueDeadLetters(t.cluster.Now())
		cleanup, _ := t.fsm.DueCleanup(t.cluster.Now(), silent)
		if len(gone) > 0 {
			cleanup = &statepb.Cleanup{Lapsed: cleanup.GetLapsed(), SilentClients: gone}
		}
		if deadLetter != nil {
			t.decide(&statepb.Command{Kind: &statepb.Command_DeadLetter{DeadLetter: deadLetter}})
		}
		if cleanup != nil {
			t.decide(&statepb.Command{Kind: &statepb.Command_Cleanup{Cleanup: cleanup}})
		}
		if len(cleanup.GetLapsed()) > 0 || len(gone) > 0 {
			checkedAt = time.Time{} // One command may not have held them all.
		}
		busy = deadLetter != nil || cleanup != nil
	}
}

// openingCleanup is each new leader's first command. Only in a new cluster,
// where it brings the key for handles, do calls wait for it.
func (t *tenure) openingCleanup() bool {
	cleanup := &statepb.Cleanup{}
	if len(t.fsm.HandleKey()) > 0 {
		close(t.ready)
	} else {
		cleanup.HandleKey = make([]byte, 32)
		rand.Read(cleanup.HandleKey)
	}
	for t.decide(&statepb.Command{Kind: &statepb.Command_Cleanup{Cleanup: cleanup}}) == nil {
		if t.active.Err() != nil {
			return false
		}
	}
	if cleanup.HandleKey != nil {
		close(t.ready)
	}
	return true
}
