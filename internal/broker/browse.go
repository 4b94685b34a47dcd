package broker

import (
	"context"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/paging"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var browseMessagesCall = onLeader(forwardpb.LeaderServer.BrowseMessages)

// BrowseMessages returns a page of a topic's messages, with no group and no effect.
func (b *Broker) BrowseMessages(ctx context.Context, request *apipb.BrowseRequest) (*apipb.BrowsePage, error) {
	if err := limits.CheckBrowse(request); err != nil {
		return nil, err
	}
	return readAcross(ctx, b.router, use{topic: request.Topic}, browseMessagesCall, request, paging.Browse)
}
