package importer

import (
	"context"
	"strings"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// dryRun passes an import's reads on to Ferry, and answers its writes itself.
type dryRun struct{ apipb.AdminClient }

func (dryRun) CreateGroup(context.Context, *apipb.GroupRequest, ...grpc.CallOption) (*apipb.Group, error) {
	return &apipb.Group{}, nil
}

func (dryRun) CreateTopic(context.Context, *apipb.TopicRequest, ...grpc.CallOption) (*apipb.Topic, error) {
	return &apipb.Topic{}, nil
}

func (dryRun) UpdateTopic(context.Context, *apipb.TopicRequest, ...grpc.CallOption) (*apipb.Topic, error) {
	return &apipb.Topic{}, nil
}

// Import counts every message. It remembers no key, so unlike Ferry it also counts a timer that
// is recalled, and the second record of one that has rolled or fired.
func (dryRun) Import(_ context.Context, request *apipb.ImportRequest, _ ...grpc.CallOption) (*apipb.ImportResponse, error) {
	if err := limits.CheckImport(request); err != nil {
		return nil, err
	}
	stored := &apipb.ImportCounts{}
	for _, item := range request.Items {
		switch {
		case item.Message == nil:
		case item.Group != "":
			stored.Retries++
		case strings.HasPrefix(request.Topic, limits.DeadLetterPrefix):
			stored.DeadLetters++
		case item.Action == apipb.ImportAction_IMPORT_ACTION_SCHEDULE:
			stored.Timers++
		default:
			stored.Messages++
		}
	}
	return &apipb.ImportResponse{Applied: true, Stored: stored, Position: &apipb.ImportPosition{Next: request.Next, Readers: request.Readers}}, nil
}
