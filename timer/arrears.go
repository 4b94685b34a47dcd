package timer

// Arrears sums up the timers that wait for something other than their time.
type Arrears struct {
	// OverdueMillis is how long ago the earliest timer of a topic that is not
	// paused fell due, or 0.
	OverdueMillis int64
	PausedTopics  int
	// Paused counts those topics' timers, due or not.
	Paused uint64
}

// Arrears goes by the replicated state, so it shows a wheel that has stalled.
func (s *Store) Arrears(now int64) (arrears Arrears) {
	for _, l := range s.lanes {
		if l.Paused {
			arrears.PausedTopics++
			arrears.Paused += l.Pending
		} else if l.Pending > 0 {
			arrears.OverdueMillis = max(arrears.OverdueMillis, now-l.first.due)
		}
	}
	return arrears
}
