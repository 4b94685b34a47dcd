package spread

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/handle"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var (
	errDown       = fault.New(apipb.Code_UNAVAILABLE, "down")
	errNotPending = fault.New(apipb.Code_NOT_PENDING, "none")
	errNotFound   = fault.New(apipb.Code_NOT_FOUND, "none")
)

func handleOf(shard uint32) string { return handle.NewSigner(nil, shard, "t", "").Timer(1, 2, "id") }

func wantCode(t *testing.T, what string, err error, want apipb.Code) {
	t.Helper()
	if fault.Encode(err).Code != want {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func TestEachHandleGetsTheResultOfItsShard(t *testing.T) {
	parts := Handles([]string{handleOf(5), handleOf(2), "junk", handleOf(9)}, []uint32{2, 5})
	if got := fmt.Sprint(parts[0].Shard, parts[0].At, parts[1].Shard, parts[1].At); len(parts) != 2 || got != "5 [0] 2 [1 2 3]" {
		t.Fatalf("the parts are %v", parts)
	}
	invalid := &apipb.Fault{Code: apipb.Code_INVALID_HANDLE}
	got, err := Acks(4, parts, []*apipb.AckResponse{nil, {Results: []*apipb.Fault{{}, invalid, invalid}}}, []error{errDown, nil})
	if want := (&apipb.AckResponse{Results: []*apipb.Fault{fault.Encode(errDown), {}, invalid, invalid}}); err != nil || !proto.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	_, err = Acks(4, parts, make([]*apipb.AckResponse, 2), []error{errDown, errDown})
	wantCode(t, "no shard answers", err, apipb.Code_UNAVAILABLE)
}

func TestACancelByKeyAddsUp(t *testing.T) {
	none, two, again := &apipb.Cancelled{Fault: fault.Encode(errNotPending)}, &apipb.Cancelled{Count: 2, MessageId: "m"}, &apipb.Cancelled{Count: 3, Repeat: true}
	parts := Recalls([]string{"key:k"}, []uint32{0, 1}, nil)
	for want, outcomes := range map[string][2]*apipb.Cancelled{
		"4 false m CODE_UNSPECIFIED": {two, two},
		"2 false m CODE_UNSPECIFIED": {again, two},
		"3 true  CODE_UNSPECIFIED":   {none, again},
		"0 false  NOT_PENDING":       {none, none},
		"0 false  OUTCOME_UNKNOWN":   {two, nil},
		"0 false  UNAVAILABLE":       {again, nil},
	} {
		answers, errs := make([]*apipb.CancelResponse, 2), []error{errDown, errDown}
		for i, outcome := range outcomes {
			if outcome != nil {
				answers[i], errs[i] = &apipb.CancelResponse{Results: []*apipb.Cancelled{outcome}}, nil
			}
		}
		response, err := Cancels(1, parts, answers, errs)
		if sum := response.Results[0]; err != nil || fmt.Sprintf("%d %t %s %v", sum.Count, sum.Repeat, sum.MessageId, sum.Fault.GetCode()) != want {
			t.Errorf("%v add up to %v (%v), want %s", outcomes, sum, err, want)
		}
	}
}

func TestARescheduleByKeyAddsUp(t *testing.T) {
	got, err := Reschedules([]*apipb.Timer{{StoredMs: 9, Moved: 2}, nil, {StoredMs: 4, Moved: 1}}, []error{nil, errNotPending, nil})
	if err != nil || got.StoredMs != 4 || got.Moved != 3 {
		t.Errorf("got %v, %v", got, err)
	}
	_, err = Reschedules([]*apipb.Timer{{Moved: 1}, nil}, []error{nil, errDown})
	wantCode(t, "one moved", err, apipb.Code_OUTCOME_UNKNOWN)
	_, err = Reschedules(make([]*apipb.Timer, 2), []error{errNotPending, errDown})
	wantCode(t, "none moved", err, apipb.Code_UNAVAILABLE)
}

// Of two places, "abc" has the first.
func TestOnlyAFullLiteSyncReachesAShardWithoutItsNames(t *testing.T) {
	for action, reaches := range map[apipb.LiteAction]bool{
		apipb.LiteAction_LITE_ACTION_ADD: false, apipb.LiteAction_LITE_ACTION_REMOVE: false,
		apipb.LiteAction_LITE_ACTION_REPLACE: true, apipb.LiteAction_LITE_ACTION_REMOVE_ALL: true,
	} {
		syncs := LiteSync(&apipb.SyncLiteRequest{Action: action, LiteTopics: []string{"abc"}}, 2)
		if len(syncs[0].LiteTopics) != 1 || (syncs[1] != nil) != reaches || len(syncs[1].GetLiteTopics()) > 0 {
			t.Errorf("%v became %v", action, syncs)
		}
	}
}

func TestTheLiteQuotaCoversAllShards(t *testing.T) {
	add := &apipb.SyncLiteRequest{Action: apipb.LiteAction_LITE_ACTION_ADD}
	replace := &apipb.SyncLiteRequest{Action: apipb.LiteAction_LITE_ACTION_REPLACE, LiteTopics: []string{"a", "b"}}
	full := []*forwardpb.LiteRoom{{Held: 2, Quota: 3}, nil, {Held: 1, Added: 1, Quota: 3}}
	wantCode(t, "a fourth", LiteQuota(add, full), apipb.Code_LITE_QUOTA_EXCEEDED)
	wantCode(t, "two in place of three", LiteQuota(replace, full), 0)
	wantCode(t, "nothing new, after the quota fell", LiteQuota(add, []*forwardpb.LiteRoom{{Held: 4, Quota: 3}}), 0)
}

func TestOutcomesOfSeveralShards(t *testing.T) {
	done := &apipb.Empty{}
	wantCode(t, "any, with one up", Any([]error{errDown, nil}), 0)
	wantCode(t, "any, with a refusal", Any([]error{nil, errNotFound}), apipb.Code_NOT_FOUND)
	wantCode(t, "any, with none up", Any([]error{errDown, errDown}), apipb.Code_UNAVAILABLE)
	wantCode(t, "all, with one changed", All([]*apipb.Empty{done, nil}, []error{nil, errDown}), apipb.Code_OUTCOME_UNKNOWN)
	wantCode(t, "all, with none changed", All([]*apipb.Empty{nil, nil}, []error{nil, errDown}), apipb.Code_UNAVAILABLE)
	wantCode(t, "removed from one", Removal([]error{errNotFound, nil}), 0)
	wantCode(t, "removed from none", Removal([]error{errNotFound, errNotFound}), apipb.Code_NOT_FOUND)
	wantCode(t, "removed from one, and one down", Removal([]error{nil, errDown}), apipb.Code_OUTCOME_UNKNOWN)
	_, err := Decision(make([]*apipb.Transaction, 2), []error{fault.New(apipb.Code_INVALID_TRANSACTION, "none"), fault.New(apipb.Code_FAILED_PRECONDITION, "decided")})
	wantCode(t, "decided on the second", err, apipb.Code_FAILED_PRECONDITION)
}

func TestAShardThatIsDownDoesNotHideAnUnknownOutcome(t *testing.T) {
	errs, parts := []error{errDown, fault.New(apipb.Code_OUTCOME_UNKNOWN, "lost")}, Recalls([]string{"key:k"}, []uint32{0, 1, 2}, nil)
	_, acks := Acks(1, parts[:2], nil, errs)
	_, cancels := Cancels(1, parts[:2], nil, errs)
	_, moves := Reschedules(make([]*apipb.Timer, 2), errs)
	sum, _ := Cancels(1, parts, []*apipb.CancelResponse{2: {Results: []*apipb.Cancelled{{Fault: fault.Encode(errNotPending)}}}}, append(errs, nil))
	for what, err := range map[string]error{
		"acks": acks, "cancels": cancels, "one key's cancel": fault.Decode(sum.Results[0].Fault), "reschedules": moves,
		"any": Any(errs), "all": All(make([]*apipb.Empty, 2), errs), "a removal": Removal(errs),
	} {
		wantCode(t, what, err, apipb.Code_OUTCOME_UNKNOWN)
	}
}
