package timer

// Correction is what Correct found.
type Correction struct {
	// Purged counts the wheel's timers that no longer exist.
	Purged int
	// Rearmed counts the timers whose fire command may have been lost.
	Rearmed int
}

// Correct is the correction hook. The state machine calls it after every
// truncation, once the replicated state is loaded, with the commit log position
// from which records were cut.
func (s *Store) Correct(cut uint64) (found Correction) {
	w := &s.wheel
	for _, l := range s.lanes {
		found.Purged += len(w.purge(l, endOfTime, func(m dueKey) bool {
			return m.position >= cut || !s.kv.Has(timerKey(l.topic, m))
		}))
		l.ascend(dueKey{}, func(m dueKey) bool {
			if m.before(l.fired) {
				found.Rearmed++
			}
			return m.before(l.fired)
		})
		// Timers that had fired may be pending again, behind both cursors.
		l.fired, l.loaded = dueKey{}, earlier(l.loaded, l.first)
		w.reslot(l)
		w.refill[l] = struct{}{}
	}
	w.signal()
	return found
}

// heal is the fallback for a truncation that Correct did not see. A lane's first pending timer
// is replicated and exact. So anything before it in the wheel is dead, and if the wheel lacks
// it, the loading cursor is too far on.
func (s *Store) heal(l *lane) {
	for _, m := range s.wheel.purge(l, l.first, func(dueKey) bool { return true }) {
		s.logger.Warn("dropped a timer that is no longer in the commit log", "topic", l.topic, "position", m.position)
	}
	if l.first.before(l.loaded) && !l.holds(l.first) {
		s.logger.Warn("moved a timer cursor back to the first pending timer", "topic", l.topic, "due", l.first.due)
		l.fired, l.loaded = dueKey{}, l.first
		s.load(l)
	}
}
