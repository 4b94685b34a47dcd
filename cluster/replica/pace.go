package replica

import (
	"context"
	"io"
)

// pacedBytes keeps each wait short, even at a low rate that many transfers share.
const pacedBytes = 64 << 10

// Pace waits until a leader may send some more bytes to a learner.
type Pace func(ctx context.Context, bytes int) error

// SetPace slows the copies that this replica sends to learners. A voter's are never slowed.
func (r *Replica) SetPace(pace Pace) { r.core.pace.Store(&pace) }

// Copied is how many bytes of snapshots and entries this leader has sent a follower.
func (l *Leader) Copied(id string) uint64 { return l.followers.get(id).copied.Load() }

// paceOfFollower is nil for one that may go at full speed.
func (l link) paceOfFollower() *Pace {
	if pace := l.pace.Load(); pace != nil && !l.leader.running.configuration().Voters().Has(l.id) {
		return pace
	}
	return nil
}

// noteEntries counts and paces entries that a follower has taken. Only its backlog is paced, or a load
// above the rate would keep it behind for good.
func (l link) noteEntries(previousIndex uint64, bytes int) error {
	l.follower.copied.Add(uint64(bytes))
	if l.follower.backlog.Load() == 0 {
		l.follower.backlog.Store(l.store.End().Index)
	}
	for ; bytes > 0 && previousIndex < l.follower.backlog.Load(); bytes -= pacedBytes {
		pace := l.paceOfFollower()
		if pace == nil {
			break
		} else if err := (*pace)(l.leader.ctx, min(bytes, pacedBytes)); err != nil {
			return err
		}
	}
	return nil
}

// snapshotReader counts and paces a file on its way to a follower.
type snapshotReader struct {
	link
	file io.Reader
}

func (r snapshotReader) Read(buffer []byte) (int, error) {
	pace := r.paceOfFollower()
	if pace != nil {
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
