package nodecheck

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

func TestChecks(t *testing.T) {
	names := []string{"n1", "n2"}
	hashes := func(ok bool, second Replica) Verification {
		return Verification{OK: ok, Replicas: []Replica{{Name: "n1", Reachable: true, Hash: "a"}, second}}
	}
	causes := func(recovery float64) map[string]float64 {
		return map[string]float64{
			`ferry_corrections_total{cause="conflict"}`: 1, `ferry_corrections_total{cause="crash"}`: 2,
			`ferry_corrections_total{cause="snapshot"}`: 1, `ferry_corrections_total{cause="recovery"}`: recovery,
		}
	}
	const ms = time.Millisecond
	for name, test := range map[string]struct {
		got []history.Anomaly
		// want is part of the one anomaly's message, or empty for none.
		want string
	}{
		"excused exit":     {Exits([]Exit{{Node: "n1", ExpectedBy: "a failed write"}}), ""},
		"unexplained exit": {Exits([]Exit{{Node: "n1", ExpectedBy: "damage"}, {Node: "n1", Status: "exit status 1"}}), "exit status 1"},

		"quiet log":       {Panics("n1", []string{"[ERROR] stopping after a storage failure"}), ""},
		"panic":           {Panics("n1", []string{"[INFO] up", "panic: index out of range"}), "index out of range"},
		"bus error":       {Panics("n1", []string{"unexpected fault address 0x7f"}), "0x7f"},
		"recovered panic": {Panics("n1", []string{"[ERROR] a handler panicked: method=x"}), "method=x"},

		"effect at the second try": {Effects([]string{"a"}, []history.Span{{Fault: "a"}, {Fault: "a", Effect: "seen"}}), ""},
		"no effect":                {Effects([]string{"a", "b", "c"}, []history.Span{{Fault: "a", Effect: "seen"}, {Fault: "b"}}), "b, c"},

		"history set aside":      {Diverged(DivergedNode{Name: "n1", SetAside: true, Logged: true, Counted: true}), ""},
		"history overwritten":    {Diverged(DivergedNode{Name: "n1", Logged: true, Counted: true}), "did not set its history aside"},
		"divergence not logged":  {Diverged(DivergedNode{Name: "n1", SetAside: true, Counted: true}), "logged it: false"},
		"divergence not counted": {Diverged(DivergedNode{Name: "n1", SetAside: true, Logged: true}), "counted it: false"},
		"explained divergence":   {Divergences(2, 2), ""},
		"unexplained divergence": {Divergences(3, 2), "faults explain 2"},

		"no tombstones":  {Tombstones(names, map[string]float64{"n1": 0, "n2": 0}), ""},
		"tombstone left": {Tombstones(names, map[string]float64{"n1": 0, "n2": 3}), "n2 still holds 3"},
		"silent node":    {Tombstones(names, map[string]float64{"n1": 0}), "n2 did not report"},

		"every cause":   {Corrections(causes(1)), ""},
		"missing cause": {Corrections(causes(0)), "for: recovery"},

		"equal hashes":     {Replicas(names, hashes(true, Replica{Name: "n2", Reachable: true, Hash: "a"})), ""},
		"different hashes": {Replicas(names, hashes(true, Replica{Name: "n2", Reachable: true, Hash: "b"})), "differ"},
		"unreached":        {Replicas(names, hashes(true, Replica{Name: "n2"})), "n2 gave no hash"},
		"verify failed":    {Replicas(names, hashes(false, Replica{Name: "n2", Reachable: true, Hash: "a"})), "failed"},

		"abstained":      {NoVoteBeforeRepair("n1", "x", []Observation{{VoteNeeded: true}, {Leader: "n2"}, {Leader: "n1", Repaired: true}}), ""},
		"led unrepaired": {NoVoteBeforeRepair("n1", "x", []Observation{{Leader: "n1"}}), "n1 led"},
		"voted":          {NoVoteBeforeRepair("n1", "x", []Observation{{Leader: "n2", VoteNeeded: true}}), "the vote of n1"},

		"quick failover": {Failover([]time.Duration{5000 * ms, 400 * ms, 600 * ms}), ""},
		"slow failover":  {Failover([]time.Duration{1200 * ms, 400 * ms, 1100 * ms}), "is 1.1s"},
		"no failover":    {Failover(nil), "must be under"},

		"all sent":    {Sends(100, 50, nil), ""},
		"send failed": {Sends(100, 50, []error{errors.New("refused")}), "1 of 101"},
		"few sends":   {Sends(3, 50, nil), "only 3"},

		"steady":        {NoElection(nil), ""},
		"deposed":       {NoElection([]string{"n2"}), "[n2] won"},
		"few installs":  {Installs("n1", MaxInstalls), ""},
		"snapshot loop": {Installs("n1", MaxInstalls+1), "the limit is"},
		"resumed":       {Resumed("n1", 1000, 1100), ""},
		"began again":   {Resumed("n1", 1000, 1500), "received 1500"},
	} {
		if test.want == "" && len(test.got) > 0 || test.want != "" && (len(test.got) != 1 || !strings.Contains(test.got[0].Message, test.want)) {
			t.Errorf("%s: got %+v, want %q", name, test.got, test.want)
		}
	}
}

func TestHealthy(t *testing.T) {
	names := []string{"n1", "n2"}
	leader, follower := Member{Name: "n1", Role: "leader"}, Member{Name: "n2", Role: "follower"}
	if err := Healthy(Status{Leader: "n1", Nodes: []Member{leader, follower}}, names, 2); err != nil {
		t.Error(err)
	}
	if err := Healthy(Status{Leader: "n1", Nodes: []Member{leader, {Name: "n2", Role: "learner"}}}, names, 1); err != nil {
		t.Error(err)
	}
	for name, status := range map[string]Status{
		"no leader": {Nodes: []Member{{Name: "n1", Role: "follower"}, follower}},
		"learner":   {Leader: "n1", Nodes: []Member{leader, {Name: "n2", Role: "learner"}}},
		"missing":   {Leader: "n1", Nodes: []Member{leader}},
		"left over": {Leader: "n1", Nodes: []Member{leader, follower, {Name: "n2", Role: "down"}}},
	} {
		if Healthy(status, names, 2) == nil {
			t.Errorf("%s: passed", name)
		}
	}
}
