package letters

import (
	"context"
	"strconv"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// List returns a page of all a group's dead letters, by the call that every release knows, and the next
// page, which is empty at the end. A page is an offset, unless a cluster of several shards gives its own.
func List(ctx context.Context, admin apipb.AdminClient, group, page string, limit uint32) (_ []*apipb.Delivery, nextPage string, _ error) {
	request := &apipb.DeadLettersRequest{Group: group, Page: page, Limit: limit}
	if from, err := strconv.ParseUint(page, 10, 64); err == nil {
		request.FromOffset, request.Page = from, ""
	}
	list, err := admin.ListDeadLetters(ctx, request)
	switch {
	case err != nil || len(list.Deliveries) == 0:
		return nil, "", err
	case list.NextPage != nil:
		return list.Deliveries, *list.NextPage, nil
	}
	return list.Deliveries, strconv.FormatUint(list.Deliveries[len(list.Deliveries)-1].Offset+1, 10), nil
}
