package broker

import (
	"context"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var (
	importCall         = onLeader(forwardpb.LeaderServer.Import)
	describeImportCall = onLeader(forwardpb.LeaderServer.DescribeImport)
)

// Import stores a stretch of another broker's queue, unless it is stored already.
func (b *Broker) Import(ctx context.Context, request *apipb.ImportRequest) (*apipb.ImportResponse, error) {
	if err := limits.CheckImport(request); err != nil {
		return nil, err
	}
	return importCall.call(ctx, b.router.shardOf(request.Topic), request)
}

// DescribeImport returns how far imports into a topic have come.
func (b *Broker) DescribeImport(ctx context.Context, request *apipb.ImportStatusRequest) (*apipb.ImportStatus, error) {
	if err := limits.CheckTopic(request.Topic); err != nil {
		return nil, err
	}
	return describeImportCall.call(ctx, b.router.shardOf(request.Topic), request)
}
