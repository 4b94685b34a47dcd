package fsm

// Change says where a waiting poll may now find something. A zero field stands
// for every group, or every topic. A lite group's polls are told only of changes
// for their own client, and for every topic.
type Change struct {
	Topic, Group uint64
	Client       string
}

const fewChanges = 128

// Watch sets the function that is told of changes once they can be seen. It is
// called with no lock held, and must not block.
func (f *FSM) Watch(watcher func([]Change)) { f.watcher.Store(&watcher) }

func (f *FSM) changed(topic, group uint64) {
	f.changes[Change{Topic: topic, Group: group}] = struct{}{}
}

// unlockAndNotify ends a critical section that may have called changed.
func (f *FSM) unlockAndNotify() {
	var changes []Change
	for change := range f.changes {
		changes = append(changes, change)
	}
	// A map never shrinks, and each later entry would pay to go through one that a burst had grown.
	if clear(f.changes); len(changes) > fewChanges {
		f.changes = make(map[Change]struct{})
	}
	f.mu.Unlock()
	if watcher := f.watcher.Load(); watcher != nil && len(changes) > 0 {
		(*watcher)(changes)
	}
}
