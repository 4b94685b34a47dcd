package leader

import (
	"crypto/rand"
	"time"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// cleanupPeriod is how often the leader looks for expired last attempts and tombstones.
	// Looking proposes nothing.
	cleanupPeriod = 50 * time.Millisecond
	// Lite and broadcast clients are many, so they are checked less often.
	livenessPeriod  = time.Second
	retentionPeriod = 250 * time.Millisecond
	releasePeriod   = 250 * time.Millisecond
	// These are the fewest messages that pacing leaves a command. Expiry shares them among its
	// topics, and must still reach limits.Batch when half go to idle lite topics.
	leastDeadLetters = 100
	leastExpired     = 2048
)

// loops is the leader's periodic work. Each loop asks the state machine what is due, proposes
// that, and returns when the term ends. Where a loop ignores an error, storage has failed and
// the process is ending.
type loops struct {
	*term
	sessions   *sessions
	foreground *foreground
	// ready is closed once the state has the key that signs handles.
	ready chan<- struct{}
}

// fireTimers moves due timers into their topics.
func (l *loops) fireTimers() {
	for l.active.Err() == nil {
		now := l.shard.Now()
		fire, settle, again, err := l.fsm.Plan().DueTimers(now)
		switch {
		case err != nil:
			return
		case fire == nil:
			l.sleep(time.Duration(again-now)*time.Millisecond, l.fsm.Plan().TimersWake())
		default:
			l.proposeOwn(&statepb.Command{Kind: &statepb.Command_Fire{Fire: fire}})
			settle()
		}
	}
}

// proposePaced proposes a background command. A cluster below feature level 3 gets no limit,
// since its older nodes would ignore that.
func (l *loops) proposePaced(pace *pacer, command *statepb.Command, limit *uint32) (result *statepb.Result) {
	pace.run(func(allowed uint32) uint32 {
		if limit != nil && l.fsm.ClusterLevel() >= 3 {
			*limit = allowed
		}
		result = l.proposeOwn(command)
		return result.GetCount()
	})
	return result
}

func (l *loops) enforceRetention() {
	pace := &pacer{foreground: l.foreground, least: leastExpired, most: fsm.ExpireMessages, feed: &l.foreground.sent}
	for more := false; pace.await(l.active) && (more || l.sleep(retentionPeriod, nil)); {
		more = false
		if expire, _ := l.fsm.Plan().DueExpiry(l.shard.Now()); expire != nil {
			// Only a full batch is followed at once by another, or each send would cost a write.
			result := l.proposePaced(pace, &statepb.Command{Kind: &statepb.Command_Expire{Expire: expire}}, &expire.Limit)
			more = result.GetCount() >= limits.Batch || result.GetUnfinished() || len(expire.TopicIds) > 100
		}
	}
}

// releaseLeases ends the leases of push consumers that have gone.
func (l *loops) releaseLeases() {
	for more := false; l.active.Err() == nil && (more || l.sleep(releasePeriod, nil)); {
		leave, _ := l.fsm.Plan().DueLeave(l.sessions.losesLeases)
		if more = leave != nil; more {
			l.proposeOwn(&statepb.Command{Kind: &statepb.Command_Leave{Leave: leave}})
		}
	}
}

// cleanUp dead-letters the messages whose last attempt has expired, and drops expired
// tombstones and silent clients.
func (l *loops) cleanUp() {
	if !l.firstCleanup() {
		return
	}
	checkedAt := time.Now()
	letters := &pacer{foreground: l.foreground, least: leastDeadLetters, most: fsm.DeadLetterMessages, feed: &l.foreground.leased}
	rows := &pacer{foreground: l.foreground}
	for more := false; letters.await(l.active) && rows.await(l.active) && (more || l.sleep(cleanupPeriod, nil)); {
		var (
			silent func(group, clientID string) bool
			gone   []uint64
		)
		if time.Since(checkedAt) >= livenessPeriod {
			checkedAt = time.Now()
			timeout := time.Duration(l.fsm.Settings().GetLiteSubscriptionTimeoutMs()) * time.Millisecond
			broadcastTimeouts, _ := l.fsm.Plan().BroadcastTimeouts()
			l.sessions.discountStall(livenessPeriod)
			l.sessions.removeSilent(timeout, broadcastTimeouts)
			silent = l.sessions.silentFor(timeout)
			gone, _ = l.fsm.Plan().SilentClients(l.shard.Now(), l.sessions.losesMembership)
		}
		deadLetter, _ := l.fsm.Plan().DueDeadLetters(l.shard.Now())
		cleanup, _ := l.fsm.Plan().DueCleanup(l.shard.Now(), silent)
		if len(gone) > 0 {
			cleanup = &statepb.Cleanup{Lapsed: cleanup.GetLapsed(), SilentClients: gone}
		}
		if deadLetter != nil {
			l.proposePaced(letters, &statepb.Command{Kind: &statepb.Command_DeadLetter{DeadLetter: deadLetter}}, &deadLetter.Limit)
		}
		if cleanup != nil {
			l.proposePaced(rows, &statepb.Command{Kind: &statepb.Command_Cleanup{Cleanup: cleanup}}, nil)
		}
		if len(cleanup.GetLapsed()) > 0 || len(gone) > 0 {
			checkedAt = time.Time{} // One command may not have held every silent client.
		}
		more = deadLetter != nil || cleanup != nil
	}
}

// firstCleanup proposes each new leader's first command, and reports whether it was applied.
// Calls wait for it only in a new cluster, where it brings the key that signs handles.
func (l *loops) firstCleanup() bool {
	cleanup := &statepb.Cleanup{}
	if len(l.fsm.HandleKey()) > 0 {
		close(l.ready)
	} else {
		cleanup.HandleKey = make([]byte, 32)
		rand.Read(cleanup.HandleKey)
	}
	for l.proposeOwn(&statepb.Command{Kind: &statepb.Command_Cleanup{Cleanup: cleanup}}) == nil {
		if l.active.Err() != nil {
			return false
		}
	}
	if cleanup.HandleKey != nil {
		close(l.ready)
	}
	return true
}
