package replica

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// rival plays another leader. It sends no history, like one below feature level 3.
func (s script) rival() script {
	s.leader = &peerpb.Sender{Id: datadir.NewID(), PeerAddress: "rival:1"}
	return s
}

func withoutHistory(request *peerpb.AppendRequest) *peerpb.AppendRequest {
	request.History = nil
	return request
}

func (s script) wantRefused(err error, lastIndex uint64) {
	s.t.Helper()
	wantFault(s.t, err, apipb.Code_UNAVAILABLE, "another history")
	if got := s.follower.lastIndex(); got != lastIndex {
		s.t.Fatalf("the log ends at %d, not %d", got, lastIndex)
	}
}

func TestAppliedEntriesOutliveEveryLeader(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*node){"running": func(*node) {}, "killed": (*node).kill, "stopped": func(n *node) { n.stop() }} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, compacting)
			s.append(s.request(1, 0, 0, 6, 6))
			s.awaitApplied(6)
			if name == "stopped" {
				must(t, s.follower.Checkpoints().Take(s.ctx))
			}
			if stop(s.follower); s.follower.Replica == nil {
				s.follower.start()
			}
			handler := s.follower.Handler()

			overwriting := s.rival()
			_, err := handler.Append(s.ctx, withoutHistory(overwriting.request(2, 3, 1, 1, 0)))
			s.wantRefused(err, 6)
			_, err = handler.Heartbeat(s.ctx, &peerpb.HeartbeatRequest{Leader: overwriting.leader, Term: 2})
			s.wantRefused(err, 6)
			if health := s.follower.Health(); !health.Diverged {
				t.Fatalf("its health is %+v", health)
			}
			_, err = handler.Append(s.ctx, withoutHistory(s.rival().request(2, 4, 2, 0, 4)))
			s.wantRefused(err, 6)

			snapshot := &peerpb.Snapshot{Index: 9, Term: 2, Configuration: raft.EncodeConfiguration(raft.Configuration{})}
			history := &peerpb.History{Lineage: []*peerpb.Span{{First: 1, Last: 5, Term: 1}, {First: 6, Last: 9, Term: 2}}}
			_, err = handler.Install(s.ctx, &peerpb.InstallRequest{Leader: s.rival().leader, Term: 2, Snapshot: snapshot, History: history})
			s.wantRefused(err, 6)

			for _, request := range []*peerpb.VoteRequest{{LastIndex: 9, History: history}, {LastIndex: 5}} {
				request.Candidate, request.Term, request.LastTerm, request.Transfer = s.rival().leader, 3, 2, true
				if vote, err := handler.Vote(s.ctx, request); err != nil || vote.Granted {
					t.Fatalf("a candidate that lacks entry 6 got %v, %v", vote, err)
				}
			}
			// None of them could commit, so the node has given up nothing.
			s.append(s.request(4, 6, 1, 1, 7))
			s.awaitApplied(7)
		})
	}
}

func TestLeaderThatSendsNoHistoryMustRepeatAnEntry(t *testing.T) {
	s := newScript(t, options{})
	s.append(s.request(1, 0, 0, 3, 3))
	s.awaitApplied(3)
	askAgain := func(leader script, term uint64) {
		t.Helper()
		answer, err := s.follower.Handler().Append(s.ctx, withoutHistory(leader.request(term, 3, 1, 0, 3)))
		if err != nil || answer.Success || answer.LastIndex != 2 {
			t.Fatalf("got %v, %v", answer, err)
		}
	}
	resend := func(leader script, term uint64) error {
		request := withoutHistory(leader.request(1, 2, 1, 1, 3))
		request.Term = term
		_, err := s.follower.Handler().Append(s.ctx, request)
		return err
	}
	askAgain(s, 2)
	must(t, resend(s, 2))
	s.append(withoutHistory(s.request(2, 3, 1, 0, 3)))

	// Its entry 3 has the same term, and other contents.
	twin := s.rival()
	askAgain(twin, 3)
	s.wantRefused(resend(twin, 3), 3)
}

func TestLogShowsWhatWasCommittedWhenTheProgressFileIsLost(t *testing.T) {
	r := newRig(t, 2, options{})
	b := r.nodes[1]
	r.send(1, 10)
	acknowledged := r.barrier()
	r.send(20, 10)
	term, last := b.Leadership().Term, b.lastIndex()
	r.nodes[0].kill()
	b.kill()
	must(t, os.Remove(filepath.Join(b.path, "raft", "progress")))
	b.start()
	s := script{rig: r, follower: b}.rival()
	_, err := b.Handler().Append(r.ctx, withoutHistory(s.request(term+5, acknowledged-1, term, 1, 0)))
	s.wantRefused(err, last)
}

func TestDisputeReopensWhileItsLeaderGoesOn(t *testing.T) {
	s := newScript(t, options{})
	s.append(s.request(1, 0, 0, 3, 3))
	s.awaitApplied(3)
	handler, twin := s.follower.Handler(), s.rival()
	_, err := handler.Append(s.ctx, twin.request(1, 2, 1, 1, 0))
	s.wantRefused(err, 3)
	// The last call of the leader that is about to step down.
	s.append(s.request(1, 3, 1, 0, 3))
	_, err = handler.Heartbeat(s.ctx, &peerpb.HeartbeatRequest{Leader: twin.leader, Term: 1})
	s.wantRefused(err, 3)
	if health := s.follower.Health(); !health.Diverged {
		t.Fatalf("its health is %+v", health)
	}
}
