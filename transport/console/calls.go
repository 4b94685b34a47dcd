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
	// shortTimeout lets a view report quickly that there is no leader.
	shortTimeout = 5 * time.Second
	// longTimeout is for a change, which should outlast an election, and for a scan of the log.
	longTimeout = 30 * time.Second
)

// calls lists the admin calls that a browser may make. None leases a message, so browsing
// uses up no delivery attempt.
var calls = map[string]call{
	"ClusterStatus":    read(apipb.AdminClient.ClusterStatus, shortTimeout),
	"ListTopics":       read(apipb.AdminClient.ListTopics, shortTimeout),
	"DescribeTopic":    read(apipb.AdminClient.DescribeTopic, shortTimeout),
	"ListGroups":       read(apipb.AdminClient.ListGroups, shortTimeout),
	"DescribeGroup":    read(apipb.AdminClient.DescribeGroup, shortTimeout),
	"ListTimers":       read(apipb.AdminClient.ListTimers, shortTimeout),
	"ListDeadLetters":  read(apipb.AdminClient.ListDeadLetters, shortTimeout),
	"ListLiteTopics":   read(apipb.AdminClient.ListLiteTopics, shortTimeout),
	"ListTransactions": read(apipb.AdminClient.ListTransactions, shortTimeout),
	"FindMessages":     read(apipb.AdminClient.FindMessages, longTimeout),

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

func read[In any, Request pointerTo[In], Response proto.Message](invoke method[Request, Response], timeout time.Duration) call {
	return call{run: func(ctx context.Context, admin apipb.AdminClient, encoded []byte) (proto.Message, error) {
		request := Request(new(In))
		if err := protojson.Unmarshal(encoded, request); err != nil {
			return nil, fault.New(apipb.Code_BAD_REQUEST, "the request is not a %s in JSON: %s", proto.MessageName(request).Name(), fault.Quote(err.Error()))
		}
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return invoke(admin, ctx, request)
	}}
}

func change[In any, Request pointerTo[In], Response proto.Message](invoke method[Request, Response]) call {
	return call{run: read(invoke, longTimeout).run, changes: true}
}
