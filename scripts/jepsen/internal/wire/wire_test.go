package wire

import (
	"context"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

func TestOnlyCertainFailuresFail(t *testing.T) {
	protocol := func(code rmqpb.Code) error { return statusError{&rmqpb.Status{Code: code}} }
	admin := func(code apipb.Code) error {
		detailed, err := status.New(codes.Unavailable, code.String()).WithDetails(&apipb.Fault{Code: code})
		if err != nil {
			t.Fatal(err)
		}
		return detailed.Err()
	}
	for want, errs := range map[Result][]error{
		{Outcome: history.OK}:                                {nil},
		{Outcome: history.Failed}:                            {errNoNode, protocol(rmqpb.Code_FORBIDDEN), admin(apipb.Code_UNAVAILABLE)},
		{Outcome: history.Failed, Refusal: call.NotPending}:  {protocol(rmqpb.Code_NOT_FOUND), admin(apipb.Code_NOT_PENDING)},
		{Outcome: history.Failed, Refusal: call.IDTaken}:     {errIDTaken},
		{Outcome: history.Failed, Refusal: call.UnknownUser}: {protocol(rmqpb.Code_UNAUTHORIZED)},
		{Outcome: history.Unknown}: {
			context.DeadlineExceeded, status.Error(codes.Unavailable, "connection reset"), admin(apipb.Code_OUTCOME_UNKNOWN),
			protocol(rmqpb.Code_MASTER_PERSISTENCE_TIMEOUT), protocol(rmqpb.Code_PROXY_TIMEOUT), protocol(rmqpb.Code_INTERNAL_SERVER_ERROR),
		},
	} {
		for _, err := range errs {
			if got := classify(err); got != want {
				t.Errorf("%v: got %v, want %v", err, got, want)
			}
		}
	}
}

func TestSumCoversTheContent(t *testing.T) {
	fresh := func() *rmqpb.Message { return encode(1, "t", call.Message{ID: "a"}) }
	want := sum(fresh())
	if decode(fresh()).Sum != want {
		t.Error("a repeat differs from the first send")
	}
	for name, damage := range map[string]func(*rmqpb.Message){
		"body":       func(m *rmqpb.Message) { m.Body[0] ^= 1 },
		"tag":        func(m *rmqpb.Message) { m.SystemProperties.Tag = nil },
		"keys":       func(m *rmqpb.Message) { m.SystemProperties.Keys = nil },
		"properties": func(m *rmqpb.Message) { m.UserProperties = nil },
	} {
		message := fresh()
		if damage(message); decode(message).Sum == want {
			t.Errorf("a change to the %s does not show", name)
		}
	}
}

func TestCollidingMessagesDifferOnlyInBornTime(t *testing.T) {
	colliding := func(number int) *rmqpb.Message {
		message := encode(1, "t", call.Message{ID: call.CollidingID("a", number), ContentID: "a"})
		if got, want := decode(message).ID, call.CollidingID("a", number); got != want {
			t.Errorf("%s came back as %s", want, got)
		}
		message.SystemProperties.BornTimestamp = nil
		return message
	}
	if first, second := colliding(1), colliding(2); !proto.Equal(first, second) {
		t.Errorf("got %v and %v", first, second)
	}
}
