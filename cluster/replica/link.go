package replica

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/internal/timeouts"
	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

const (
	// appendBytes ends one call's entries, unless the first is larger by itself.
	appendBytes = 4 << 20
	// installTimeout lets a follower checksum and load a large state.
	installTimeout = 10 * time.Minute
	// installRounds bounds the offers of one snapshot. Two are usual: one to
	// learn what the follower lacks, and one after that is staged.
	installRounds = 4
)

var errDeposed = errors.New("this node no longer leads in that term")

// link makes a leader's calls to one follower.
type link struct {
	*core
	leader   *Leader
	id       string
	peer     rpc.Peer
	follower *follower
}

// openLink is the gate for a leader's calls. Raft's replication goroutines outlive its
// leadership, and could send what they read from a log that is being overwritten.
func openLink(c *core, term uint64, server member.Server) (link, error) {
	leader := c.elected()
	if leader == nil || leader.term != term || c.life.Failed() != nil {
		return link{}, errDeposed
	}
	return link{c, leader, server.ID, c.peers.Peer(server), leader.followers.get(server.ID)}, nil
}

func (l link) heartbeat(response *raft.AppendEntriesResponse) error {
	defer l.follower.polled.Raise()
	ctx, cancel := context.WithTimeout(l.leader.ctx, l.timeouts.RPC())
	defer cancel()
	request := &peerpb.HeartbeatRequest{Leader: l.sender(), Term: l.leader.term}
	// The echo is read before the median, so that the median is the later of the two.
	request.Mark = l.follower.echo.Load()
	l.leader.rollback.observe(l.id, l.follower.match.Load())
	request.Reached = l.reached()
	var asked time.Time
	stamp := func() {
		request.ClockOffsetMs, request.SendsRefused = l.clock.OffsetFor(l.id), l.disk.SendsRefused()
		if l.leader.serving.Load() {
			request.ClusterMs = l.clock.LastMedian()
			request.AppliedIndex = l.machine.Applied()
		}
		asked = time.Now()
	}
	stamp()
	if last := l.follower.beat.Swap(nil); last != nil {
		ctx = rpc.MayWait(ctx, rpc.Slack{Until: last.Add(l.timeouts.LongestBeat()), Restamp: stamp})
	}
	answer, err := l.peer.Heartbeat(ctx, request)
	if err != nil {
		l.follower.roundTrip.fail()
		return err
	}
	l.follower.beat.Store(new(time.Now()))
	l.follower.roundTrip.sample(time.Since(asked))
	l.leader.proposer.setRoundTrip(l.leader.quorumRoundTrip())
	l.clock.Sample(l.id, answer.ClockMs, asked)
	l.follower.echo.Store(answer.Mark)
	l.disk.NotePeer(l.id, answer.Disk)
	l.follower.answered()
	*response = raft.AppendEntriesResponse{Term: answer.Term, Success: answer.Term == l.leader.term}
	return nil
}

// append sends Raft's request, which is bounded only by count, as calls that are
// bounded by bytes.
func (l link) append(request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	previousIndex, previousTerm, rest := request.PrevLogEntry, request.PrevLogTerm, request.Entries
	for {
		count, bytes := 0, int64(0)
		for count < len(rest) && (count == 0 || bytes+raftstore.Weight(rest[count]) <= appendBytes) {
			bytes += raftstore.Weight(rest[count])
			count++
		}
		call := l.appendRequest(previousIndex, previousTerm, rest[:count], request.LeaderCommitIndex)
		turn := l.follower.pipeline.join(previousIndex+uint64(count), bytes)
		if inSync := turn.begin(); !inSync {
			call.History = l.history()
		}
		answer, err := l.send(turn, call)
		if err != nil {
			return err
		}
		*response = raft.AppendEntriesResponse{Term: answer.Term, LastLog: answer.LastIndex, Success: answer.Success, NoRetryBackoff: answer.Mismatch}
		if answer.Success {
			if err := l.noteEntries(previousIndex, int(bytes)); err != nil {
				return err
			}
		}
		if !answer.Success || count == len(rest) {
			return nil
		}
		previousIndex, previousTerm, rest = rest[count-1].Index, rest[count-1].Term, rest[count:]
	}
}

