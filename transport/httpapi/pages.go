package httpapi

import (
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/overview"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Paging is the parameters of a list. Huma sees only exported types that are embedded.
type Paging struct {
	Page  string `query:"page" doc:"The last reply's next_page. In a list by name, it is the name to start after."`
	Limit uint32 `query:"limit" doc:"The most items. The default and the largest page is 1000."`
}

// More ends the reply of a list.
type More struct {
	NextPage string `json:"next_page" doc:"Empty at the end of the list. A page before the end may hold nothing."`
}

// byName fetches a page of a plain list in name order.
func byName[Item interface {
	proto.Message
	GetName() string
}](c *call, paging Paging, fetch func(*apipb.Page) ([]Item, error)) ([]Item, More, error) {
	items, ranking, err := overview.ByName(&apipb.RankRequest{Page: paging.Page, Limit: paging.Limit}, func(page *apipb.Page) ([]Item, error) {
		items, err := fetch(page)
		for _, item := range items {
			c.hold(item)
		}
		return items, err
	})
	return items, More{ranking.GetNextPage()}, err
}
