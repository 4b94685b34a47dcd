package httpapi

import (
	"cmp"
	"context"
	"strconv"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// Preview is the parameter of a route that can cut bodies short.
type Preview struct {
	MaxBody uint32 `query:"max_body" doc:"Cut each body to this many bytes, and say so in body_cut. The default is whole bodies."`
}

type deadLettersRequest struct {
	GroupPath
	Paging
	Preview
}

type deadLetterList struct {
	DeadLetters lazyList[views.DeadLetter] `json:"dead_letters"`
	More
}

// LetterChoice says which dead letters a redrive or a purge takes.
type LetterChoice struct {
	All    bool     `json:"all,omitempty" doc:"Every dead letter. Give this, ids or offset."`
	IDs    []string `json:"ids,omitempty" maxItems:"1000" doc:"Those with these message ids."`
	Offset *uint64  `json:"offset,omitempty" doc:"The one at this offset of the queue, since several can share an id."`
	Limit  uint32   `json:"limit,omitempty" doc:"The most that this call takes. The default and the limit is 1000."`
	Page   string   `json:"page,omitempty" doc:"The last reply's next_page, with the same choice."`
}

type sweepRequest struct {
	GroupPath
	Body LetterChoice
}

// sweptPage is one call's share of a redrive or a purge.
type sweptPage struct {
	Group              string   `json:"group"`
	TakenIDs           []string `json:"taken_ids" doc:"Those that this call redrove or purged."`
	StrandedIDs        []string `json:"stranded_ids" doc:"Those that stay, since their topic or their client is gone, or the group now reads only lite topics."`
	AlreadyRedrivenIDs []string `json:"already_redriven_ids" doc:"On the last page: which of ids were redriven within cancel-memory. One that is in no list of any page is missing."`
	More
}

func deadLetterRoutes(r *router) {
	const paged = "One call takes one page. Repeat it with next_page until that is empty."
	add(r, route{id: "list-dead-letters", pattern: "GET /v1/groups/{group}/dead-letters", summary: "List a group's dead letters, oldest first"}, listDeadLetters)
	add(r, route{
		id: "redrive-dead-letters", pattern: "POST /v1/groups/{group}/dead-letters/redrive", summary: "Return dead letters to their topics, for this group alone",
		description: paged, timeout: scanTimeout,
	}, func(c *call, in *sweepRequest) (sweptPage, error) { return sweep(c, in, c.admin.RedriveDeadLetters) })
	add(r, route{
		id: "purge-dead-letters", pattern: "POST /v1/groups/{group}/dead-letters/purge", summary: "Delete dead letters", description: paged, timeout: scanTimeout,
	}, func(c *call, in *sweepRequest) (sweptPage, error) { return sweep(c, in, c.admin.PurgeDeadLetters) })
}

// listDeadLetters has offsets for pages. The admin API ends the list with an empty page, so it looks
// one letter further.
func listDeadLetters(c *call, in *deadLettersRequest) (list deadLetterList, _ error) {
	from, err := strconv.ParseUint(cmp.Or(in.Page, "0"), 10, 64)
	if err != nil {
		return list, fault.BadPage(in.Page, "a list of dead letters")
	}
	page, err := c.admin.ListDeadLetters(c, &apipb.DeadLettersRequest{Group: in.Group, FromOffset: from, Limit: in.Limit})
	if err != nil {
		return list, err
	}
	if count := len(page.Deliveries); count > 0 {
		c.hold(page)
		further, err := c.admin.ListDeadLetters(c, &apipb.DeadLettersRequest{Group: in.Group, FromOffset: page.Deliveries[count-1].Offset + 1, Limit: 1})
		if err != nil {
			return list, err
		}
		if len(further.Deliveries) > 0 {
			list.NextPage = strconv.FormatUint(further.Deliveries[0].Offset, 10)
		}
	}
	list.DeadLetters, err = lazily(c, page.Deliveries, itself, func(delivery *apipb.Delivery) views.DeadLetter {
		return views.NewDeadLetterPreview(delivery, int(in.MaxBody))
	})
	return list, err
}

func sweep(c *call, in *sweepRequest, take func(context.Context, *apipb.DeadLetterSelection, ...grpc.CallOption) (*apipb.DeadLetterOutcome, error)) (sweptPage, error) {
	// To the admin API no ids means all, and an empty list is more likely a mistake.
	choice := in.Body
	if choice.All == (len(choice.IDs) > 0 || choice.Offset != nil) {
		return sweptPage{}, badRequest(`say which dead letters: give ids or an offset, or else "all": true`)
	}
	outcome, err := take(c, &apipb.DeadLetterSelection{Group: in.Group, MessageIds: choice.IDs, Offset: choice.Offset, Limit: choice.Limit, Page: choice.Page})
	return sweptPage{in.Group, outcome.GetTaken(), outcome.GetStranded(), outcome.GetRedriven(), More{outcome.GetNextPage()}}, err
}
