package broker

import (
	"context"
	"testing"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// scriptedLeader refuses with each code in turn, and then keeps to the last.
type scriptedLeader []apipb.Code

func (s *scriptedLeader) Forward(context.Context, string, string, string, []byte) ([]byte, error) {
	code := (*s)[0]
	if len(*s) > 1 {
		*s = (*s)[1:]
	}
	return nil, fault.New(code, "%v", code)
}

func TestARefusalDoesNotHideAnEarlierTryThatMayLand(t *testing.T) {
	for _, test := range []struct {
		answers scriptedLeader
		want    apipb.Code
	}{
		{scriptedLeader{apipb.Code_NOT_LEADER, apipb.Code_DISK_FULL}, apipb.Code_DISK_FULL},
		{scriptedLeader{apipb.Code_OUTCOME_UNKNOWN, apipb.Code_DISK_FULL}, apipb.Code_OUTCOME_UNKNOWN},
		{scriptedLeader{apipb.Code_OUTCOME_UNKNOWN, apipb.Code_OVERLOADED, apipb.Code_DISK_FULL}, apipb.Code_OUTCOME_UNKNOWN},
	} {
		d := routerTo(t.Context(), &test.answers, nil).meta()
		if _, err := sendCall.call(t.Context(), d, &apipb.SendRequest{}); fault.CodeOf(err) != test.want {
			t.Errorf("got %v, want %v", err, test.want)
		}
	}
}
