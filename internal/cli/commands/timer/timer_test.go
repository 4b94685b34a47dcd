package timer

import (
	"context"
	"testing"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

type fakeTimerPages struct {
	apipb.AdminClient
	pages map[string]*apipb.TimerList
}

func (b fakeTimerPages) ListTimers(_ context.Context, request *apipb.TimersRequest, _ ...grpc.CallOption) (*apipb.TimerList, error) {
	return b.pages[request.Page], nil
}

func TestAnEmptyPageDoesNotEndAListOfTimers(t *testing.T) {
	next := timerPages(t.Context(), fakeTimerPages{pages: map[string]*apipb.TimerList{
		"":       {Timers: []*apipb.Timer{{}, {}}, NextPage: "second"},
		"second": {NextPage: "third"},
		"third":  {Timers: []*apipb.Timer{{}}},
	}}, &apipb.TimersRequest{})
	for call, want := range []int{2, 1, 0} {
		if rows, err := next(10); err != nil || len(rows) != want {
			t.Fatalf("call %d gave %d rows and %v, want %d", call, len(rows), err, want)
		}
	}
}
