package queue

// Apply has to stop at a damaged index entry, because other replicas go on. So the leader
// first reads the entries that a command would read, and proposes the command only if it can.

// checked is a range of an index that was read and found intact. It is not replicated.
type checked struct{ from, to uint64 }

func (x *Index) check(known *checked, from uint64) error {
	if from = max(from, x.filed()); from < known.from || from > known.to {
		*known = checked{from, from}
	}
	for end := min(from+scanEntries+1, x.saved); known.to < end; known.to++ {
		if _, err := x.Get(known.to); err != nil {
			return err
		}
	}
	return nil
}

// CheckOldest reads the entries that retention, or a new group, would read next.
func (x *Index) CheckOldest() error { return x.check(&x.checked, x.First()) }

// CheckUnlisted reads the entries that ListMore would read.
func (x *Index) CheckUnlisted() error {
	if x.Listed() {
		return nil
	}
	return x.check(&x.checked, x.state.Lists.GetEnd())
}

// CheckNext reads the entries that a poll would read next.
func (c *Cursor) CheckNext() error { return c.index.check(&c.checked, c.unseen()) }
