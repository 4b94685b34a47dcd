package console

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// briefly is short, so that a view soon says that there is no leader.
	briefly = 5 * time.Second
	// atLength is for a change, which should outlast an election, and for a scan of the log.
	atLength = 30 * time.Second
)

// calls is all of the admin API that a browser can reach. Nothing here leases a
// message, so looking spends no attempt.
var calls = map[string]call{
	"ClusterStatus":    look(apipb.AdminClient.ClusterStatus, briefly),
	"ListTopics":       look(apipb.AdminClient.ListTopics, briefly),
	"DescribeTopic":    look(apipb.AdminClient.DescribeTopic, briefly),
	"ListGroups":       look(apipb.AdminClient.ListGroups, briefly),
	"DescribeGroup":    look(apipb.AdminClient.DescribeGroup, briefly),
	"ListTimers":       look(apipb.AdminClient.ListTimers, briefly),
	"ListDeadLetters":  look(apipb.AdminClient.ListDeadLetters, briefly),
	"ListLiteTopics":   look(apipb.AdminClient.ListLiteTopics, briefly),
	"ListTransactions": look(apipb.AdminClient.ListTransactions, briefly),
	"FindMessages":     look(apipb.AdminClient.FindMessages, atLength),

	"CancelTimers":       change(apipb.AdminClient.CancelTimers),
	"RescheduleTimer":    change(apipb.AdminClient.RescheduleTimer),
	"PauseTimers":        change(apipb.AdminClient.PauseTimers),
	"RedriveDeadLetters": change(apipb.AdminClient.RedriveDeadLetters),
	"PurgeDeadLetters":   change(apipb.AdminClient.PurgeDeadLetters),
	"SkipMessage":        change(apipb.AdminClient.SkipMessage),
	"EndTransaction":     change(apipb.AdminClient.EndTransaction),
}

type call struct {
	run     func(ctx context.Context, admin apipb.AdminClient, request []byte) (proto.Message, error)
	changes bool
}

type pointerTo[T any] interface {
	*T
	proto.Message
}

type method[Request, Response any] = func(apipb.AdminClient, context.Context, Request, ...grpc.CallOption) (Response, error)

func look[In any, Request pointerTo[In], Response proto.Message](invoke method[Request, Response], patience time.Duration) call {
	return call{run: func(ctx context.Context, admin apipb.AdminClient, encoded []byte) (proto.Message, error) {
		request := Request(new(In))
		if err := protojson.Unmarshal(encoded, request); err != nil {
			return nil, fault.New(apipb.Code_BAD_REQUEST, "the request is not a %s in JSON: %s", proto.MessageName(request).Name(), fault.Quote(err.Error()))
		}
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		return invoke(admin, ctx, request)
	}}
}

func change[In any, Request pointerTo[In], Response proto.Message](invoke method[Request, Response]) call {
	return call{run: look(invoke, atLength).run, changes: true}
}
