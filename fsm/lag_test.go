package fsm

import (
	"fmt"
	"testing"

	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/timer"
)

func (r *rig) backlogs() map[string]uint64 {
	r.t.Helper()
	groups, err := r.Query().GroupLag(r.now)
	r.must(err)
	backlogs := map[string]uint64{}
	for _, group := range groups {
		backlogs[group.Name] = group.Backlog
	}
	return backlogs
}

func TestALagScanInManyStepsAgreesWithDescribe(t *testing.T) {
	const count = query.ScanSteps + 100
	r := newRig(t, 4<<20)
	r.fill("old", 2, &apipb.Message{})
	r.now += 5000
	r.fill("new", 2, &apipb.Message{})
	for i := range count {
		group := fmt.Sprintf("g%05d", i)
		for _, leased := range r.leaseFour(group, i%5) {
			if i%2 == 0 {
				r.do(&statepb.Command{Kind: &statepb.Command_Ack{Ack: &statepb.Ack{Claims: []*statepb.Claim{leased}}}})
			} else {
				r.do(&statepb.Command{Kind: &statepb.Command_Reject{Reject: leased}})
			}
		}
	}
	r.checkpoint() // The index is now in files.
	r.now += 1000

	groups, err := r.Query().GroupLag(r.now)
	if r.must(err); len(groups) != count || len(r.backlogs()) != count {
		t.Fatalf("the scan has %d groups, not %d", len(groups), count)
	}
	for _, got := range groups {
		described, err := r.Query().Group(got.Name, r.now)
		r.must(err)
		if want := (query.GroupLag{Name: got.Name, Backlog: described.Backlog, DeadLetters: described.DeadLetters, OldestAgeMs: described.OldestAgeMs}); got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
	if want := (query.GroupLag{Name: "g00003", Backlog: 1, DeadLetters: 3, OldestAgeMs: 1000}); groups[3] != want || groups[1].OldestAgeMs != 6000 || groups[4].OldestAgeMs != 0 {
		t.Errorf("the first groups are %+v", groups[:5])
	}
}

// leaseFour leases four messages, and returns the claims to the first few.
func (r *rig) leaseFour(group string, few int) (claims []*statepb.Claim) {
	result := r.do(pollOf(group, 4, nil))
	for _, leased := range result.Leased[:few] {
		claims = append(claims, claimOf(result, leased))
	}
	return claims
}

func TestAPausedTimerIsNotOverdue(t *testing.T) {
	r := newRig(t, 4<<20)
	expect := func(want timer.Lag) {
		t.Helper()
		if got, err := r.Query().TimerLag(r.now); got != want || err != nil {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
	}
	r.do(produce("held", &apipb.Message{Id: "a", DueMs: new(r.now + 100)}, &apipb.Message{Id: "b", DueMs: new(r.now + year)}))
	r.do(produce("late", &apipb.Message{Id: "c", DueMs: new(r.now + 400)}))
	expect(timer.Lag{})
	r.now += 1000
	expect(timer.Lag{OverdueMillis: 900})
	r.do(&statepb.Command{Kind: &statepb.Command_Pause{Pause: &apipb.PauseRequest{Topic: "held", Paused: true}}})
	expect(timer.Lag{OverdueMillis: 600, PausedTopics: 1, Paused: 2})
	r.fireDue()
	expect(timer.Lag{PausedTopics: 1, Paused: 2})
}
