package diskguard

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster/internal/testkit"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

const mib = 1 << 20

// volume stands in for a disk of 1,000 MiB, and for the state machine that writes to it.
type volume struct{ used int64 }

func (v *volume) Applied() uint64   { return 7 }
func (v *volume) DirtyBytes() int64 { return 0 }

func openOn(t *testing.T, v *volume) *Guard {
	guard, err := Open(Config{
		Name: "a", SegmentBytes: mib, Usage: func() (used, available int64) { return v.used, 1000*mib - v.used },
		Logger: hclog.NewNullLogger(), Throttled: hclog.NewNullLogger(),
	})
	testkit.Must(t, err)
	return guard
}

func reportOf(t *testing.T, usedMiB int64) *peerpb.Disk {
	return openOn(t, &volume{usedMiB * mib}).Report()
}

// surveyOf has leader a hear from b and c. A negative figure is a voter that is silent.
func surveyOf(t *testing.T, unapplied int64, usedMiB ...int64) (*Guard, Survey) {
	guard, voters := openOn(t, &volume{usedMiB[0] * mib}), []string{"a", "b", "c"}
	for i, used := range usedMiB[1:] {
		if used >= 0 {
			guard.NotePeer(voters[i+1], reportOf(t, used))
		}
	}
	return guard, guard.Survey(quorumOf(unapplied))
}

func quorumOf(unapplied int64) Quorum {
	return Quorum{
		SelfID: "a", Voters: []string{"a", "b", "c"}, WatermarkPercent: 80, Timeout: time.Minute,
		LogBytesAfter: func(uint64) int64 { return unapplied }, NameOf: func(id string) string { return "node-" + id },
	}
}

func TestAFollowerRefusesEntriesThatItCouldNotApply(t *testing.T) {
	v := &volume{900 * mib}
	guard := openOn(t, v)
	space := guard.Measure(v)
	fits := (space.room - 1) / amplification
	testkit.Must(t, guard.AdmitEntries(space, 0, fits))
	testkit.WantFault(t, guard.AdmitEntries(space, 0, fits+1), apipb.Code_DISK_FULL, `node "a" needs`)
	testkit.WantFault(t, guard.AdmitEntries(space, mib, fits), apipb.Code_DISK_FULL, "for entries")
	if got := guard.Report(); got.Pressure != peerpb.Pressure_PRESSURE_OUT_OF_ROOM || got.AppliedIndex != 7 {
		t.Fatalf("after a refusal it reports %v", got)
	}
	v.used = 100 * mib
	if guard.Measure(v); guard.Report().Pressure != peerpb.Pressure_PRESSURE_UNSPECIFIED {
		t.Fatalf("with room again it reports %v", guard.Report())
	}
}

func TestASnapshotMayNotUseTheReserve(t *testing.T) {
	v := &volume{900 * mib}
	guard := openOn(t, v)
	testkit.WantFault(t, guard.AdmitSnapshot(guard.Measure(v), 100*mib+1), apipb.Code_DISK_FULL, "for a snapshot")
	if !guard.Full(100) {
		t.Fatal("a node that has refused a snapshot does not count as full")
	}
	testkit.Must(t, guard.AdmitSnapshot(guard.Measure(v), 100*mib))
	if guard.Full(100) || !guard.Full(90) {
		t.Fatalf("at 90%%, full is %t for a watermark of 100 and %t for one of 90", guard.Full(100), guard.Full(90))
	}
}

func TestSendsNeedAQuorumBelowTheWatermark(t *testing.T) {
	for name, test := range map[string]struct {
		used      []int64
		unapplied int64
		says      string
	}{
		"one is full":                  {used: []int64{100, 100, 850}},
		"two are silent":               {used: []int64{100, -1, -1}},
		"two are full":                 {used: []int64{100, 850, 810}, says: "node-b is 85.0% full with 150.0 MiB free, node-c is 81.0% full"},
		"one is full, and one silent":  {used: []int64{100, 850, -1}, says: "node-c does not answer"},
		"unapplied entries would fill": {used: []int64{100, 700, 700}, unapplied: 40 * mib, says: "node-b is 70.0% full"},
	} {
		t.Run(name, func(t *testing.T) {
			guard, survey := surveyOf(t, test.unapplied, test.used...)
			if err := survey.AdmitSend(1000); test.says == "" {
				testkit.Must(t, err)
			} else {
				testkit.WantFault(t, err, apipb.Code_DISK_FULL, test.says)
			}
			if guard.SendsRefused() != (test.says != "") {
				t.Fatalf("sends refused is %t", guard.SendsRefused())
			}
			testkit.Must(t, survey.AdmitCopies())
		})
	}
}

func TestALargeSendDoesNotStopTheOthers(t *testing.T) {
	guard, survey := surveyOf(t, 0, 780, 780, 780)
	testkit.WantFault(t, survey.AdmitSend(8*mib), apipb.Code_DISK_FULL, "disk-watermark, which is 80%")
	if guard.SendsRefused() {
		t.Fatal("all sends are refused")
	}
}

func TestSendsResumeOnlyWithRoomToSpare(t *testing.T) {
	guard, _ := surveyOf(t, 0, 100, 900, 900)
	for _, step := range []struct {
		usedMiB int64
		refused bool
	}{{900, true}, {797, true}, {700, false}, {797, false}} {
		guard.NotePeer("b", reportOf(t, step.usedMiB))
		if guard.Survey(quorumOf(0)).UpdateSendsRefused(512); guard.SendsRefused() != step.refused {
			t.Fatalf("at %d MiB, sends refused is %t", step.usedMiB, guard.SendsRefused())
		}
	}
}

func TestAnOldReportCountsAsSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guard, survey := surveyOf(t, 0, 100, 100, 900)
		testkit.Must(t, survey.AdmitSend(1000))
		time.Sleep(2 * time.Minute)
		guard.NotePeer("c", reportOf(t, 900))
		if survey = guard.Survey(quorumOf(0)); survey.Settled() {
			t.Fatal("the silent voter could change the answer")
		}
		testkit.WantFault(t, survey.AdmitSend(1000), apipb.Code_DISK_FULL, "node-b does not answer")
	})
}

func TestALeaderThatIsShortOfSpaceNamesTheRoomiestVoter(t *testing.T) {
	_, survey := surveyOf(t, 0, 1000, 300, 200)
	testkit.WantFault(t, survey.AdmitSend(1000), apipb.Code_NOT_LEADER, "handing over")
	if id, found := survey.BetterLeader(); id != "c" || !found {
		t.Fatalf("got %q, %t", id, found)
	}
	_, survey = surveyOf(t, 0, 1000, 1000, 200)
	if id, found := survey.BetterLeader(); found {
		t.Fatalf("it names %q, though no quorum is better off", id)
	}
}

func TestCopiesWaitOnceTheReserveIsSpent(t *testing.T) {
	_, survey := surveyOf(t, 0, 100, 1100, 1100)
	testkit.WantFault(t, survey.AdmitCopies(), apipb.Code_OVERLOADED, "to copy messages into")
}
