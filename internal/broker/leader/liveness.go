package leader

import (
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// reconnectTime is how long a member stays when its connections ended through no act of its
	// own, as with a node's death. A client may take 30 s to learn its new route, and 30 s more to send a heartbeat.
	reconnectTime = 65 * time.Second
	// departedSurveys is how many surveys in a row must miss a member that has departed.
	departedSurveys = 2

	// lockLife outlasts one missed renewal.
	lockLife = 60 * time.Second
	// departedLockLife is for a holder that has left its group. A client trusts a lock for 30 s
	// from the reply, for which it waits at most 1 s.
	departedLockLife = 32 * time.Second
)

// MemberKey stands for one member of one group in a forwardpb.Attendance.
func MemberKey(group, clientID, user string) uint64 {
	var digest xxhash.Digest
	digest.Reset()
	for _, part := range [...]string{group, "\x00", clientID, "\x00", user} {
		_, _ = digest.WriteString(part) // It never fails.
	}
	return digest.Sum64()
}

// absence is how long a member has been connected to no node that answers.
type absence struct {
	surveys int
	length  time.Duration
	// departed says that some node saw the client go.
	departed bool
}

// extend adds a survey that missed the member, some time after the last survey.
func (a absence) extend(elapsed time.Duration, departed bool) absence {
	if a.surveys > 0 {
		// A leader that was frozen could hear nobody.
		a.length += min(elapsed, 3*surveyPeriod)
	}
	a.surveys, a.departed = a.surveys+1, a.departed || departed
	return a
}

func (a absence) final() bool {
	return a.departed && a.surveys >= departedSurveys || a.length >= reconnectTime
}

// indexTimes remembers by when this leader had applied each log index, on the monotonic clock.
// So to a new leader every lock is new, whatever the wall clocks have done.
type indexTimes struct{ marks []indexMark }

type indexMark struct {
	index uint64
	at    time.Time
}

// note takes an index that was applied before now.
func (t *indexTimes) note(index uint64, now time.Time) {
	for len(t.marks) > 1 && now.Sub(t.marks[1].at) >= lockLife {
		t.marks = t.marks[1:]
	}
	t.marks = append(t.marks, indexMark{index, now})
}

// expiry returns the command that frees the locks whose time is up.
func (t *indexTimes) expiry(now time.Time) *statepb.ExpireLocks {
	command := &statepb.ExpireLocks{}
	for _, mark := range t.marks {
		if now.Sub(mark.at) >= lockLife {
			command.Through = mark.index
		}
		if now.Sub(mark.at) >= departedLockLife {
			command.DepartedThrough = mark.index
		}
	}
	return command
}
