package httpapi

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/letters"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// Preview is the parameter of a route that can cut bodies short.
type Preview struct {
	MaxBody uint32 `query:"max_body" doc:"Cut each body to this many bytes, and say so in body_cut. The default is whole bodies."`
}

// LetterQuery is the parameters that narrow a list of dead letters. A letter must match them all.
type LetterQuery struct {
	GroupPath
	IDs        []string    `query:"id,explode" doc:"Only those with this message id. Repeat it for more."`
	Offsets    []uint64    `query:"offset,explode" doc:"Only the one at this offset of the queue. Repeat it for more."`
	EndOffset  offset      `query:"end_offset" doc:"Only those below this offset."`
	Shard      shardNumber `query:"shard" doc:"Only those on this shard. If there are several, offset and end_offset need it."`
	EndOffsets queueEnds   `query:"end_offsets" doc:"end_offset for several shards, as from a count."`
	Key        narrowing   `query:"key" doc:"Only those with this key."`
	Tag        narrowing   `query:"tag"`
	Topic      narrowing   `query:"topic" doc:"Only those that came from this topic."`
	Text       narrowing   `query:"text" doc:"Only those with this text in their body."`
	From       instant     `query:"from" doc:"Only those dead-lettered at this time or later."`
	To         instant     `query:"to" doc:"Only those dead-lettered at this time or earlier."`
}

func (q LetterQuery) search(paging Paging) *apipb.DeadLetterSearch {
	choice := LetterChoice{
		IDs: q.IDs, Offsets: q.Offsets, EndOffset: q.EndOffset.value, Shard: q.Shard.value, EndOffsets: q.EndOffsets,
		Key: q.Key, Tag: q.Tag, Topic: q.Topic, Text: q.Text, From: q.From, To: q.To,
	}
	return &apipb.DeadLetterSearch{Group: q.Group, Filter: choice.filter(), Page: paging.Page, Limit: paging.Limit}
}

// queueEnds has where each shard's part of a queue ends, as in 0:12,1:7.
type queueEnds = parsed[map[uint32]uint64, endsByShard]

type endsByShard struct{}

func (endsByShard) parse(text string) (map[uint32]uint64, error) {
	ends := make(map[uint32]uint64)
	for pair := range strings.SplitSeq(text, ",") {
		id, end, _ := strings.Cut(pair, ":")
		shard, shardErr := wholeShard{}.parse(id)
		offset, err := wholeOffset{}.parse(end)
		if _, repeated := ends[shard]; repeated || cmp.Or(shardErr, err) != nil {
			return nil, fmt.Errorf("%s is not the end_offsets of a count, such as 0:12,1:7", fault.Quote(text))
		}
		ends[shard] = offset
	}
	return ends, nil
}
func (endsByShard) examples() ([]string, bool) { return []string{"0:12"}, false }

func formatEnds(ends map[uint32]uint64) string {
	var pairs []string
	for _, shard := range slices.Sorted(maps.Keys(ends)) {
		pairs = append(pairs, fmt.Sprintf("%d:%d", shard, ends[shard]))
	}
	return strings.Join(pairs, ",")
}

type deadLettersRequest struct {
	LetterQuery
	Paging
	Preview
}

type deadLetterList struct {
	DeadLetters lazyList[views.DeadLetter] `json:"dead_letters"`
	More
}

type letterExportRequest struct {
	LetterQuery
	Paging
}

type letterExport struct {
	Messages lazyList[views.ExportedLetter] `json:"messages"`
	More
}

type letterCountRequest struct {
	LetterQuery
	Page string `query:"page" doc:"The last reply's next_page."`
}

type letterCount struct {
	Count      uint64 `json:"count" doc:"Of this page alone."`
	EndOffset  uint64 `json:"end_offset" doc:"Give it to a redrive or a purge, to leave out what has arrived since the count began."`
	EndOffsets string `json:"end_offsets,omitempty" doc:"On the first page of a count of several shards. Give this then, and not end_offset."`
	More
}

// LetterChoice says which dead letters a redrive or a purge takes. A letter must match every field.
type LetterChoice struct {
	All        bool      `json:"all,omitempty" doc:"Every dead letter. Give this, or some of ids, offsets, key, tag, topic, text, from and to."`
	IDs        []string  `json:"ids,omitempty" maxItems:"1000" doc:"Those with these message ids. Several can share one."`
	Offsets    []uint64  `json:"offsets,omitempty" maxItems:"1000" doc:"Those at these offsets of the queue."`
	EndOffset  *uint64   `json:"end_offset,omitempty" doc:"Only those below this offset, as from a count."`
	Shard      *uint32   `json:"shard,omitempty" doc:"Only those on this shard. If there are several, offsets and end_offset need it."`
	EndOffsets queueEnds `json:"end_offsets,omitzero" doc:"end_offset for several shards, as from a count."`
	Key        narrowing `json:"key,omitzero"`
	Tag        narrowing `json:"tag,omitzero"`
	Topic      narrowing `json:"topic,omitzero" doc:"Those that came from this topic."`
	Text       narrowing `json:"text,omitzero" doc:"Those with this text in their body."`
	From       instant   `json:"from,omitzero" doc:"Those dead-lettered at this time or later."`
	To         instant   `json:"to,omitzero" doc:"Those dead-lettered at this time or earlier."`
	Limit      uint32    `json:"limit,omitempty" doc:"The most that this call takes. The default and the limit is 1000."`
	Page       string    `json:"page,omitempty" doc:"The last reply's next_page, with the same choice."`
}

