package cluster

import (
	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/raftstore"
)

// Raft flushes an entry on the leader, and only then replicates it. A head start
// sends it during that flush, and Raft's own call is answered from the result. No
// rule changes: Raft counts the leader's copy once it is durable, and a follower's
// once that has answered. A follower may get an entry that the leader then loses in
// a crash, which is safe because that node never leads in the same term again.

// giveHeadStart runs on Raft's main goroutine, just before entries are written.
func (n *Node) giveHeadStart(entries []*raft.Log) {
	t, entry := n.view.Load().tenure, entries[0]
	if t == nil || entry.Term != t.term || entry.Type != raft.LogCommand || raftstore.Weight(entry) > appendBytes {
		return
	}
	for _, server := range t.running.configuration().without(n.self.Id) {
		l, err := outbound{n, t.running}.link(t.term, server.ID, server.Address)
		if err != nil || !l.follower.appending.TryLock() {
			continue
		}
		if l.follower.match.Load() != entry.Index-1 {
			l.follower.appending.Unlock()
			continue
		}
		// A term opens with an entry of Raft's own, so the one before is of this term.
		request := &raft.AppendEntriesRequest{
			PrevLogEntry: entry.Index - 1, PrevLogTerm: t.term, Entries: entries[:1], LeaderCommitIndex: t.running.raft.CommitIndex(),
		}
		t.background.Go(func() {
			defer l.follower.appending.Unlock()
			var response raft.AppendEntriesResponse
			// Raft's own call meets any failure again.
			if l.append(request, &response) == nil && response.Success {
				l.follower.headStart = entry.Index
			}
		})
	}
}

// appendUnlessSent waits for a head start that is under way.
func (l link) appendUnlessSent(request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	l.follower.appending.Lock()
	defer l.follower.appending.Unlock()
	if count := len(request.Entries); count > 0 && request.Entries[count-1].Index == l.follower.headStart {
		*response = raft.AppendEntriesResponse{Term: l.term, LastLog: l.follower.headStart, Success: true}
		l.follower.headStart = 0
		return nil
	}
	return l.append(request, response)
}
