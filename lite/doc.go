// Package lite keeps lite topics, which are ordered lists of some of a parent
// topic's messages, and records which clients subscribe to them.
//
// In an exclusive group a lite topic has one owner. Subscribing takes it over,
// and leaves the old owner a tombstone, which stops that client's periodic full
// sync from taking the topic back. A tombstone is indexed by its own age, so it
// expires even if its client is never heard from again.
//
// The package reads no clock and has no lock: the state machine passes the time in and
// serialises every call. A failure of the KV store is left in the store's Err.
//
// All replicated state is in the KV store, so a lite topic costs no file and
// a few bytes of memory. The latest rows reach the store by the next Flush.
// A group or a parent is its id. These values are varints, but for a cohort's names:
//
//	L parent name               a lite topic: first, next, last sent, filed, newest, and any cohort
//	M parent name offset        any other message: its offset in the parent
//	I parent filed name         the lite topics by age
//	I parent filed "" cohort    the same for several, whose names are the value
//	P group name                a group's Progress, without a RunEnd of 0
//
// And these are one or two big-endian integers of eight bytes:
//
//	F parent                    how many lite topics it has
//	S group client name         a subscription: when it was made
//	O group name                how many subscribe; then, if exclusive, the client id
//	C group client              a client: its subscription count, its last change
//	T group client name         a tombstone: when it was made
//	A made group client name    the tombstones by age
//	N                           the counts of all subscriptions and tombstones
package lite
