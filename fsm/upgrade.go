package fsm

// raiseLevel moves the state to a feature level, if that is higher than its own.
// Every replica does so at the same entry.
func (f *FSM) raiseLevel(level uint32) {
	before := f.root.FeatureLevel
	f.root.FeatureLevel = max(before, level)
	if before < 3 && level >= 3 {
		f.upgradeUsers()
	}
}