func (l link) appendRequest(previousIndex, previousTerm uint64, entries []*raft.Log, committed uint64) *peerpb.AppendRequest {
	return &peerpb.AppendRequest{
		Leader: l.sender(), Term: l.leader.term, PreviousIndex: previousIndex, PreviousTerm: previousTerm,
		PreviousFingerprint: fingerprintAt(l.store.Log, previousIndex, previousTerm),
		Entries:             encodeEntries(entries), CommitIndex: committed,
	}
}

// send makes the call of a turn that has begun, and ends the turn.
func (l link) send(turn turn, call *peerpb.AppendRequest) (*peerpb.AppendResponse, error) {
	ctx, cancel := context.WithTimeout(l.leader.ctx, l.timeouts.Stall()+timeouts.Transfer(turn.bytesAhead+turn.bytes))
	defer cancel()
	answer, err := l.peer.Append(rpc.OnSent(ctx, turn.pass), call)
	if err == nil {
		l.disk.NotePeer(l.id, answer.Disk)
		l.follower.answered()
	}
	turn.end(err == nil && answer.Success, func(index uint64) { l.follower.matched(index, call.CommitIndex) })
	return answer, err
}

// sendSnapshot offers a snapshot, and stages whatever the follower lacks of it.
func (l link) sendSnapshot(snapshot *raftstore.Snapshot) (*peerpb.InstallResponse, error) {
	l.follower.catchingUp.Store(snapshot.Index)
	for range installRounds {
		ctx, cancel := context.WithTimeout(l.leader.ctx, installTimeout)
		answer, err := l.peer.Install(ctx, &peerpb.InstallRequest{Leader: l.sender(), Term: l.leader.term, Snapshot: encodeSnapshot(snapshot), History: l.history()})
		cancel()
		if err != nil || len(answer.Lacks) == 0 {
			return answer, err
		}
		l.logger.Info("sending a snapshot", "to", l.peers.NameOf(l.id), "index", snapshot.Index, "files", len(answer.Lacks))
		for _, file := range answer.Lacks {
			if err := l.sendFile(snapshot, file); err != nil {
				// If this node's copy is damaged, no later try would do better.
				l.machine.Suspect(file.Name)
				return nil, fmt.Errorf("send %s: %w", file.Name, err)
			}
		}
	}
	return nil, fmt.Errorf("the follower still lacks files after %d rounds", installRounds)
}

func (l link) sendFile(snapshot *raftstore.Snapshot, file *peerpb.FileRest) error {
	rest, err := l.machine.OpenFile(snapshot.Manifest, file.Name, file.Offset)
	if err != nil {
		return err
	}
	defer func() { _ = rest.Close() }() // It was only read.
	return l.peer.Stage(l.leader.ctx, &peerpb.StageRequest{SnapshotIndex: snapshot.Index, File: file}, snapshotReader{l, rest})
}

// awaitReturn keeps a failed call from returning until the follower answers a heartbeat. Raft
// doubles its backoff with each failure, up to ten seconds, and would sleep through the follower's
// return. This way an outage counts as one failure. A follower that is out of room is asked again
// now and then, as a newer snapshot may fit.
func (l link) awaitReturn() {
	failedAt := time.Now()
	outOfRoom := func() bool { return l.disk.Peer(l.id).GetPressure() == peerpb.Pressure_PRESSURE_OUT_OF_ROOM }
	for !l.follower.heardSince(failedAt) || outOfRoom() && time.Since(failedAt) < l.timeouts.Stall() {
		if !l.leader.running.configuration().Has(l.id) {
			return
		}
		select {
		case <-l.follower.polled:
		case <-l.leader.ctx.Done():
			return
		}
	}
}