func (l LetterChoice) filter() *apipb.DeadLetterFilter {
	return &apipb.DeadLetterFilter{
		MessageIds: l.IDs, Offsets: l.Offsets, EndOffset: l.EndOffset, Shard: l.Shard, EndOffsets: l.EndOffsets.or(nil),
		Key: l.Key.value, Tag: l.Tag.value, OriginTopic: l.Topic.value, Text: l.Text.value, FromMs: l.From.value, ToMs: l.To.value,
	}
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
	AlreadyRedrivenIDs []string `json:"already_redriven_ids" doc:"On the last page: which of ids were redriven within cancel-memory, if only ids were given. One that is in no list of any page is missing."`
	Offsets            []uint64 `json:"offsets" doc:"Of those that were taken or stranded. One that was asked for, and is on no page, is missing."`
	Shards             []uint32 `json:"shards,omitempty" doc:"The shard of each offset, if the call covers several."`
	More
}

func deadLetterRoutes(r *router) {
	const paged = "One call takes one page. Repeat it with next_page until that is empty."
	add(r, route{id: "list-dead-letters", pattern: "GET /v1/groups/{group}/dead-letters", summary: "List or search a group's dead letters, oldest first"},
		func(c *call, in *deadLettersRequest) (deadLetterList, error) {
			list, more, err := searchLetters(c, in.search(in.Paging), func(letter *apipb.Delivery) views.DeadLetter {
				return views.NewDeadLetterPreview(letter, int(in.MaxBody))
			})
			return deadLetterList{list, more}, err
		})
	add(r, route{
		id: "count-dead-letters", pattern: "GET /v1/groups/{group}/dead-letters/count", summary: "Count the dead letters that match",
		description: "One call counts a part of the queue. Add up the pages.",
	}, func(c *call, in *letterCountRequest) (letterCount, error) {
		request := in.search(Paging{Page: in.Page})
		request.CountOnly = true
		found, err := c.admin.SearchDeadLetters(c, request)
		return letterCount{found.GetCount(), found.GetEndOffset(), formatEnds(found.GetEndOffsets()), More{found.GetNextPage()}}, err
	})
	add(r, route{id: "export-dead-letters", pattern: "GET /v1/groups/{group}/dead-letters/export", summary: "List dead letters in the form that a send takes"},
		func(c *call, in *letterExportRequest) (letterExport, error) {
			list, more, err := searchLetters(c, in.search(in.Paging), views.NewExportedLetter)
			return letterExport{list, more}, err
		})
	add(r, route{
		id: "redrive-dead-letters", pattern: "POST /v1/groups/{group}/dead-letters/redrive", summary: "Return dead letters to their topics, for this group alone",
		description: paged, timeout: scanTimeout,
	}, func(c *call, in *sweepRequest) (sweptPage, error) { return sweep(c, in, false) })
	add(r, route{
		id: "purge-dead-letters", pattern: "POST /v1/groups/{group}/dead-letters/purge", summary: "Delete dead letters", description: paged, timeout: scanTimeout,
	}, func(c *call, in *sweepRequest) (sweptPage, error) { return sweep(c, in, true) })
}

func searchLetters[View any](c *call, request *apipb.DeadLetterSearch, view func(*apipb.Delivery) View) (lazyList[View], More, error) {
	found, err := c.admin.SearchDeadLetters(c, request)
	if err != nil {
		return nil, More{}, err
	}
	list, err := lazily(c, found.Letters, itself, view)
	return list, More{found.NextPage}, err
}

func sweep(c *call, in *sweepRequest, purge bool) (sweptPage, error) {
	// To the admin API an empty filter means all, and here it is more likely a mistake.
	choice, unbounded := in.Body, in.Body
	unbounded.EndOffset, unbounded.Shard, unbounded.EndOffsets = nil, nil, queueEnds{}
	switch {
	case choice.All != letters.IsEmpty(unbounded.filter()):
		return sweptPage{}, badRequest(`say which dead letters: give ids, offsets or what to search for, or else "all": true`)
	case !choice.All && (choice.IDs != nil && len(choice.IDs) == 0 || choice.Offsets != nil && len(choice.Offsets) == 0):
		return sweptPage{}, badRequest("a list of ids or offsets is empty; fill it, or leave it out")
	}
	outcome, err := letters.Sweep(c, c.admin, &apipb.DeadLetterSweep{Group: in.Group, Filter: choice.filter(), Limit: choice.Limit, Page: choice.Page, Purge: purge})
	return sweptPage{in.Group, outcome.GetTaken(), outcome.GetStranded(), outcome.GetRedriven(), outcome.GetOffsets(), outcome.GetShards(), More{outcome.GetNextPage()}}, err
}
