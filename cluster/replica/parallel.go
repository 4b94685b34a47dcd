package replica

import (
	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/raftstore"
)

// hashicorp/raft syncs an entry on the leader, and only then replicates it. The parallel append
// sends the entry during that sync, and Raft's own call is answered from the result. No rule
// changes: Raft counts the leader's copy once that is durable, and a follower's once the follower
// has answered. A follower may get an entry that the leader then loses in a crash, which is safe
// because that node never leads in the same term again.

// appendInParallel runs on Raft's main goroutine, just before a write. It takes that write's first entry.
func (l *Leader) appendInParallel(only []*raft.Log) {
	entry := only[0]
	if entry.Term != l.term || entry.Type != raft.LogCommand || raftstore.Weight(entry) > appendBytes {
		return
	}
	for _, server := range l.running.configuration().Without(l.self.Id) {
		to, err := openLink(l.core, l.term, server)
		if err != nil || !to.follower.appending.TryLock() {
			continue
		}
		if to.follower.match.Load() != entry.Index-1 {
			to.follower.appending.Unlock()
			continue
		}
		// A term opens with an entry of Raft's own, so the entry before is of this term.
		request := &raft.AppendEntriesRequest{
			PrevLogEntry: entry.Index - 1, PrevLogTerm: l.term, Entries: only, LeaderCommitIndex: l.running.raft.CommitIndex(),
		}
		l.appenders.Go(func() {
			defer to.follower.appending.Unlock()
			var response raft.AppendEntriesResponse
			// Raft's own call meets any failure again.
			if to.append(request, &response) == nil && response.Success {
				to.follower.sentEarly = entry.Index
			}
		})
	}
}

// appendUnlessSent waits for a parallel append that is under way.
func (l link) appendUnlessSent(request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	l.follower.appending.Lock()
	defer l.follower.appending.Unlock()
	if count := len(request.Entries); count > 0 && request.Entries[count-1].Index == l.follower.sentEarly {
		*response = raft.AppendEntriesResponse{Term: l.leader.term, LastLog: l.follower.sentEarly, Success: true}
		l.follower.sentEarly = 0
		return nil
	}
	return l.append(request, response)
}
