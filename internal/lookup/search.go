package lookup

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// trimmedPage starts the page tokens of a search that went on without the spaces around its id or key.
const trimmedPage = "~"

// Page is some of a search's messages, newest first. It is empty only at the end.
type Page struct {
	Messages []Copies
	// Next is the next page's token, or empty.
	Next string
	// MemoryMs is for how long a removed message is still found, or 0.
	MemoryMs int64
}

// Search returns a page of the messages with an id or a key. If none has it as it was typed, it tries
// without the spaces around it. A sender can store such spaces, so they are not simply dropped.
func Search(ctx context.Context, admin apipb.AdminClient, request *apipb.FindRequest) (Page, error) {
	request = request.CloneVT()
	request.Topic = strings.TrimSpace(request.Topic)
	id, key := strings.TrimSpace(request.MessageId), strings.TrimSpace(request.Key)
	token, trimmed := strings.CutPrefix(request.Page, trimmedPage)
	if !trimmed {
		page, err := searchExactly(ctx, admin, request)
		missed := err == nil && len(page.Messages) == 0 || slices.Contains([]apipb.Code{apipb.Code_ILLEGAL_KEY, apipb.Code_ILLEGAL_MESSAGE_ID}, fault.CodeOf(err))
		if !missed || token != "" || id+key == "" || id+key == request.MessageId+request.Key {
			return page, err
		}
	}
	request.MessageId, request.Key, request.Page = id, key, token
	page, err := searchExactly(ctx, admin, request)
	if page.Next != "" {
		page.Next = trimmedPage + page.Next
	}
	return page, err
}

// searchExactly follows a dead letter that is sought in its queue, and has been redriven from there.
func searchExactly(ctx context.Context, admin apipb.AdminClient, request *apipb.FindRequest) (Page, error) {
	page, err := nextPage(ctx, admin, request.CloneVT())
	group, inQueue := strings.CutPrefix(request.Topic, limits.DeadLetterPrefix)
	if err != nil || len(page.Messages) > 0 || !inQueue || request.MessageId == "" || request.Page != "" {
		return page, err
	}
	page, err = nextPage(ctx, admin, &apipb.FindRequest{MessageId: request.MessageId})
	page.Messages, page.Next = slices.DeleteFunc(page.Messages, func(c Copies) bool { return !c.wasRedrivenBy(group) }), ""
	return page, err
}

// nextPage reads on past empty pages, and changes the request as it goes.
func nextPage(ctx context.Context, admin apipb.AdminClient, request *apipb.FindRequest) (Page, error) {
	for {
		reply, err := admin.FindMessages(ctx, request)
		if err != nil {
			return Page{}, err
		}
		if request.Page = reply.NextPage; len(reply.Found) > 0 || request.Page == "" {
			return Page{Messages: Split(reply.Found), Next: reply.NextPage, MemoryMs: reply.MemoryMs}, nil
		}
	}
}

// ByID yields every message with an id, newest first, and holds only a page of them; clients may give
// one id to many. It yields an error if there is none. An empty topic means all topics.
func ByID(ctx context.Context, admin apipb.AdminClient, id, topic string) iter.Seq2[Copies, error] {
	return func(yield func(Copies, error) bool) {
		for request := (&apipb.FindRequest{MessageId: id, Topic: topic}); ; {
			page, err := Search(ctx, admin, request)
			if err == nil && len(page.Messages) == 0 && request.Page == "" {
				err = fault.New(apipb.Code_NOT_FOUND, "message %s was not found in %s; check the id. %s", fault.Quote(id), Scope(topic), page.WhatIsForgotten())
			}
			if err != nil {
				yield(nil, err)
				return
			}
			for _, message := range page.Messages {
				if !yield(message, nil) {
					return
				}
			}
			if request.Page = page.Next; page.Next == "" {
				return
			}
		}
	}
}

// Scope names where a search has looked.
func Scope(topic string) string {
	if topic == "" {
		return "any topic that you may read"
	}
	return "the topic " + fault.Quote(topic)
}

// WhatIsForgotten says which messages a search cannot find.
func (p Page) WhatIsForgotten() string {
	const removed = "a cancelled timer, a rolled-back transaction or a deleted dead letter"
	if p.MemoryMs == 0 {
		return "Ferry knows nothing of a message that retention has deleted, nor of " + removed
	}
	return fmt.Sprintf("Ferry knows nothing of a message that retention has deleted, and remembers %s for %s", removed, units.FormatMillis(p.MemoryMs))
}
