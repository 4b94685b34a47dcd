package replica

import (
	"slices"
	"time"
)

// The pause after a large send is largePauseFactor times as long as the send took, up to maxLargePause.
const (
	largePauseFactor = 4
	maxLargePause    = 250 * time.Millisecond
)

// largeSends shares the log between small sends and those that are larger than an entry. Nothing
// passes a large entry once it is in the log. So when one has delayed a small send, the next waits
// here until the small ones have had the log for longer. Without small sends, none waits.
// The proposer's lock guards it.
type largeSends struct {
	// waiting also has the requests that must follow one that waits.
	waiting      []queuedRequest
	waitingBytes int
	// out counts the large sends that have been released, and are not applied.
	out int
	// delaying says that a small send has come while some were out, and delayed the same of the last to finish.
	delaying, delayed bool
	resumeAt          time.Time
}

func (r queuedRequest) isLarge() bool { return r.class == Send && r.bytes > entryBytes }

// hold sees each new request, and reports whether it has taken it.
func (l *largeSends) hold(next queuedRequest) bool {
	if next.isLarge() || next.after != 0 && slices.ContainsFunc(l.waiting, func(held queuedRequest) bool { return held.token == next.after }) {
		l.waiting = append(l.waiting, next)
		l.waitingBytes += next.bytes
		return true
	}
	l.delaying = l.delaying || l.out > 0 && next.class == Send
	return false
}

// release returns the next request that may go. Otherwise it may give a time after which to ask again.
func (l *largeSends) release() (_ queuedRequest, released bool, wait time.Duration) {
	if len(l.waiting) == 0 {
		return queuedRequest{}, false, 0
	}
	next := l.waiting[0]
	if next.isLarge() {
		if wait = max(time.Until(l.resumeAt), 0); wait > 0 || l.out > 0 && (l.delaying || l.delayed) {
			return queuedRequest{}, false, wait
		}
		l.out++
	}
	l.waiting = slices.Delete(l.waiting, 0, 1)
	l.waitingBytes -= next.bytes
	return next, true, 0
}

// finish follows each large send that was released. Took is how long it held up the log.
func (l *largeSends) finish(took time.Duration) {
	if l.out--; l.out > 0 {
		return
	}
	if l.delayed, l.delaying = l.delaying, false; l.delayed {
		l.resumeAt = time.Now().Add(min(largePauseFactor*took, maxLargePause))
	}
}
