package replica

import (
	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/raftstore"
)

// hashicorp/raft syncs an entry on the leader, and only then replicates it, with one call at a
// time to each follower. The parallel append sends the entry during that sync, behind any that the
// follower has yet to answer, and Raft's own call is answered from the results. No rule changes:
// Raft counts the leader's copy once that is durable, and a follower's once the follower has
// answered. A follower may get an entry that the leader then loses in a crash, which is safe
// because that node never leads in the same term again.

// appendInParallel runs on Raft's main goroutine, just before a write. It takes that write's first entry.
func (l *Leader) appendInParallel(entry *raft.Log) {
	if entry.Term != l.term || entry.Type != raft.LogCommand {
		return
	}
	for _, server := range l.running.configuration().Without(l.self.Id) {
		if to, err := openLink(l.core, l.term, server); err == nil {
			to.appendAhead(entry)
		}
	}
}

// appendAhead also sends the entries that the follower missed while its window was full. They are
// read here, where Raft cannot be overwriting them.
func (l link) appendAhead(entry *raft.Log) {
	var entries []*raft.Log
	var before raft.Log
	turn, ok := l.follower.pipeline.extend(entry.Index, l.follower.roundTrip.window(), func(previous uint64) (int64, bool) {
		missed := l.store.Log.Bytes(previous, entry.Index-1)
		if missed > appendBytes || entry.Index-previous > maxAppendEntries || l.store.Log.GetLog(previous, &before) != nil {
			return 0, false
		}
		for index := previous + 1; index < entry.Index; index++ {
			if entries = append(entries, new(raft.Log)); l.store.Log.GetLog(index, entries[len(entries)-1]) != nil {
				return 0, false
			}
		}
		entries = append(entries, entry)
		return missed + raftstore.Weight(entry), true
	})
	if !ok {
		return
	}
	committed := l.leader.running.raft.CommitIndex()
	l.leader.appenders.Go(func() {
		if !turn.begin() {
			turn.end(false, nil)
			return
		}
		// Raft's own call meets any failure again.
		_, _ = l.send(turn, l.appendRequest(before.Index, before.Term, entries, committed))
	})
}

// appendUnlessSent answers as soon as the follower has synced the request's first entry. Raft
// takes a success to cover the entries that the request holds when the call returns. So the
// request is cut to those that are synced, and Raft calls again for the rest.
func (l link) appendUnlessSent(request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	if len(request.Entries) > 0 {
		if synced := l.follower.pipeline.awaitSynced(request.PrevLogEntry + 1); synced > request.PrevLogEntry {
			request.Entries = request.Entries[:min(synced-request.PrevLogEntry, uint64(len(request.Entries)))]
			*response = raft.AppendEntriesResponse{Term: l.leader.term, LastLog: synced, Success: true}
			return nil
		}
	}
	return l.append(request, response)
}
