package replica

import (
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/internal/testkit"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// script plays the leaders of one real follower, to send what a real cluster sends
// only under rare timing.
type script struct {
	*rig
	follower *node
	leader   *peerpb.Sender
}

func newScript(t *testing.T, tuning options) script {
	r := newRig(t, 0, tuning)
	follower := r.add("b")
	must(t, follower.Enter(r.ctx, "cluster", follower.bind))
	return script{r, follower, &peerpb.Sender{Id: datadir.NewID(), PeerAddress: "a:1"}}
}

func checksummed(entry raft.Log) *peerpb.Entry {
	raftstore.SetChecksum(&entry)
	return &peerpb.Entry{Index: entry.Index, Term: entry.Term, Type: uint32(entry.Type), Data: entry.Data, Seal: entry.Extensions}
}

// request holds count configurations, which apply counts and needs no encoder for.
func (s script) request(term, previousIndex, previousTerm, count, commit uint64) *peerpb.AppendRequest {
	request := &peerpb.AppendRequest{Leader: s.leader, Term: term, PreviousIndex: previousIndex, PreviousTerm: previousTerm, CommitIndex: commit, History: &peerpb.History{}}
	data := raft.EncodeConfiguration(raft.Configuration{Servers: []raft.Server{{ID: raft.ServerID(s.leader.Id), Address: "a:1"}}})
	for i := range count {
		request.Entries = append(request.Entries, checksummed(raft.Log{Index: previousIndex + 1 + i, Term: term, Type: raft.LogConfiguration, Data: data}))
	}
	return request
}

func (s script) append(request *peerpb.AppendRequest) {
	s.t.Helper()
	if answer, err := s.follower.Handler().Append(s.ctx, request); err != nil || !answer.Success {
		s.t.Fatalf("the append after entry %d got %v, %v", request.PreviousIndex, answer, err)
	}
}

func (s script) awaitApplied(index uint64) {
	s.t.Helper()
	s.eventually("the follower has applied", func() bool { return s.follower.machine.Applied() >= index })
	if applied := s.follower.machine.Applied(); applied != index {
		s.t.Fatalf("entries up to %d are applied, want %d", applied, index)
	}
}

func TestCommitStopsAtWhatTheLeaderHasMatched(t *testing.T) {
	s := newScript(t, options{})
	s.append(s.request(1, 0, 0, 6, 0))
	// The next leader has committed six entries, but shares only the first three.
	s.append(s.request(2, 3, 1, 0, 6))
	s.awaitApplied(3)
	s.append(s.request(2, 3, 1, 3, 6))
	s.awaitApplied(6)
	s.eventually("the conflict is corrected", func() bool { return s.follower.machine.truncations.Load() == 1 })
}

func TestAppendThatStartsInsideTheSnapshotIsTaken(t *testing.T) {
	s := newScript(t, compacting)
	s.append(s.request(1, 0, 0, 8, 6))
	s.awaitApplied(6)
	must(t, s.follower.Checkpoints().Take(s.ctx))
	s.append(s.request(1, 1, 1, 2, 3))
	s.append(s.request(1, 2, 1, 8, 10))
	s.awaitApplied(10)
	s.follower.wantTruncations(0)
}

func TestAnEntryThatCannotBeAppliedIsFatal(t *testing.T) {
	s := newScript(t, options{})
	request := s.request(1, 0, 0, 1, 2)
	request.Entries = append(request.Entries, checksummed(raft.Log{Index: 2, Term: 1, Data: []byte{0xff, 0xff}}))
	_, _ = s.follower.Handler().Append(s.ctx, request) // The answer races with apply.
	s.follower.awaitFatal("apply entr")
}

func TestOldLeadersAreToldTheTerm(t *testing.T) {
	s := newScript(t, options{})
	s.append(s.request(5, 0, 0, 1, 0))
	old := &peerpb.Sender{Id: datadir.NewID(), PeerAddress: "old:1"}
	heartbeat, err := s.follower.Handler().Heartbeat(s.ctx, &peerpb.HeartbeatRequest{Leader: old, Term: 4, ClockOffsetMs: time.Hour.Milliseconds()})
	must(t, err)
	install, err := s.follower.Handler().Install(s.ctx, &peerpb.InstallRequest{
		Leader: old, Term: 4, Snapshot: &peerpb.Snapshot{Index: 9, Term: 4, Configuration: raft.EncodeConfiguration(raft.Configuration{})},
	})
	must(t, err)
	if heartbeat.Term != 5 || install.Term != 5 || install.Success || s.follower.Leadership().LeaderID == old.Id || !testkit.Near(s.follower.Now(), 0) {
		t.Fatalf("got %v and %v, and now follows %+v", heartbeat, install, s.follower.Leadership())
	}
}

func TestVoteIsRememberedByIDAcrossARestart(t *testing.T) {
	s := newScript(t, options{})
	vote := func(candidate *peerpb.Sender) bool {
		answer, err := s.follower.Handler().Vote(s.ctx, &peerpb.VoteRequest{Candidate: candidate, Term: 3})
		must(t, err)
		return answer.Granted
	}
	if !vote(s.leader) {
		t.Fatal("the first candidate was refused")
	}
	s.follower.kill()
	s.follower.start()
	if vote(&peerpb.Sender{Id: datadir.NewID(), PeerAddress: s.leader.PeerAddress}) || !vote(s.leader) {
		t.Fatal("the vote went with the address")
	}
}

func TestMalformedCallsChangeNothing(t *testing.T) {
	s := newScript(t, options{})
	handler := s.follower.Handler()
	for says, spoil := range map[string]func(*peerpb.AppendRequest){
		"its sender":      func(r *peerpb.AppendRequest) { r.Leader = nil },
		"checksum":        func(r *peerpb.AppendRequest) { r.Entries[1].Data = []byte("changed") },
		"follows entry 0": func(r *peerpb.AppendRequest) { r.Entries = r.Entries[1:] },
		"in term 0":       func(r *peerpb.AppendRequest) { r.Term = 0 },
		"unknown type":    func(r *peerpb.AppendRequest) { r.Entries[0] = checksummed(raft.Log{Index: 1, Term: 1, Type: 99}) },
		"decode": func(r *peerpb.AppendRequest) {
			r.Entries[0] = checksummed(raft.Log{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: []byte{0xc1}})
		},
	} {
		request := s.request(1, 0, 0, 2, 2)
		spoil(request)
		_, err := handler.Append(s.ctx, request)
		wantFault(t, err, apipb.Code_BAD_REQUEST, says)
	}

	failed := func(_ any, err error) error { return err }
	snapshot := &peerpb.Snapshot{Index: 9, Term: 1, Configuration: raft.EncodeConfiguration(raft.Configuration{}), Manifest: []byte("junk")}
	for i, err := range []error{
		failed(handler.Heartbeat(s.ctx, &peerpb.HeartbeatRequest{})),
		failed(handler.Vote(s.ctx, &peerpb.VoteRequest{})),
		failed(handler.Campaign(s.ctx, &peerpb.CampaignRequest{})),
		failed(handler.Install(s.ctx, &peerpb.InstallRequest{})),
		failed(handler.Install(s.ctx, &peerpb.InstallRequest{Leader: s.leader, Term: 1, Snapshot: snapshot})),
		handler.Stage(s.ctx, &peerpb.StageRequest{}, strings.NewReader("")),
		handler.Stage(s.ctx, &peerpb.StageRequest{File: &peerpb.FileRest{Name: "../../identity"}}, strings.NewReader("x")),
	} {
		if err == nil {
			t.Errorf("call %d was accepted", i)
		}
	}
	s.append(s.request(1, 0, 0, 2, 2))
	s.awaitApplied(2)
}

// A paused node reads old heartbeats when it wakes. If its last median went
// back with them, it would side with the next clock that stepped back.
func TestALateHeartbeatDoesNotTurnBackTheLastMedian(t *testing.T) {
	s := newScript(t, options{})
	var echo int64
	beat := func(clusterMs int64) *peerpb.HeartbeatResponse {
		answer, err := s.follower.Handler().Heartbeat(s.ctx, &peerpb.HeartbeatRequest{Leader: s.leader, Term: 1, ClusterMs: clusterMs, Mark: echo})
		must(t, err)
		return answer
	}
	lastMedian := func() int64 {
		vote, err := s.follower.Handler().Vote(s.ctx, &peerpb.VoteRequest{Candidate: s.leader, Term: 2, PreVote: true})
		must(t, err)
		return vote.ClusterMs
	}
	const late = 300 * time.Millisecond
	sent := time.Now().UnixMilli()
	answer := beat(sent)
	for _, echo = range []int64{0, answer.Mark} {
		time.Sleep(late)
		before := lastMedian()
		beat(sent)
		if after := lastMedian(); after < before {
			t.Fatalf("with echo %d, the median went back by %d ms", echo, before-after)
		}
	}

	beat(sent - time.Hour.Milliseconds())
	if got := lastMedian(); !testkit.Near(got, -time.Hour) {
		t.Fatalf("cluster time stepped back by an hour, and the median is off by %s", time.Until(time.UnixMilli(got)))
	}
}
