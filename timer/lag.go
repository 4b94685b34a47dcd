package timer

// Lag sums up the timers that are overdue or paused.
type Lag struct {
	// OverdueMillis is how long ago the earliest timer of a topic that is not
	// paused fell due, or 0.
	OverdueMillis int64
	PausedTopics  int
	// Paused counts those topics' timers, due or not.
	Paused uint64
}

// Lag reads the replicated state and not the wheel, so it shows a wheel that has stalled.
func (s *Store) Lag(now int64) (lag Lag) {
	for _, l := range s.lanes {
		if l.Paused {
			lag.PausedTopics++
			lag.Paused += l.Pending
		} else if l.Pending > 0 {
			lag.OverdueMillis = max(lag.OverdueMillis, now-l.first.due)
		}
	}
	return lag
}

// FirstDue is when a topic's earliest timer is due. The topic must have one.
func (s *Store) FirstDue(topic uint64) int64 { return s.lanes[topic].first.due }
