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
		found.Purged += len(w.purge(l, endOfTime, func(m mark) bool {
			return m.position >= cut || !s.kv.Has(timerKey(l.topic, m))
		}))
		l.ascend(mark{}, func(m mark) bool {
			if m.before(l.fired) {
				found.Rearmed++
			}
			return m.before(l.fired)
		})
		// Timers that had fired may be pending again, behind both cursors.
		l.fired, l.loaded = mark{}, earlier(l.loaded, l.first)
		w.reslot(l)
		w.refill[l] = struct{}{}
	}
	w.signal()
	return found
}

// heal is the second guard, for a cut that Correct did not see. A lane's first
// pending timer is replicated and exact, so anything in the wheel before it is
// dead, and if the wheel lacks it, the loading cursor is too far on.
func (s *Store) heal(l *lane) {
	for _, m := range s.wheel.purge(l, l.first, func(mark) bool { return true }) {
		s.logger.Warn("dropped a timer that is no longer in the commit log", "topic", l.topic, "position", m.position)
	}
	if l.first.before(l.loaded) && !l.holds(l.first) {
		s.logger.Warn("moved a timer cursor back to the first pending timer", "topic", l.topic, "due", l.first.due)
		l.fired, l.loaded = mark{}, l.first
		s.load(l)
	}
}
