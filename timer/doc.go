// Package timer keeps delayed messages until they are due, to the millisecond.
// A pending timer is on disk, and Fire or a cancel removes it in the same step
// that returns it, so none fires twice, and none both fires and is cancelled.
//
// The package reads no clock and has no lock: the state machine passes the time in and
// serialises every call. A failure of the KV store is left in the store's Err.
//
// Two kinds of state live here. The replicated kind is in the KV store, and
// alone decides what a command does. Keys are on the left, and values are
// varints but for the tokens, which each end in a zero byte:
//
//	m topic due position      | length | tag | token ...    a pending timer
//	k topic token position    | due | length | tokens       the same, by key
//	f number                  | topic | position token ...  k rows whose timers have fired
//	p topic position          | due                         pending or fired
//	n topic                   | pending | bytes | due | position | paused
//	x era h position          | when                        cancelled by handle
//	x era k topic token       | when | count                cancelled by key
//	e                         | first | last | ...          the eras
//	e c                       | begun | cut | chapter ...   the cancel log, for look-ups
//	e c chapter position      | when | cause | at | due     one of its cancels
//
// A token stands for a message key. A record's position never changes and is never reused, so
// it identifies the timer. A p row lasts until its timer is cancelled or retention deletes the
// message, so it also tells compaction that the record is live. A lane is one topic's timers,
// and its n row has the first that is pending. Paused is 1, or 2 if a restore holds the lane.
// An era is a time bucket of remembered cancels. A k row that an f row lists is stale: every
// lookup by key passes over it, until DropStaleKeys deletes both.
//
// The local kind is the timing wheel: the next second's timers, bounded by count, and for each
// lane a cursor for how far it has loaded and a cursor for how far it has fired. The wheel
// only tells the leader when to propose a fire command, and for how many timers. After a
// truncation, the correction hook, Correct, repairs it. If that were missed, Plan would find
// the same inconsistency by checking the lane's first timer. A key's floor and a lane's gaps are
// local too. They only let a scan skip ranges that hold nothing but tombstones.
//
// A lane's chunks are local as well. Each counts a range of about a thousand timers, so that a Counter
// need not read them all. They are stored so that a restart need not, and the state hash leaves them out:
//
//	o topic number            | first due | position | width | last position | count ...
package timer
