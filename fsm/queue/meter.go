package queue

// A Meter counts the messages that come to a group and that it finishes. The difference of two
// backlogs cannot give that, since a reset, expiry or a new subscription moves a backlog too.
// Meters are local, and start at zero when the state is loaded.
type Meter struct{ In, Out uint64 }

// TakeMeter returns the counts since it was last called.
func TakeMeter(c *Cursor) Meter {
	meter := Meter{In: c.index.Next() - c.metered, Out: c.finished.added}
	c.metered, c.finished.added = c.index.Next(), 0
	return meter
}

// OldestClock is when the first message of a backlog became visible, and whether that took a read of the index.
func OldestClock(c *Cursor) (clock int64, read bool, err error) {
	if read = c.oldest.after != c.Floor()+1; read {
		entry, err := c.Oldest()
		if err != nil {
			return 0, true, err
		}
		c.oldest = entryClock{c.Floor() + 1, entry.Clock}
	}
	return c.oldest.clock, read, nil
}

// Arrivals is how many messages became visible since the last TakeArrivals.
func (x *Index) Arrivals() uint64 { return x.Next() - x.metered }

// TakeArrivals returns Arrivals, and starts to count anew.
func (x *Index) TakeArrivals() uint64 {
	arrivals := x.Arrivals()
	x.metered = x.Next()
	return arrivals
}

// CursorCount is how many cursors the topic has.
func (x *Index) CursorCount() int { return len(x.cursors) }

// recount puts the count of finished messages back. It is deferred around work that is not a consumer's.
func (s *ackSet) recount(added uint64) { s.added = added }
