// Package call defines the requests and replies in a history. It is all that the recording client and the
// checkers share. A recorded value is immutable, so any goroutine may read it.
package call

import (
	"slices"
	"time"
)

// NoOffset is the offset of a message that has not entered its topic.
const NoOffset = -1

// Message is a message as it was sent, or as it came back.
type Message struct {
	// ID identifies the message in the history. The broker sees WireID(ID).
	ID string `json:"id"`
	// Sum is a checksum of the body, tag, keys and properties.
	Sum uint64 `json:"sum"`
	// Group is its message group, and Lite its lite topic.
	Group string `json:"group,omitempty"`
	Lite  string `json:"lite,omitempty"`
	// Due is a whole millisecond.
	Due time.Time `json:"due,omitzero"`
	// Half marks a transaction's half message, which waits for a commit.
	Half bool `json:"half,omitempty"`
	// The remaining fields are set only in sends. An empty Tag or Key is generated at random.
	Tag      string `json:"tag,omitempty"`
	Key      string `json:"key,omitempty"`
	Priority int    `json:"priority,omitempty"`
	// Replace cancels the pending timers that have its Key.
	Replace bool `json:"replace,omitempty"`
	// FirstKey, if set, comes before Key, and so chooses a timer's shard.
	FirstKey string `json:"first_key,omitempty"`
	// ContentID, if set, seeds the content in place of ID.
	ContentID string `json:"like,omitempty"`
}

// Send is answered by a []Receipt, one for each message.
type Send struct {
	Topic    string    `json:"topic"`
	Messages []Message `json:"messages"`
}

// Receipt is the broker's result for one message of a send. The protocol does not say which shard has it.
type Receipt struct {
	Offset      int64  `json:"offset"`
	Handle      string `json:"handle,omitempty"`
	Transaction string `json:"transaction,omitempty"`
}

// Receive is answered by a []Delivery.
type Receive struct {
	Topic string `json:"topic"`
	Group string `json:"group"`
	// Invisible is the lease. For a push consumer it is a lower bound.
	Invisible time.Duration `json:"invisible"`
	Push      bool          `json:"push,omitempty"`
	Filter    Filter        `json:"filter,omitzero"`
}

// Filter selects messages by tag. A filter with no tags selects all.
type Filter struct {
	Tags []string `json:"tags"`
	// SQL sends the filter as an SQL92 condition.
	SQL bool `json:"sql,omitempty"`
}

// Matches reports whether the filter selects a sent message.
func (f Filter) Matches(m Message) bool { return len(f.Tags) == 0 || slices.Contains(f.Tags, m.Tag) }

// Delivery is one message under one lease.
type Delivery struct {
	Message
	// Shard is the one that the handle names.
	Shard uint32 `json:"shard,omitempty"`
	// Offset counts within the lite topic, if there is one, and else within the shard.
	Offset  int64 `json:"offset"`
	Attempt int   `json:"attempt"`
	// Stored is in cluster time.
	Stored time.Time `json:"stored"`
	Handle string    `json:"-"`
}

// Lease returns the delivery's identity.
func (d Delivery) Lease() Lease {
	return Lease{ID: d.ID, Shard: d.Shard, Offset: d.Offset, Attempt: d.Attempt, Handle: d.Handle}
}

// Lease identifies a delivery. Offset distinguishes redriven copies, and Handle distinguishes deliveries that
// share an attempt number.
type Lease struct {
	ID      string `json:"id"`
	Shard   uint32 `json:"shard,omitempty"`
	Offset  int64  `json:"offset"`
	Attempt int    `json:"attempt"`
	Handle  string `json:"-"`
}

// Crash records a push consumer's death, with the leases of its last poll that it never answered.
type Crash struct {
	Held []Lease `json:"held"`
}

// Leave takes the caller out of a broadcast group.
type Leave struct {
	Group string `json:"group"`
}

// Redrive is answered by a []string, the ids that were redriven. With no IDs it asks for all.
type Redrive struct {
	IDs []string `json:"ids,omitempty"`
}

// Ack is answered by a []AckResult, one for each lease.
type Ack struct {
	Topic  string  `json:"topic"`
	Group  string  `json:"group"`
	Leases []Lease `json:"leases"`
}

// AckResult is the result of an ack for one lease.
type AckResult string

// An ack's results.
const (
	Acked AckResult = "acked"
	// AckStale means that this lease has not acked its message, and never will.
	AckStale   AckResult = "stale"
	AckUnknown AckResult = "unknown"
)

// Extend moves the end of a lease.
type Extend struct {
	Topic     string        `json:"topic"`
	Group     string        `json:"group"`
	Lease     Lease         `json:"lease"`
	Invisible time.Duration `json:"invisible"`
	// Suspend uses no attempt, and returns the Rest of the lease's run.
	Suspend bool    `json:"suspend,omitempty"`
	Rest    []Lease `json:"rest,omitempty"`
}

// Cancel recalls a timer.
type Cancel struct {
	ID string `json:"id"`
}

// CancelKey recalls every pending timer that has a key.
type CancelKey struct {
	Key string `json:"key"`
}

// Reschedule moves a timer.
type Reschedule struct {
	ID  string    `json:"id"`
	Due time.Time `json:"due"`
}

// End commits or rolls back.
type End struct {
	ID     string `json:"id"`
	Commit bool   `json:"commit"`
}

// CheckBack is the broker's transaction check on a half message.
type CheckBack struct {
	Message     Message `json:"message"`
	Transaction string  `json:"transaction"`
}

// Action is a way to change lite subscriptions.
type Action string

// The actions.
const (
	Subscribe   Action = "subscribe"
	Unsubscribe Action = "unsubscribe"
	FullSync    Action = "full-sync"
)

// Sync changes the caller's lite subscriptions.
type Sync struct {
	Action Action   `json:"action"`
	Names  []string `json:"names"`
}

// Count asks how much is outstanding, and is answered by an int.
type Count struct {
	Of    Outstanding `json:"of"`
	Topic string      `json:"topic"`
	Group string      `json:"group,omitempty"`
}

// Outstanding is what a Count counts.
type Outstanding string

// What can be counted. OpenTransactions excludes parked transactions.
const (
	Backlog          Outstanding = "backlog"
	PendingTimers    Outstanding = "pending timers"
	OpenTransactions Outstanding = "open transactions"
)

// Refusal is the reply of a definite failure that reveals something about the broker's state.
type Refusal string

// The refusals.
const (
	Stale         Refusal = "stale handle"
	NotPending    Refusal = "not pending"
	Decided       Refusal = "decided otherwise"
	NoTransaction Refusal = "no such transaction"
	UnknownUser   Refusal = "unknown user or wrong secret"
	Forbidden     Refusal = "no permission"
	IDTaken       Refusal = "id taken"
	Exists        Refusal = "exists"
	Missing       Refusal = "no such topic or group"
)

// DeadLetters names a group's dead-letter topic.
func DeadLetters(group string) string { return "%DLQ%" + group }
