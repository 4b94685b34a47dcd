package queue

// SkipTokens leaves some of each cursor's lease tokens unused for good.
func (q *Queues) SkipTokens(count uint64) {
	for group := range q.groups {
		for c := range q.CursorsOf(group) {
			c.state.LastToken += count
			c.touch()
		}
	}
}
