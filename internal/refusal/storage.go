package refusal

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// StateUnreadable fails a read on a node whose storage has failed or is closed.
func StateUnreadable(cause error) error {
	return fault.New(apipb.Code_UNAVAILABLE, "this node cannot read its state (%v); try another", cause)
}

// StateDamaged fails a read that met a corrupt index or KV store.
func StateDamaged(cause error) error {
	return fault.New(apipb.Code_DAMAGED, "this node's copy is damaged (%v); it is repaired from another node, if there is one", cause)
}

// MessageDamaged fails a read that met a corrupt record.
func MessageDamaged(cause error) error {
	return fault.New(apipb.Code_DAMAGED, "this node's copy of a message is damaged (%v); it is repaired from another node, if there is one", cause)
}

// LogClosed fails a read of a commit log that was closed under it.
func LogClosed() error {
	return fault.New(apipb.Code_UNAVAILABLE, "this node is stopping or loading a snapshot; try again")
}

// FiredTimerNotIndexed fails a search that could not locate a fired timer's message.
func FiredTimerNotIndexed(cause error) error {
	return fault.New(apipb.Code_UNAVAILABLE, "a timer that has fired is not in its topic's index (%v); try again", cause)
}

// SearchTimedOut ends a look-up whose caller has stopped waiting.
func SearchTimedOut() error {
	return fault.New(apipb.Code_OVERLOADED, "there was no time to finish the look-up; try again, with a longer timeout")
}

// SearchNeedsIndex ends a look-up that would take too much memory without the index.
func SearchNeedsIndex() error {
	return fault.New(apipb.Code_DISK_FULL, "the leader cannot write its look-up index, and too many messages match to do without it; free space on its volume")
}

// BadPage refuses a page token of a list of messages or transactions.
func BadPage(page string) error { return fault.BadPage(page, "this list") }

// PageOfAnotherTopic refuses a page token from another topic, or from a deleted one of the same name.
func PageOfAnotherTopic(topic string) error {
	return fault.New(apipb.Code_BAD_REQUEST, "the page is of another topic, or %s has been deleted and made again; start from the first page", fault.Quote(topic))
}

// CountTimedOut refuses a count that had to read many timers, as before their chunks are split.
func CountTimedOut() error {
	return fault.New(apipb.Code_UNAVAILABLE, "the timers were not counted in time; try again shortly, or with a longer timeout")
}

// BadTimerPage refuses a page token of a list of timers.
func BadTimerPage(page string) error { return fault.BadPage(page, "a list of timers") }
