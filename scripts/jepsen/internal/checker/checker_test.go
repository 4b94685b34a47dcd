package checker

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

func found(s *script, check string) []history.Anomaly {
	return slices.DeleteFunc(All(s.spec, s.history()), func(anomaly history.Anomaly) bool { return anomaly.Check != check })
}

func TestChecks(t *testing.T) {
	cases := table{}
	for _, some := range []table{coreCases, sendCases, selectionCases, redriveAndRetentionCases, pushCases, runCases, broadcastCases, replaceCases, scheduleCases, shardCases} {
		for name, tests := range some {
			cases[name] = append(cases[name], tests...)
		}
	}
	if len(cases) != len(checks) {
		t.Errorf("%d checks have cases, of %d", len(cases), len(checks))
	}
	for _, check := range checks {
		tried := make(map[verdict]bool)
		for _, test := range cases[check.name] {
			s := &script{spec: testSpec}
			test.write(s)
			anomalies := found(s, check.name)
			if tried[test.want] = true; verdict(len(anomalies) > 0) != test.want {
				t.Errorf("%s, %s: got %+v", check.name, test.name, anomalies)
			}
			for _, anomaly := range anomalies {
				// These two checks report missing operations, so they may have no evidence.
				absence := check.name == "too-little" || check.name == "undrained"
				if n := len(anomaly.Evidence); n > 3 || n == 0 && !absence {
					t.Errorf("%s, %s: %d calls as evidence", check.name, test.name, n)
				}
			}
		}
		if !tried[good] || !tried[bad] {
			t.Errorf("%s needs a good history and a bad one", check.name)
		}
	}
}

func TestCleanRun(t *testing.T) {
	s := &script{spec: testSpec}
	s.send(0, unknown, 0, a, b)
	s.send(20, ok, 0, a, b)
	s.get(40, a, 0, 1)
	s.get(40, b, 1, 3)
	s.ack(60, unknown, a, 1)
	s.get(1100, a, 0, 2)
	s.ack(1120, call.Stale, a, 1)
	s.ack(1140, ok, a, 2)
	s.dead(2000, b, 0)
	s.audit(a, b)
	s.get(3000, k1, 0, 9)
	s.ops[len(s.ops)-1].Workload = "another"
	if anomalies := All(s.spec, s.history()); len(anomalies) > 0 {
		t.Errorf("got %+v", anomalies)
	}
}

func TestAnomaliesAreBounded(t *testing.T) {
	s := &script{spec: testSpec}
	for i := range maxAnomalies + 7 {
		s.get(i, plain(fmt.Sprint(i)), int64(i), 1)
	}
	if anomalies := found(s, "invented"); len(anomalies) != maxAnomalies || !strings.HasSuffix(anomalies[maxAnomalies-1].Message, "(and 7 more like it)") {
		t.Errorf("got %+v", anomalies)
	}
}

func TestOwnerEvidence(t *testing.T) {
	s := &script{spec: testSpec}
	s.by("x").sync(0, ok, call.Subscribe, "n")
	s.by("x").get(20, l1, 0, 1)
	s.by("y").sync(100, ok, call.Subscribe, "n")
	s.by("x").get(200, l2, 1, 1)
	s.by("y").get(1300, l2, 1, 2)
	var ids []int
	for _, op := range found(s, "one-owner")[0].Evidence {
		ids = append(ids, op.ID)
	}
	if !slices.Equal(ids, []int{0, 2, 3}) {
		t.Errorf("the evidence is calls %v", ids)
	}
}

func TestOwnerSearchOutOfTime(t *testing.T) {
	s := &script{spec: testSpec}
	s.by("x").sync(0, ok, call.Subscribe, "n")
	var said string
	newIndex(s.spec, s.history()).checkOwners(0, func(message string, _ ...*history.Op) { said = message })
	if !strings.HasPrefix(said, "undecided") {
		t.Errorf("got %q", said)
	}
}
