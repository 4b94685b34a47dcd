// Package timeouts derives a node's timeouts from its election timeout.
package timeouts

import "time"

const (
	// StallFactor is the stall timeout, in election timeouts.
	StallFactor = 20
	// slowestLink is in bytes a second.
	slowestLink = 128 << 10
)

// Set has every timeout of one node.
type Set struct{ Election time.Duration }

// Raft is hashicorp/raft's own election timeout and leader lease. It is only a fallback,
// since the replica detects a dead leader sooner.
func (s Set) Raft() time.Duration { return max(s.Election, min(4*s.Election, time.Second)) }

// LongestBeat is the longest that hashicorp/raft pauses between a heartbeat's answer and the next
// heartbeat. The pause is random, and at least half of that.
func (s Set) LongestBeat() time.Duration { return s.Raft() / 5 }

// RPC bounds a call that a healthy peer answers at once.
func (s Set) RPC() time.Duration { return max(4*s.Election, time.Second) }

// Announcement is how long an announced address is trusted. It spans several rounds of
// announcements, even slow ones.
func (s Set) Announcement() time.Duration { return 8 * s.RPC() }

// Stall is how long a disk or a peer may make no progress before the node acts.
func (s Set) Stall() time.Duration { return StallFactor * s.Election }

// Transfer is the time to add to a call that carries many bytes.
func Transfer(bytes int64) time.Duration { return time.Duration(bytes) * time.Second / slowestLink }
