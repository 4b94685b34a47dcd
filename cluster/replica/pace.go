package replica

import (
	"context"
	"io"
)

// pacedBytes keeps each wait short, even at a low rate that many transfers share.
const pacedBytes = 64 << 10

// Pace waits until a leader may send some more bytes of a snapshot to a learner.
type Pace func(ctx context.Context, bytes int) error

// SetPace slows the snapshots that this replica sends to learners. A voter's are never slowed.
func (r *Replica) SetPace(pace Pace) { r.core.pace.Store(&pace) }

// Copied is how many bytes of snapshots this leader has sent a follower.
func (l *Leader) Copied(id string) uint64 { return l.followers.get(id).copied.Load() }

// snapshotReader counts and paces a file on its way to a follower.
type snapshotReader struct {
	link
	file io.Reader
}

func (r snapshotReader) Read(buffer []byte) (int, error) {
	pace := r.pace.Load()
	if pace != nil && r.leader.running.configuration().Voters().Has(r.id) {
		pace = nil
	} else if pace != nil {
		buffer = buffer[:min(len(buffer), pacedBytes)]
	}
	length, err := r.file.Read(buffer)
	r.follower.copied.Add(uint64(length))
	if pace != nil && err == nil {
		// A learner that needs another snapshot was outrun by the load, so each one goes twice as fast.
		err = (*pace)(r.leader.ctx, length>>r.follower.snapshots.Load())
	}
	return length, err
}
