package cluster

// share is a part of the node's memory budget, within bounds.
func (t Tuning) share(parts, least, most int64) int64 {
	if t.MemoryBytes == 0 {
		return most
	}
	return min(max(t.MemoryBytes/parts, least), most)
}

// entriesAtOnce is appendEntries, or fewer if that many of the largest would take a quarter of the budget.
func (t Tuning) entriesAtOnce() int { return int(t.share(4*commandBytes, 2, appendEntries)) }

// backlogBytes bounds what a follower has queued for apply.
func (t Tuning) backlogBytes() int64 { return t.share(8, commandBytes, unappliedBytes) }
