package raftstore

import "sync/atomic"

// Activity counts disk operations for a watchdog.
type Activity struct {
	begun, ended atomic.Uint64
}

// Begin notes the start of an operation.
func (a *Activity) Begin() { a.begun.Add(1) }

// End notes that an operation has returned.
func (a *Activity) End() { a.ended.Add(1) }

// Sample returns how many operations have ended, and whether any is running.
func (a *Activity) Sample() (ended uint64, busy bool) {
	ended = a.ended.Load()
	return ended, a.begun.Load() > ended
}
