package refusal

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// TimerWording says, for each reason, why a timer cannot be cancelled or rescheduled.
type TimerWording map[statepb.NotPending]string

// NotPending is the wording that callers get.
var NotPending = TimerWording{
	statepb.NotPending_NOT_PENDING_FIRED:         "the timer is not pending: it has fired",
	statepb.NotPending_NOT_PENDING_CANCELLED:     "the timer is not pending: it was cancelled",
	statepb.NotPending_NOT_PENDING_FORGOTTEN:     "the timer is not pending: it fired or was cancelled some time ago",
	statepb.NotPending_NOT_PENDING_TOPIC_DELETED: "the timer is not pending: its topic was deleted, with all its timers",
	statepb.NotPending_NOT_PENDING_KEY_UNUSED: "no pending timer has the key: any that had it has fired, " +
		"or was cancelled otherwise or before cancel-memory; see `ferry timer list`",
}

// LevelTwoNotPending is a stored format, and must not change. Below feature level 3 the
// idempotency cache holds these sentences, and the state hash covers them.
var LevelTwoNotPending = TimerWording{
	statepb.NotPending_NOT_PENDING_FIRED:         "the timer is not pending: it has fired",
	statepb.NotPending_NOT_PENDING_FORGOTTEN:     "the timer is not pending: it fired or was cancelled some time ago",
	statepb.NotPending_NOT_PENDING_TOPIC_DELETED: "the timer is not pending: its topic was deleted",
	statepb.NotPending_NOT_PENDING_KEY_UNUSED: "no pending timer has the key: any that had it has fired, " +
		"or was cancelled otherwise or before cancel-memory; see `ferry timer list`",
}

// Fault words a reason. It returns nil for 0, which means success.
func (w TimerWording) Fault(why statepb.NotPending) *apipb.Fault {
	if why == 0 {
		return nil
	}
	return &apipb.Fault{Code: apipb.Code_NOT_PENDING, Message: w[why]}
}

// Reason undoes Fault. A sentence that it does not know counts as a forgotten timer.
func (w TimerWording) Reason(worded *apipb.Fault) statepb.NotPending {
	for why, sentence := range w {
		if sentence == worded.Message {
			return why
		}
	}
	return statepb.NotPending_NOT_PENDING_FORGOTTEN
}

// TimerNotPending refuses to reschedule a timer.
func TimerNotPending(why statepb.NotPending) error { return fault.Decode(NotPending.Fault(why)) }

// NoTimerToMove refuses to reschedule a key.
func NoTimerToMove() error {
	return fault.New(apipb.Code_NOT_PENDING, "no pending timer has the key: any that had it has fired or was cancelled; set one with `ferry send --replace`")
}
