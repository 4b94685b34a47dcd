package overview

import (
	"context"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Topics returns a page of a sorted list. A node of an older release can give only the plain
// list by name, which then has no totals and no rates.
func Topics(ctx context.Context, admin apipb.AdminClient, request *apipb.RankRequest) (*apipb.TopicList, error) {
	list, err := admin.RankTopics(ctx, request)
	if !needsPlainList(request, err) {
		return list, err
	}
	list = &apipb.TopicList{}
	list.Topics, list.Ranking, err = ByName(request, func(page *apipb.Page) ([]*apipb.Topic, error) {
		reply, err := admin.ListTopics(ctx, page)
		return reply.GetTopics(), err
	})
	return list, err
}

// Groups is Topics for groups.
func Groups(ctx context.Context, admin apipb.AdminClient, request *apipb.RankRequest) (*apipb.GroupList, error) {
	list, err := admin.RankGroups(ctx, request)
	if !needsPlainList(request, err) {
		return list, err
	}
	list = &apipb.GroupList{}
	list.Groups, list.Ranking, err = ByName(request, func(page *apipb.Page) ([]*apipb.Group, error) {
		reply, err := admin.ListGroups(ctx, page)
		return reply.GetGroups(), err
	})
	return list, err
}

func needsPlainList(request *apipb.RankRequest, err error) bool {
	return fault.CodeOf(err) == apipb.Code_UNSUPPORTED &&
		request.Sort == apipb.Sort_SORT_NAME && request.Match == "" && request.Having == apipb.Having_HAVING_ANYTHING
}

// ByName fetches a page of a plain list. Such a list ends with an empty page, so it looks one item further.
func ByName[Item interface{ GetName() string }](request *apipb.RankRequest, fetch func(*apipb.Page) ([]Item, error)) ([]Item, *apipb.Ranking, error) {
	items, err := fetch(&apipb.Page{After: request.Page, Limit: request.Limit})
	if err != nil || len(items) == 0 {
		return nil, nil, err
	}
	last := items[len(items)-1].GetName()
	further, err := fetch(&apipb.Page{After: last, Limit: 1})
	if len(further) == 0 {
		last = ""
	}
	return items, &apipb.Ranking{NextPage: last}, err
}
